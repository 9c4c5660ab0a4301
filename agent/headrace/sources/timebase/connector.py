"""The `timebase` connector: one table for each dataset that a topic names."""

import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from headrace.clients.http_replies import HttpError, TooLarge, quotable
from headrace.clients.timebase import TimebaseClient
from headrace.connector.contract import BrokenTable, Connector, Context, Emit, Note, Table
from headrace.errors import Fault, did_you_mean
from headrace.sources.timebase.history import UNREADABLE, DatasetTable
from headrace.sources.timebase.live import Streams
from headrace.sources.timebase.settings import Term, TimebaseSettings, terms_of


class TimebaseConnector(Connector):
    def __init__(self, settings: TimebaseSettings, context: Context) -> None:
        self._settings, self._context = settings, context
        self._closed = threading.Event()
        self._listed: list[DatasetTable] = []

    @cached_property
    def _historian(self) -> TimebaseClient:
        settings = self._settings.located(self._context.address)
        return TimebaseClient(settings, settings.command_timeout, self._note_unreadable)

    @cached_property
    def _tables(self) -> dict[str, DatasetTable]:
        topics: defaultdict[str, dict[str, list[Term]]] = defaultdict(dict)
        for name, topic in self._settings.datasets.items():
            topics[topic.dataset][name] = terms_of(topic.filter)
        pushed = self._context.mode == "run"
        return {name: DatasetTable(self._historian, name, own, pushed) for name, own in topics.items()}

    def catalog(self) -> Sequence[Table | BrokenTable]:
        names = {dataset.name for dataset in self._historian.datasets()}
        tables = [self._as_it_is(table, names) for table in self._tables.values()]
        self._listed = [table for table in tables if isinstance(table, DatasetTable)]
        return tables

    def stream(self, emit: Emit) -> None:
        patience = self._settings.command_timeout / 4
        Streams(self._historian, self._closed).run(emit, lambda: self._listed, len(self._tables), patience)

    def check(self) -> list[Note]:
        counts = (Note(f'Tags selected in "{table.name}": {len(table.labels):,}') for table in self._listed)
        return [Note(self._settings.located(self._context.address).answering), *counts]

    def close(self) -> None:
        self._closed.set()
        if "_historian" in vars(self):
            self._historian.close()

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
            table.report.update(UNREADABLE, {tag: ""})
