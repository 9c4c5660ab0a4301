"""One dataset as a table: the tags that any of its topics selects, and their history."""

from collections.abc import Generator, Mapping, Sequence

from headrace.clients import timebase
from headrace.clients.http_replies import HttpError, TooLarge
from headrace.clients.json import as_text, as_value
from headrace.clients.timebase import DOUBLE, Tag, TimebaseClient, fitting_a_query
from headrace.connector.contract import Label
from headrace.connector.tags import Sample, TagTable
from headrace.connector.troubles import Trouble, Troubles
from headrace.connector.windows import TooMany
from headrace.sources.timebase.settings import Term, matches

UNREADABLE = Trouble(
    "Tags with samples that are left out, as their time or quality cannot be read",
    "Look at them in Timebase Explorer. A time must state its offset from UTC.",
)
_UNMATCHED = Trouble("Topics that select no tag", "Check the filter: a term must equal the whole unit or field.")
_VANISHED = Trouble("Tags that the Historian no longer has", "Each is taken up again if it returns.")
_MISNAMED = Trouble("Tags that cannot be asked for by name", "Give each a shorter name, in valid Unicode.")
_LONGEST_NAME = 600
"""At 9 bytes a character, it still fits a query."""
_FRACTIONAL = (DOUBLE, "System.Single")
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


class DatasetTable(TagTable):
    def __init__(
        self, historian: TimebaseClient, name: str, topics: Mapping[str, Sequence[Term]], pushed: bool
    ) -> None:
        super().__init__(name, {}, self._history, pushed=pushed)
        self.name = name
        self.report = Troubles(lambda notes: setattr(self, "troubles", notes))
        self._historian, self._topics = historian, topics
        self._types: dict[str, str] = {}
        """Of the selected tags that are not known to have vanished."""

    def list_tags(self) -> None:
        listed = [tag for tag in self._historian.tags(self.name) if not tag.is_system]
        by_topic = {topic: _selected(listed, terms) for topic, terms in self._topics.items()}
        chosen = {tag.name: tag for tags in by_topic.values() for tag in tags}
        misnamed = [name for name in chosen if as_text(name) != name or len(name) > _LONGEST_NAME]
        for name in misnamed:
            del chosen[name]
        names = {tag.name for tag in listed}
        self.report.replace(_UNMATCHED, {topic: "" for topic, tags in by_topic.items() if not tags})
        self.report.replace(_MISNAMED, dict.fromkeys(map(as_text, misnamed), ""))
        self.report.update(_VANISHED, {name: "" for name in self.labels if name not in names}, mended=names)
        self._types = {name: tag.type for name, tag in chosen.items()}
        self.labels = {name: Label(as_text(tag.description), as_text(tag.unit)) for name, tag in chosen.items()}

    def sample(self, tag: str, found: timebase.Tvq) -> Sample:
        """The same for the stream and for history."""
        value = as_value(found.value)
        if self._types.get(tag) in _FRACTIONAL:  # .NET writes 5.0 as 5, and what is not finite as text
            if type(value) is int and abs(value) <= 2**53:
                value = float(value)
            elif value in _NOT_FINITE:
                value = None
        return Sample(tag, found.instant, value, found.quality)

    def _history(self, tags: Sequence[str], low: int, high: int) -> Generator[list[Sample], None, None]:
        """One tag can fail a whole call, by having vanished or by its bulk. Halving the call finds it."""
        calls = list(fitting_a_query(tag for tag in tags if tag in self._types))
        while calls:
            names, found = calls.pop(), {}
            try:
                found = self._historian.read(self.name, names, (low, high))
            except (HttpError, TooLarge) as failure:
                if isinstance(failure, HttpError) and b"TagNotFound" not in failure.reply.body:
                    raise
                if half := len(names) // 2:
                    calls += names[:half], names[half:]
                elif isinstance(failure, TooLarge):
                    raise TooMany from None
                else:
                    self._types.pop(names[0], None)
                    self.report.update(_VANISHED, {names[0]: ""})
            yield [self.sample(tag, sample) for tag in names for sample in found.get(tag, ())]


def _selected(tags: list[Tag], terms: Sequence[Term]) -> list[Tag]:
    if not terms:
        return tags
    return [tag for tag in tags if matches(terms, dict(tag.others).get("u", {}), dict(tag.others).get("fl", {}))]
