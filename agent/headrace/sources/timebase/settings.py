"""A topic's `Filter`. The Historian's grammar is not published, so the two known forms are applied here.

The settings of the `timebase` source.
"""

import re
from collections.abc import Iterable
from itertools import permutations
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from headrace.clients.settings import Endpoint
from headrace.clients.timebase_settings import HistorianSettings
from headrace.config.settings import Period, Settings
from headrace.connector.historian import HistorianSource
from headrace.errors import Fault

_TERM = re.compile(
    r'\s*(?:uom\s*\[\s*1\s*\]|fields\s*\[\s*"(?P<field>[^"*\\]+)"\s*\])\s*:\s*"(?P<text>[^"*\\]+)"(?!\S)', re.IGNORECASE
)
_QUOTED_CHARACTERS = 60


class Term(NamedTuple):
    field: str | None
    """None is for the unit."""
    text: str


def terms_of(text: str) -> list[Term]:
    """A ValueError quotes the part that has another form."""
    terms, place = [], 0
    while found := _TERM.match(text, place):
        terms.append(Term(found["field"] and _plain(found["field"]), _plain(found["text"])))
        place = found.end()
    if rest := text[place:].strip():
        raise ValueError(
            f"the filter is not understood from here on: {rest[:_QUOTED_CHARACTERS]!r}. Write terms like "
            'uom[1]:"°F" and Fields["Site"]:"North", with blanks between them and no * or \\ inside. '
            "A tag must match all of them. For alternatives, add a topic for each."
        )
    return terms


def matches(terms: Iterable[Term], units: dict[str, Any], fields: dict[str, Any]) -> bool:
    facts = {Term(_plain(name), _plain(value)) for name, value in fields.items() if value is not None}
    return facts.union([Term(None, _plain(units.get("1", "")))]).issuperset(terms)


def _plain(value: object) -> str:
    return str(value).strip().casefold()


_NULL_IS_EMPTY = BeforeValidator(lambda given: "" if given is None else given)


def _named(dataset: str) -> str:
    if not dataset.strip():
        raise ValueError("a topic needs a dataset. Give its name as the Historian has it, or remove the topic.")
    return dataset.strip()


def _understood(text: str) -> str:
    terms_of(text)
    return text


class Topic(Settings):
    dataset: Annotated[str, _NULL_IS_EMPTY, AfterValidator(_named)]
    """The Historian's dataset, in its exact letter case. It is the middle of each path."""
    filter: Annotated[str, _NULL_IS_EMPTY, AfterValidator(_understood)] = Field("", json_schema_extra={"first": True})
    """Terms like `uom[1]:"°F"` and `Fields["Site"]:"North"`, which a tag must all match. By default every tag."""


class TimebaseSettings(HistorianSource, HistorianSettings):
    connector: ClassVar[str] = "headrace.sources.timebase.connector:TimebaseConnector"

    poll_period: Period = 5
    """Does not delay new values, which the Historian pushes."""
    host: str = Field("", json_schema_extra={"first": True})
    """The Historian's name or address, or https://name:port. By default `communicationAddress`."""
    client_name: str = ""
    """Has no effect: the REST API takes no such name."""
    datasets: dict[str, Topic] = Field(min_length=1, json_schema_extra={"each": "topic", "initial": {"main": {}}})
    """The topics to read, by names of your choice, which are in no path."""

    def located(self, address: str) -> Self:
        """With `communicationAddress` as the host, where none is set."""
        if self.host:
            return self
        if not address.strip():
            raise Fault("No Historian is named", 'Set host, such as "historian.plant".')
        given = self.model_dump(by_alias=True, include={"port", "use_tls", "ca_file"}, exclude_unset=True)
        try:
            found = Endpoint.model_validate(given | {"host": address})
        except ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise Fault(f"communicationAddress, which stands for host: {cause}") from None
        return self.model_copy(update=found.model_dump(include={"host", "port", "use_tls"}))

    @model_validator(mode="before")
    @classmethod
    def _without_blank_host(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if key.casefold() != "host" or str(value or "").strip()}

    @model_validator(mode="after")
    def _has_own_paths(self) -> Self:
        for outer, inner in permutations(sorted({topic.dataset for topic in self.datasets.values()}), 2):
            if inner.startswith(f"{outer}/"):
                raise ValueError(f'the datasets "{outer}" and "{inner}" could share paths. Give each its own source.')
        return self
