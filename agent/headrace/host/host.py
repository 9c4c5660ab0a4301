"""Runs one connector: connects and reconnects, gives its jobs their turns, and keeps its state."""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Any

from headrace.base.clock import wall_clock
from headrace.base.sqlite import is_damage, is_full, keep_damaged
from headrace.config.documents import Place, validate
from headrace.config.load_trace import LoadTrace
from headrace.connector.contract import THROTTLED_PATIENCE, Context, Note
from headrace.connector.registry import settings_model
from headrace.errors import Busy, Fault, Unreachable
from headrace.host.connector_handle import ConnectorHandle
from headrace.host.guard import Watchdog
from headrace.host.health import Health
from headrace.host.launch_spec import HostSpec
from headrace.host.publisher import Publisher
from headrace.host.question import Question
from headrace.host.session import FIRST_ACCOUNT_RETRY, Session
from headrace.host.snapshot import Snapshot
from headrace.host.status import broken_status, of_note, of_trouble, table_status
from headrace.ledger.store.outbox import Revisions
from headrace_proto.v1 import source_pb2
from headrace_proto.v1.batch_pb2 import Batch
from headrace_proto.v1.source_pb2 import SEVERITY_FAULT, CatalogResponse, SourceServiceStatusResponse

GIVE_UP_AFTER = 30.0
_GIVE_UP_PUBLISHING_AFTER = 120.0
_LONGEST_RETRY = 3.0
_CONFIG_RETRY = 15.0
_LOG_PERIOD = 2.0
_HUNG_MARGIN = 3.0
_LAST_MANIFESTS = 2.0
_NOTICES_KEPT, _NOTICE_SHOWN = 5, 7 * 86400


class Host:
    def __init__(
        self,
        spec: HostSpec,
        spool_port: Callable[[], int],
        stopping: threading.Event,
        on_heartbeat: Callable[[SourceServiceStatusResponse], None] = lambda _status: None,
    ) -> None:
        entry = spec.source
        with LoadTrace(unsaved={file: text.encode() for file, text in spec.documents.items()}).under_way():
            settings = validate(settings_model(entry.type), entry.config, Place(spec.config_file))
        self._spec = spec
        self.ledger_file = spec.records_file
        self._stopping = stopping
        self._on_heartbeat = on_heartbeat
        self._watchdog = Watchdog(settings.command_timeout + _HUNG_MARGIN)
        folders = spec.agent_file.parent, spec.config_file.parent
        context = Context(
            spec.alias,
            entry.communication_address,
            *folders,
            self._watchdog.pulse,
            spec.mode,
            spec.site_name,
            state_folder=spec.records_file.with_suffix(".state"),
            device_id=entry.device_id,
        )
        self._handle = ConnectorHandle(settings, context, self._watchdog)
        self._header = Batch(
            site_name=spec.site_name,
            source=spec.alias,
            device_id=entry.device_id,
            device_model=settings.device_model,
            protocol=entry.type.casefold(),
        )
        self._health = Health()
        self._woken = threading.Event()
        self._questions: deque[Question] = deque()
        self._local_questions: deque[Question] = deque()
        self._session: Session | None = None
        self._revisions = Revisions(wall_clock)
        self._retry = self._logged = 0.0
        self._finished = False
        self._notices: list[tuple[float, Fault]] = []
        self._lacks_history = False
        self._targets = spec.targets
        """As the ledger has them."""
        self._snapshot = Snapshot(self._describe, self.wake)
        self._publisher = Publisher(spec, spool_port, self._header, self._revisions, self._status_to_beat, self.wake)

    def ask(self, question: Question) -> Any:
        """From any thread. Waits for the answer, and raises the source's fault if it has one."""
        if question.relists:  # or a busy host's status would go on saying that the tables have no work
            question.before_answer = self._snapshot.take
        (self._local_questions if question.of_ledger else self._questions).append(question)
        self.wake()
        return question.answer.result()

    def catalog(self) -> CatalogResponse:
        """From any thread."""
        session = self._session
        return session.catalog.response if session else CatalogResponse()

    def wake(self) -> None:
        self._woken.set()

    def run(self, on_finished: Callable[[], None] = lambda: None) -> None:
        while not self._stopping.is_set():
            had_finished = self._finished
            self._woken.clear()
            self._publisher.check()
            while self._local_questions:
                self._answer_locally(self._local_questions.popleft())
            wait = self._answer_alone() if self._spec.mode == "answer" else self._work()
            if self._spec.mode == "run" and time.monotonic() - self._logged > _LOG_PERIOD:
                self._logged = time.monotonic()
                self._health.log_changes(self._with_delays(self._snapshot.take()))
            if self._finished and not had_finished:
                self._snapshot.take()
                on_finished()
            self._snapshot.take_if_wanted()
            if wait > 0:
                self._woken.wait(min(wait, _LOG_PERIOD))
        if self._spec.mode == "run":
            self._last_manifests()
            self._publisher.last_beat()
        elif self._spec.mode == "once":
            self._publisher.end_run(self._with_delays(self._snapshot.take()))
        if self._session:
            self._session.close()

    def _last_manifests(self) -> None:
        """As far as that is quick. The next start publishes the rest."""
        if not (session := self._session):
            return
        deadline = time.monotonic() + _LAST_MANIFESTS
        with suppress(sqlite3.Error, OSError):
            session.scheduler.manifests.flush(deadline)
        while not (session.outbox.is_empty() or self._publisher.is_held_up) and time.monotonic() < deadline:
            self._woken.clear()
            self._woken.wait(0.02)

    def _open(self, sends: bool = True) -> Session:
        spec, wake = self._spec, self._publisher.wake if sends else None
        session = Session(
            self._handle,
            spec.records_file,
            spec.mode,
            self._header,
            self._revisions,
            wake,
            self.wake,
            self._snapshot.take_if_wanted,
            self._publisher.account,
        )
        self._targets = spec.targets
        try:
            session.outbox.adopt(self._targets, wall_clock())
        except (Fault, sqlite3.Error, OSError):
            session.abandon()
            raise
        self._publisher.outbox = session.outbox if sends else None
        self._publisher.wake()
        return session

    def _work(self) -> float:
        """One turn. Returns how long to wait for the next."""
        if self._spec.mode == "once" and self._publisher.failing_for > _GIVE_UP_PUBLISHING_AFTER:
            self._finished = True
            return _LOG_PERIOD
        if self._spec.mode == "once" and self._is_over():
            self._finished = self._session is None or self._session.outbox.is_empty()
            return _LOG_PERIOD
        try:
            if self._session and self._targets != self._spec.targets:
                self._targets = self._spec.targets
                self._session.outbox.adopt(self._targets, wall_clock())
            if time.monotonic() < self._retry and not self._questions:
                return self._retry - time.monotonic()
            return self._turn()
        except Fault as fault:
            self._go_down(fault)
        except (sqlite3.Error, OSError) as error:
            self._lose_ledger(error)
        return 0

    def _lose_ledger(self, error: Exception) -> None:
        session, self._session, self._publisher.outbox = self._session, None, None
        if session:  # what it holds in memory may have been rolled back
            session.abandon()
        fault = self._storage_fault(error)
        if is_damage(error):
            with suppress(OSError):  # the file then stays a fault
                kept = keep_damaged(self._spec.records_file)
                reason = f"The ledger was damaged ({error}), and is kept as {kept}"
                self._notice(Fault(reason, "Every table that has history is read and sent again."))
                return
        self._go_down(fault)

    def _notice(self, event: Fault) -> None:
        self._notices = [*self._notices[-_NOTICES_KEPT + 1 :], (time.monotonic(), event)]

    def _turn(self) -> float:
        session = self._session = self._session or self._open()
        if session.accounted:  # delivery goes on while the source is out of reach
            self._check_accounts(session)
        if not self._health.connected:
            session.scheduler.manifests.turn()
        asked = list(self._questions)
        if any(question.relists for question in asked):
            session.relist()
        if session.refresh():
            self._lacks_history = not all(ledger.table.has_history for ledger in session.ledgers)
        if not self._health.connected:
            self._health.went_up()
            self._snapshot.take()
            self._publisher.beat_now()
        for _ in asked:
            session.scheduler.request(self._questions.popleft().steps(self._handle, session))
        self._check_accounts(session)
        wait = min(session.turn(), _LOG_PERIOD if session.accounted else FIRST_ACCOUNT_RETRY)
        return 0 if self._spec.mode == "once" and self._is_over() else wait

    def _check_accounts(self, session: Session) -> None:
        for event in session.check_accounts():
            self._notice(event)

    def _is_over(self) -> bool:
        session, health = self._session, self._health
        return health.gave_up or bool(session and health.connected and session.accounted and session.is_done)

    def _go_down(self, fault: Fault) -> None:
        health, passing = self._health, isinstance(fault, Unreachable | Busy)
        health.went_down(fault)
        while self._questions:
            self._questions.popleft().answer.set_exception(fault)
        if self._session:
            self._session.disconnect()
        asked = fault.retry_after if isinstance(fault, Busy) else 0
        longest = max(_LONGEST_RETRY, min(self._handle.settings.poll_period, _CONFIG_RETRY))
        wait = min(longest, 0.2 + health.down_for / 2) if passing else _CONFIG_RETRY
        self._retry = time.monotonic() + max(wait, asked)
        is_hopeless = health.down_for + asked >= (THROTTLED_PATIENCE if asked else GIVE_UP_AFTER)
        health.gave_up = self._spec.mode == "once" and (not passing or is_hopeless)
        if health.gave_up and self._session:
            with suppress(sqlite3.Error, OSError):
                self._session.scheduler.manifests.flush()
        self._snapshot.take()

    def _storage_fault(self, error: Exception) -> Fault:
        reason = f"The ledger {self._spec.records_file} cannot be used: {getattr(error, 'strerror', error)}"
        if is_full(error):
            return Busy(reason, f"Free some space on that disk. {self._cost_of_waiting()} Reading goes on by itself.")
        return Fault(reason, "Check the disk's free space and the folder's permissions.")

    def _cost_of_waiting(self) -> str:
        if self._lacks_history:
            return "The source has no history, so values that it does not queue meanwhile are lost."
        return "Nothing is lost."

    def _answer_locally(self, question: Question) -> None:
        assert question.of_ledger
        with (
            self._failing(question),
            nullcontext(self._session) if self._session else closing(self._open(sends=False)) as session,
        ):
            question.answer.set_result(question.of_ledger(session))

    def _answer_alone(self) -> float:
        while self._questions:
            with self._failing(question := self._questions.popleft()):
                self._answer(question)
            self._handle.close()
        return _LOG_PERIOD

    @contextmanager
    def _failing(self, question: Question) -> Iterator[None]:
        try:
            yield
        except (Fault, sqlite3.Error, OSError) as error:
            if not question.answer.done():
                question.answer.set_exception(error if isinstance(error, Fault) else self._storage_fault(error))

    def _answer(self, question: Question) -> None:
        if question.of_connector:
            deque(question.steps(self._handle, None), maxlen=0)
            return
        with closing(self._open(question.sends)) as session:
            session.refresh()
            session.scheduler.request(question.steps(self._handle, session))
            while not question.answer.done() and not self._stopping.is_set():
                self._woken.clear()
                self._publisher.check()
                self._woken.wait(min(session.turn(), 0.1))
                self._snapshot.take_if_wanted()

    def status(self) -> SourceServiceStatusResponse:
        """From any other thread."""
        return self._with_delays(self._snapshot.get())

    def _status_to_beat(self) -> SourceServiceStatusResponse:
        self._on_heartbeat(status := self.status())
        return status

    def _describe(self) -> SourceServiceStatusResponse:
        status = SourceServiceStatusResponse(finished=self._finished, state=self._health.state())
        for noticed, event in self._notices:
            if time.monotonic() - noticed < _NOTICE_SHOWN:
                status.findings.append(of_note(Note(event.reason, event.remedy, warning=True)))
        status.findings.extend(map(of_trouble, self._handle.troubles))
        if session := self._session:
            is_once = self._spec.mode == "once"
            status.tables.extend(table_status(table, is_once) for table in session.scheduler.tables)
            status.tables.extend(map(broken_status, session.scheduler.broken))
            status.models.extend(session.scheduler.modelled.statuses())
            status.findings.extend(map(of_note, session.scheduler.modelled.notes()))
        faults = [next((f for f in table.findings if f.severity == SEVERITY_FAULT), None) for table in status.tables]
        if fault := self._health.fault:
            status.reason, status.remedy = fault.reason, fault.remedy
        elif faults and all(faults) and (first := faults[0]):
            held_up = session and any(isinstance(f, Busy) for table in session.scheduler.tables for f in table.faults())
            status.state = source_pb2.STATE_CONNECTION_FAULT if held_up else source_pb2.STATE_CONFIG_FAULT
            status.reason, status.remedy = first.reason, first.remedy
        for table in status.tables:
            if session and (loss := session.losses.get(table.table)):
                table.findings.append(of_trouble(loss))
        return status

    def _with_delays(self, status: SourceServiceStatusResponse) -> SourceServiceStatusResponse:
        """What the host's thread may be too stuck to tell."""
        if self._watchdog.is_stuck:
            status.stuck, status.state = True, source_pb2.STATE_CONNECTION_FAULT
            status.reason = f"The source has not answered for {self._handle.settings.command_timeout:g} s"
            status.remedy = "Check the network. If it is only slow, raise commandTimeout."
        elif fault := self._publisher.fault:
            status.state, status.reason, status.remedy = source_pb2.STATE_CONNECTION_FAULT, fault.reason, fault.remedy
        elif self._publisher.spool_is_full and not status.reason:
            status.reason = "Waiting for room in the spool"
            status.remedy = f"{self._cost_of_waiting()} Reading goes on when the targets take what is in the spool."
        return status
