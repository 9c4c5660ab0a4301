"""The `timebase` connector: one table for each dataset that a topic names."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from functools import partial

from headrace.clients.http_replies import HttpError, TooLarge, quotable
from headrace.clients.timebase import TimebaseClient
from headrace.connector.contract import BrokenTable, Connector, Context, Emit, Note, Table
from headrace.errors import Fault, did_you_mean
from headrace.sources.timebase.filters import Term, terms_of
from headrace.sources.timebase.history import UNREADABLE, DatasetTable
from headrace.sources.timebase.live import Live
from headrace.sources.timebase.settings import TimebaseSettings


class TimebaseConnector(Connector):
    api_version = 2

    def __init__(self, settings: TimebaseSettings, context: Context) -> None:
        self._settings, self._context = settings, context
        self._listed: list[DatasetTable] = []

    def connect(self) -> None:
        settings = self._settings.located(self._context.address)
        client = TimebaseClient(settings, settings.command_timeout, self._note_unreadable)
        self._client = self._context.resources.enter_context(closing(client))
        self._live = Live(client, self._context.closed, settings.command_timeout / 4)
        topics: defaultdict[str, dict[str, list[Term]]] = defaultdict(dict)
        for name, topic in settings.datasets.items():
            topics[topic.dataset][name] = terms_of(topic.filter)
        self._tables = {name: DatasetTable(client, name, own) for name, own in topics.items()}

    def catalog(self) -> Sequence[Table | BrokenTable]:
        names = {dataset.name for dataset in self._client.datasets()}
        tables = [self._as_it_is(table, names) for table in self._tables.values()]
        self._listed = [table for table in tables if isinstance(table, DatasetTable)]
        return tables

    def streams(self) -> Mapping[str, Callable[[Emit], None]]:
        datasets = {f"dataset {table.name}": partial(self._live.follow, table) for table in self._listed}
        return {"link": self._live.watch_link, **datasets}

    def check(self) -> list[Note]:
        counts = (Note(f'Tags selected in "{table.name}": {len(table.labels):,}') for table in self._listed)
        return [Note(self._settings.located(self._context.address).answering), *counts]

    def _as_it_is(self, table: DatasetTable, names: Collection[str]) -> DatasetTable | BrokenTable:
        self._context.pulse()
        if table.name not in names:
            remedy = did_you_mean(table.name, names) or f"It has {quotable(', '.join(sorted(names))) or 'none'}."
            return BrokenTable(table.name, Fault(f'The Historian has no dataset "{table.name}"', remedy))
        try:
            table.list_tags()
        except (HttpError, TooLarge) as fault:
            return BrokenTable(table.name, fault)
        return table

    def _note_unreadable(self, dataset: str, tag: str) -> None:
        if tag in (table := self._tables[dataset]).labels:
            table.troubles.update(UNREADABLE, {tag: ""})
