"""The `opcua` connector: one table of the variables that have history, and one of the others."""

import time
from collections import defaultdict
from collections.abc import Collection, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

from asyncua import ua

from headrace.base.text import counted
from headrace.connector.contract import Columns, Connector, Context, Emit, Envelope, Note, Table
from headrace.connector.tags import PREVIEW_ROWS, Fetch, Sample, TagTable, as_columns, as_messages
from headrace.errors import Busy, Fault
from headrace.sources.opcua.browse import Survey, Variable, Walk
from headrace.sources.opcua.client import OpcUaClient, read_request
from headrace.sources.opcua.decode import DataValue, Decoder
from headrace.sources.opcua.history import History
from headrace.sources.opcua.live import Present, Stream, Trail
from headrace.sources.opcua.settings import OpcUaSettings, endpoint_url
from headrace.sources.opcua.status_codes import name_of
from headrace.sources.opcua.structures import StructDefinitions
from headrace.sources.opcua.subscriptions import Subscriptions
from headrace.sources.opcua.troubles import TOO_DEEP, UNBROWSED, UNDECODED, UNMATCHED, UNMONITORED

_UNREADABLE = (ua.StatusCodes.BadNotReadable, ua.StatusCodes.BadUserAccessDenied, ua.StatusCodes.BadNodeIdUnknown)
_trails: defaultdict[Path, Trail] = defaultdict(Trail)
"""By source. The host makes a new connector for each connection."""


class _Variables(TagTable):
    history_lags = True

    def __init__(self, origin: str, fetch: Fetch | None, present: Present) -> None:
        super().__init__("", {}, fetch, pushed=True, messages=True)
        self.shape = replace(self.shape, origin=origin)
        self._present = present

    def peek(self) -> Columns:
        return as_columns(Trail().samples(self._present(list(islice(self.labels, PREVIEW_ROWS)))))


class OpcUaConnector(Connector):
    api_version = 2

    def __init__(self, settings: OpcUaSettings, context: Context) -> None:
        self._settings, self._context = settings, context
        self._troubles = context.troubles
        self._with_history = _Variables("variables with history", self._fetch, self._present)
        self._without_history = _Variables("variables without history", None, self._present)
        self._tables: list[_Variables] = []
        self._variables: dict[str, Variable] = {}
        self._ever_seen: dict[str, Variable] = {}
        self._browser = ThreadPoolExecutor(1)
        self._browsing: Future[Survey] | None = None
        self._browsed = 0.0

    def connect(self) -> None:
        try:
            url = self._settings.url or endpoint_url(self._context.address)
        except ValueError as error:
            raise Fault(f"communicationAddress: {error}") from None
        if not url:
            raise Fault("No server is named", 'Set url, such as "opc.tcp://plc.plant:4840".')
        client = OpcUaClient(url, self._settings, self._context)
        self._client = self._context.resources.enter_context(closing(client))
        client.open()
        self._context.pulse()
        self._decoder = Decoder(StructDefinitions(client), lambda name: self._troubles.update(UNDECODED, {name: ""}))

    def catalog(self) -> Sequence[Table]:
        """Later browsing is slow on purpose, so it runs aside. It counts from here, where the host sees what is new."""
        if not self._tables:
            self._take_up(Walk(self._client, self._settings, self._context.pulse).survey())
        elif self._browsing and self._browsing.done():
            browsing, self._browsing = self._browsing, None
            if not isinstance(browsing.exception(), Busy):
                self._take_up(browsing.result())
        if not self._browsing and time.monotonic() - self._browsed >= self._settings.browse_period:
            self._browsing = self._browser.submit(self._browse_gently)
        return self._tables

    def stream(self, emit: Emit) -> None:
        if self._context.mode == "once":
            present = Trail().samples(self._present(list(self._variables)))
            self._emit(emit, present, self._variables, even_if_none=True)
            return
        trail, followed = _trails[self._context.state_folder], None
        trail.resume(self._without_history.labels)
        subscriptions = Subscriptions(self._client, self._decoder, self._troubles, self._settings)
        stream = Stream(subscriptions, trail, self._troubles, self._present)
        while True:
            if followed is not self._variables:
                followed = self._variables
                self._emit(emit, stream.follow(followed), (), even_if_none=True)
            self._emit(emit, *stream.next_samples())

    def check(self) -> list[Note]:
        counts = f"{counted(len(self._variables), 'variable')}, {len(self._with_history.labels):,} of them with history"
        return [Note(f"{self._client.url} has {counts}"), *self._client.notes]

    def close(self) -> None:
        self._browser.shutdown(wait=False)

    def _browse_gently(self) -> Survey:
        resumed = time.monotonic()

        def rest() -> None:
            nonlocal resumed
            self._client.closed.wait((time.monotonic() - resumed) * (1 / self._settings.busy_share - 1))
            resumed = time.monotonic()

        return Walk(self._client, self._settings, rest).survey()

    def _take_up(self, survey: Survey) -> None:
        variables = survey.variables
        if not variables and not self._tables:
            refusals = "".join(f". {path} is refused with {why}" for path, why in islice(survey.refused.items(), 1))
            raise Fault(
                f"No variable was found under Objects{refusals}",
                "Check include, exclude, browseDepth and the user's rights. A path begins below Objects.",
            )
        for table in (self._with_history, self._without_history):
            table.labels = {
                path: each.label for path, each in variables.items() if each.historizes == table.has_history
            }
            if table.labels and table not in self._tables:
                self._tables = [*self._tables, table]
        self._ever_seen |= variables
        self._variables, self._browsed = variables, time.monotonic()
        self._troubles.replace(UNMATCHED, dict.fromkeys(survey.unmatched, ""))
        self._troubles.replace(TOO_DEEP, dict.fromkeys(survey.too_deep, ""))
        self._troubles.replace(UNBROWSED, survey.refused)

    def _emit(self, emit: Emit, samples: list[Sample], restated: Collection[str], even_if_none: bool = False) -> None:
        """The last sample of each `restated` path is its present value, and no report of a change."""
        known, tables = self._ever_seen, self._tables
        shares: dict[bool, list[Sample]] = {True: [], False: []}
        for sample in samples:  # a node that vanished during an outage is not known to this connection
            shares[known[sample.tag].historizes if sample.tag in known else tables[-1].has_history].append(sample)
        for table in tables:
            if (own := shares[table.has_history]) or even_if_none:
                last = {sample.tag: number for number, sample in enumerate(own) if sample.tag in restated}
                envelopes = [Envelope(n, is_present=last.get(sample.tag) == n) for n, sample in enumerate(own)]
                emit(table, as_messages(own, envelopes))

    def _present(self, paths: Sequence[str]) -> list[tuple[str, DataValue]]:
        def ask(some: Sequence[str]) -> list[DataValue]:
            nodes = [self._ever_seen[path].node for path in some]
            return self._client.results(read_request(nodes, ua.AttributeIds.Value), self._decoder.reading)

        readings = list(zip(paths, self._client.batched("Read", paths, ask), strict=True))
        unreadable = {path: name_of(reading.status) for path, reading in readings if reading.status in _UNREADABLE}
        self._troubles.update(UNMONITORED, unreadable)
        return readings

    def _fetch(self, paths: Sequence[str], low: int, high: int) -> Generator[list[Sample], None, None]:
        nodes = {path: self._ever_seen[path].node for path in paths}
        return History(self._client, self._decoder, self._troubles).fetch(nodes, low, high)
