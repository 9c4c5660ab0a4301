"""Keeps one program running: restarts it, with back-off, when it dies, falls silent or is stuck.

A `Process` is one run of it, and the launcher's side of `headrace.base.ipc`. A `Child` is its runs in turn.
"""

import json
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import IO, Any, Generic, Protocol, TypeVar

import grpc
from google.protobuf.message import Message

from headrace.base import ipc
from headrace_launcher.terminal.log_tail import PROCESS
from headrace_proto.v1.source_pb2 import SourceServiceStatusResponse

START_LIMIT = 60.0
STATUS_TIMEOUT = 5.0
SILENCE_LIMIT = 10.0
"""How long Status may go on failing after it first has."""
_MAX_LINE_BYTES = 2**20
_VOUCHING_GRACE = 0.5
"""Many hosts' heartbeats are due at the same moment."""

Status = TypeVar("Status", bound=Message)

log = logging.getLogger(__name__)


class Spawned(Protocol):
    """What is used of a `subprocess.Popen`."""

    stdin: Any
    stdout: Any
    stderr: Any
    returncode: int | None

    def poll(self) -> int | None: ...

    def wait(self) -> object: ...

    def kill(self) -> None: ...


@dataclass(frozen=True)
class Program(Generic[Status]):
    name: str
    spawn: Callable[[], Spawned | None]
    """None means "not yet"."""
    ask_status: Callable[[grpc.Channel, float], Status]
    """Called with a time-out."""
    poll_period: float
    carried_over: Callable[[Status], Mapping[str, Any]] | None = None
    """From the last status of a process that failed, what its successor's launch spec gains."""
    quiet_period: float = 0.0
    """Takes the place of a shorter `poll_period` while the status stays the same."""


class Process(Generic[Status]):
    """Threads of its own do all that can block, so a frozen child never holds up the supervisor."""

    def __init__(self, program: Program[Status], spawned: Spawned, launch_spec: Mapping[str, Any]) -> None:
        self._program = program
        self.port = 0
        self.status: Status | None = None
        self.status_asked_at = 0.0
        self.last_words = ""
        self.started_at = time.monotonic()
        self._answer_by: float | None = self.started_at + START_LIMIT
        self._vouched_until = 0.0
        self._to_send: SimpleQueue[Mapping[str, Any] | None] = SimpleQueue()
        self._to_send.put(launch_spec)
        self._poll_now = threading.Event()
        self._popen = spawned
        _in_thread(self._feed, self._popen.stdin)
        _in_thread(self._read_output, self._popen.stdout)
        self._log_reader = _in_thread(self._read_log, self._popen.stderr)

    @property
    def exit_status(self) -> int | None:
        return self._popen.poll()

    @property
    def silent(self) -> bool:
        answer_by = self._answer_by
        return answer_by is not None and time.monotonic() > answer_by

    def amend(self, changes: Mapping[str, Any]) -> None:
        self._to_send.put(changes)

    def poll_now(self) -> None:
        self._poll_now.set()

    def ask_to_stop(self) -> None:
        self._to_send.put(None)

    def end(self) -> None:
        """Kills it if it still runs, and takes in the last of its log."""
        self._popen.kill()
        self.ask_to_stop()
        _in_thread(self._popen.wait).join(0.5)  # a process that waits on a dead disk cannot die yet
        self._log_reader.join(0.2)

    def _feed(self, stream: IO[bytes]) -> None:
        with suppress(OSError), stream:  # the child has ended, which the supervisor sees for itself
            while (message := self._to_send.get()) is not None:
                stream.write(json.dumps(message).encode() + b"\n")
                stream.flush()

    def _read_output(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(_MAX_LINE_BYTES):
                if not self.port and line.strip().isdigit():
                    self.port = int(line)
                    _in_thread(self._poll)
                elif line.strip() == str(self.port).encode():  # it has news
                    self.poll_now()
                elif line.startswith(ipc.STATUS_MARK.encode()):
                    self._take_word(line.strip())
                else:  # two pipes have no order between them, so only the log has last words
                    self._relay(line)

    def _take_word(self, status_line: bytes) -> None:
        """A child that vouches for the status that we have is as good as one that has just been asked."""
        if self._program.quiet_period <= self._program.poll_period:
            return
        if (status := self.status) is not None and status_line == ipc.status_line(status).encode():
            self._vouched_until = time.monotonic() + self._program.quiet_period + _VOUCHING_GRACE
        else:
            self.poll_now()

    def _read_log(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(_MAX_LINE_BYTES):
                if (words := self._relay(line)) is not None:
                    self.last_words = words

    def _relay(self, line: bytes) -> str | None:
        """Returns what would explain the process's end if this were its last line; None for a blank one."""
        text = line.decode(errors="replace").rstrip()
        try:
            entry = json.loads(text)
            level, message = int(entry["level"]), str(entry["message"])
            fatal = level >= logging.ERROR
        except (ValueError, LookupError, TypeError):  # a driver's own output, or Python's as it crashes
            level, message, fatal = logging.WARNING, text, True
        if not message:
            return None
        log.log(level, "%s: %s", self._program.name, message, extra={PROCESS: self._program.name})
        return message.rpartition("\n")[2] if fatal else ""

    def _poll(self) -> None:
        with ipc.channel(self.port) as channel:
            while self._popen.returncode is None:
                self._poll_now.clear()
                asked_at, former, period = time.monotonic(), self.status, self._program.poll_period
                try:
                    self.status = self._program.ask_status(channel, STATUS_TIMEOUT)
                except grpc.RpcError:
                    # Counted from the failure, so that a machine that was paused does not take its children for hung.
                    self._answer_by = self._answer_by or time.monotonic() + SILENCE_LIMIT
                else:
                    self.status_asked_at, self._answer_by = asked_at, None
                    if self.status == former and (quiet := self._program.quiet_period) > period:
                        period = quiet - time.monotonic() % quiet  # all quiet hosts are asked in one waking
                while not self._poll_now.wait(period) and self._answer_by is None:
                    if (period := self._vouched_until - time.monotonic()) <= 0:
                        break


def _in_thread(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


FIRST_DELAY = 0.5
LONGEST_DELAY = 30.0
HEALTHY_SPELL = 60.0


def next_delay(last_delay: float, lived: float) -> float:
    return FIRST_DELAY if lived >= HEALTHY_SPELL else min(max(2 * last_delay, FIRST_DELAY), LONGEST_DELAY)


class Child(Generic[Status]):
    """Any thread may read it. Only the supervisor's may call the methods that change it."""

    def __init__(
        self, program: Program[Status], launch_spec: Mapping[str, Any], after: Iterable["Child[Any]"] = ()
    ) -> None:
        """It is not started until those in `after` are gone."""
        self._after = list(after)
        self._program = program
        self._launch_spec = dict(launch_spec)
        self._process: Process[Status] | None = None
        self._delay = 0.0
        self._start_at = 0.0
        self._kill_at: float | None = None
        self.failures = 0
        self.trouble = ""
        """Why it last ended, until its successor answers."""

    @property
    def status(self) -> Status | None:
        """Its latest answer; None while it is down or starting."""
        process = self._process
        return process.status if process else None

    @property
    def port(self) -> int:
        process = self._process
        return process.port if process and process.status is not None else 0

    @property
    def dismissed(self) -> bool:
        return self._kill_at is not None

    @property
    def gone(self) -> bool:
        return self.dismissed and self._process is None

    def status_since(self, moment: float) -> Status | None:
        """Its latest answer, if the question was put after `moment`."""
        process = self._process
        return process.status if process and process.status_asked_at > moment else None

    def poll_now(self) -> None:
        if self._process:
            self._process.poll_now()

    def amend(self, **changes: object) -> None:
        if any(self._launch_spec.get(name) != value for name, value in changes.items()):
            self._launch_spec = self._launch_spec | changes
            if self._process:
                self._process.amend(changes)

    def dismiss(self, grace: float) -> None:
        """Asks it to stop for good. It is killed after `grace` seconds, or at once if it is still starting."""
        if self._kill_at is None:
            self._kill_at = time.monotonic() + (grace if self.port else 0)
            if self._process:
                self._process.ask_to_stop()

    def tend(self) -> None:
        process, now = self._process, time.monotonic()
        if self._kill_at is not None:
            if process and (process.exit_status is not None or now >= self._kill_at):
                process.end()
                self._process = None
        elif process is None:
            self._after = [child for child in self._after if not child.gone]
            if now >= self._start_at and not self._after:
                self._start()
        elif trouble := _end_if_hung(process):
            # Hanging took a time-out, which is pause enough. More would only delay the recovery.
            self._fail(trouble, FIRST_DELAY)
        elif trouble := _cause_of_death(process):
            self._fail(trouble, next_delay(self._delay, lived=now - process.started_at))
        elif process.status is not None:
            self.trouble = ""

    def _start(self) -> None:
        try:
            if spawned := self._program.spawn():
                self._process = Process(self._program, spawned, self._launch_spec)
        except OSError as error:
            self._fail(f"The process could not be started: {error.strerror}", next_delay(self._delay, lived=0))

    def _fail(self, trouble: str, delay: float) -> None:
        if self._program.carried_over and (status := self.status) is not None:
            self._launch_spec |= self._program.carried_over(status)
        self.trouble = trouble.rstrip(".")
        self._process = None
        self.failures += 1
        self._delay = delay
        self._start_at = time.monotonic() + self._delay
        name = self._program.name
        log.warning("%s: %s. Starting it again in %g s.", name, self.trouble, self._delay, extra={PROCESS: name})


_CRASHES = {
    -signal.SIGSEGV: "segmentation fault",
    -signal.SIGABRT: "aborted",
    0xC0000005: "access violation",
    0xC0000374: "heap corruption",
    0xC0000409: "aborted",
}


def _cause_of_death(process: Process[Status]) -> str:
    """Empty while it lives."""
    if (code := process.exit_status) is None:
        return ""
    process.end()
    if code in _CRASHES:
        return f"The process crashed ({_CRASHES[code]}), most likely in a driver or a library. Try its newest version"
    if code < 0:
        return f"The process was killed by signal {-code}"
    return f"The process ended with status {code}" + (f": {process.last_words}" if process.last_words else "")


def _end_if_hung(process: Process[Status]) -> str:
    """Why the process was ended, or "" when it was not."""
    status = process.status
    if process.exit_status is not None:
        return ""
    if isinstance(status, SourceServiceStatusResponse) and status.stuck:
        process.end()
        return "The process was stuck, and was ended" + (f": {status.reason}" if status.reason else "")
    if process.silent:
        process.end()
        return "The process stopped answering, and was ended"
    return ""
