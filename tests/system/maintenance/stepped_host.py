"""A real host on a thread that takes turns with the test's. Before each statement, it asks whether to go on."""

import shutil
import threading

from headrace.batches.records import json_lines
from headrace.host import host
from headrace.host.service import SourceService
from headrace.ledger.store.outbox import LANES
from headrace_proto.v1.batch_pb2 import Batch


class _Killed(KeyboardInterrupt):
    """The one kind that a host does not take for a fault of its connector."""


class NoPublisher:
    """`SteppedHost.take_lines` does its work."""

    outbox = fault = None
    is_held_up = spool_is_full = False

    def __init__(self, *_):
        self.wake = self.check = self.beat_now = self.last_beat = self.account = lambda *_: None


class _Waking:
    """In place of the event on which a host sleeps."""

    def __init__(self, own):
        self._host = own
        self.is_set = False

    def set(self):
        self.is_set = True

    def clear(self):
        self.is_set = False

    def wait(self, seconds):
        self._host.halt(seconds, wakes=True)


class SteppedHost(host.Host):
    """`host.Publisher` must be `NoPublisher`, and the clock must be `site.uptime`."""

    def __init__(self, spec, site, delay):
        super().__init__(spec, lambda: 0, threading.Event())
        self._site, self._woken = site, _Waking(self)
        self._due, self._wakes = site.uptime + delay, False
        self._may_run, self._has_halted = threading.Semaphore(0), threading.Semaphore(0)
        self._is_killed = self.has_ended = False
        self._error = None
        self._thread = threading.Thread(target=self._live, daemon=True)
        self._thread.start()

    # On its own thread

    def _live(self):
        try:
            self._await_turn()
            self.run()
        except _Killed:
            if self._session:
                self._session.abandon()
        except BaseException as error:  # noqa: BLE001 - `resume` raises it in the test
            self._error = error
        self.has_ended = True
        self._has_halted.release()

    def _open(self, sends=True):
        session = super()._open(sends)
        session.accounted = True  # there is no spool that could lose a batch
        session.file.db.execute("PRAGMA synchronous = OFF")
        return session

    def _work(self):
        self.halt(0.0005)  # or no time would pass while it has work that needs no statement
        return super()._work()

    def halt(self, seconds, wakes=False):
        self._due, self._wakes = self._site.uptime + seconds, wakes
        if not (self._is_killed or self._site.goes_on()):
            self._has_halted.release()
            self._await_turn()

    def _await_turn(self):
        self._may_run.acquire()
        if self._is_killed:
            raise _Killed

    # On the test's thread

    @property
    def due(self):
        return 0 if self._wakes and self._woken.is_set else self._due

    def resume(self):
        self._may_run.release()
        self._has_halted.acquire()
        if self._error:
            raise self._error

    def take_lines(self):
        outbox = self._publisher.outbox
        for lane in LANES if outbox else ():
            while request := outbox.first(lane):
                yield from json_lines(Batch.FromString(request.batch))
                outbox.acknowledge(lane)
                self.wake()

    def call(self, method, request):
        return getattr(SourceService(self), method)(request, self)

    def is_active(self):
        """As a call's context."""
        return True

    def ask(self, question):
        self._questions.append(question)
        self.wake()
        self._site.wait_until(question.answer.done)
        return question.answer.result()

    @property
    def is_at_work(self):
        return not self._session or any(table.has_work for table in self._session.scheduler.tables)

    def status(self):
        return self._describe()

    def stop(self):
        self._stopping.set()
        self.wake()
        self._site.wait_until(lambda: self.has_ended)

    def kill(self):
        """Whatever its handlers write as they unwind is undone."""
        folder = self.ledger_file.parent
        kept = shutil.copytree(folder, folder.with_name("at the kill"), ignore=shutil.ignore_patterns("*-shm"))
        self._is_killed = True
        if not self.has_ended:
            self.resume()
        shutil.rmtree(folder)
        kept.rename(folder)
