"""The `i3x` connector."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from headrace.clients.http_replies import HttpError, quotable
from headrace.clients.json import as_text
from headrace.connector.contract import Connector, Context, Emit, Note, Table
from headrace.connector.tags import as_columns
from headrace.errors import Fault
from headrace.sources.i3x.browse import Browser, Member
from headrace.sources.i3x.client import CHECK_ADDRESS, UNLISTED, UNNAMED, Api, Concerns, Update, present
from headrace.sources.i3x.history import History
from headrace.sources.i3x.live import Lease, Live
from headrace.sources.i3x.settings import I3xSettings
from headrace.sources.i3x.tables import Tables

_leases: defaultdict[Path, Lease] = defaultdict(Lease)
"""By source. The host makes a new connector for each connection."""


class I3xConnector(Connector):
    def __init__(self, settings: I3xSettings, context: Context) -> None:
        self._settings, self._context = settings, context
        self._concerns = Concerns(self._show)
        self._members: dict[str, Member] = {}
        self._listed: Sequence[Table] = ()

    @cached_property
    def _api(self) -> Api:
        if url := self._settings.base_url or self._context.address.strip():
            return Api(url if "://" in url else f"https://{url}", self._settings)
        raise Fault("No server is named", 'Set baseUrl, such as "https://historian.plant:4512/i3x/v1".')

    @cached_property
    def _info(self) -> dict[str, Any]:
        try:
            return self._api.info()
        except HttpError as refusal:
            raise Fault(refusal.reason, CHECK_ADDRESS) if refusal.status == 404 else refusal from None

    @cached_property
    def _browser(self) -> Browser:
        return Browser(self._api, self._settings, self._context.pulse)

    @cached_property
    def _tables(self) -> Tables:
        history = History(self._api, self._concerns) if self._can("query", "history") else None
        reading = partial(present, self._api, warnings=self._concerns.warnings, pulse=self._context.pulse)
        return Tables(self._settings.expansion, history, reading, self._concerns.warnings)

    @cached_property
    def _live(self) -> Live:
        lease = _leases[self._context.state_folder]
        if self._tables.history:  # it fills a gap better than a queue does
            lease.keys = {}
        return Live(self._api, self._settings, lease, self._concerns.warnings)

    @property
    def _streams(self) -> bool:
        return self._settings.use_stream and self._can("subscribe", "stream")

    def catalog(self) -> Sequence[Table]:
        tables, (members, cut, unnamed) = self._tables, self._browser.survey()
        if not members and not self._listed:
            raise Fault(f"{UNLISTED.what}: {cut}", UNLISTED.remedy) if cut else self._browser.why_none()
        self._members = self._members | members if cut else members
        if tables.history:
            tables.history.keep_to(self._members)
        tables.arrange(self._members)
        self._listed = tables.all
        self._concerns.faults.replace(UNLISTED, {cut: ""} if cut else {})
        self._concerns.warnings.replace(UNNAMED, dict.fromkeys(unnamed, ""))
        return self._listed

    def stream(self, emit: Emit) -> None:
        def store(updates: list[Update], to_every_table: bool) -> None:
            shares = self._tables.samples(updates)
            for table in dict.fromkeys([*shares, *(self._tables.all if to_every_table else ())]):
                emit(table, table.rows(as_columns(shares.get(table, ()))))

        if self._context.mode == "once":
            store(present(self._api, list(self._members), self._concerns.warnings), True)
        else:
            self._live.run(lambda: self._tables.elements, store, self._streams)

    def suggest(self, what: str, within: str) -> Mapping[str, str]:
        if what == "namespaces":
            return {as_text(uri): name for uri, name in self._browser.namespaces().items()}
        return {
            as_text(name): quotable(str(each.get("displayName", ""))) for name, each in self._browser.types().items()
        }

    def check(self) -> list[Note]:
        server = " ".join(
            quotable(str(self._info[key])) for key in ("serverName", "serverVersion") if self._info.get(key)
        )
        live = "its event stream" if self._streams else "sync"
        notes = [Note(f"{server or 'The server'} gives live values by {live}. Objects to read: {len(self._members):,}")]
        if not self._tables.history:
            remedy = "With useStream off, it keeps each update until that is on disk here." if self._streams else ""
            notes.append(Note("It has no history, so after an outage only what it has queued arrives", remedy, True))
        return notes

    def close(self) -> None:
        if "_live" in vars(self):
            self._live.close(delete=bool(self._tables.history))
        if "_api" in vars(self):
            self._api.http.close()

    def _can(self, group: str, capability: str) -> bool:
        with self._api.understood():
            return bool((self._info["capabilities"].get(group) or {}).get(capability))

    def _show(self, troubles: list[Note | Fault]) -> None:
        for table in self._listed:
            table.troubles = troubles if table is self._listed[0] else ()
