"""The real processes, on a clock that the test sets, with a file as their target."""

import json
import mmap
import shutil
import time
from contextlib import suppress
from datetime import UTC
from pathlib import Path

import grpc
import psutil

from headrace.base import ipc
from headrace_proto.v1 import source_pb2, spool_pb2
from headrace_proto.v1.source_pb2_grpc import SourceServiceStub
from headrace_proto.v1.spool_pb2_grpc import SpoolServiceStub
from tests.support.agent import Agent
from tests.support.small_packs import SmallPacks
from tests.support.small_plant import has_ended
from tests.support.waiting import wait_until
from tests.system.maintenance.site import LAUNCHER, PATIENCE, SPOOL, Site, iso


class RunningSite(Site, Agent):
    def __init__(self, folder, databases):
        Site.__init__(self, databases)
        Agent.__init__(self, folder)
        self._channels = {}
        self._configs = {}
        self._launcher = None
        self._read_to = 0
        self._clock = self.folder / "clock"
        self._clock.write_bytes(bytes(8))
        self.env |= {"PYTHONPATH": str(Path(__file__).parent / "clock"), "CLOCK_OFFSET_FILE": str(self._clock)}
        self.packing = SmallPacks(self)

    def __exit__(self, *_):
        for channel in self._channels.values():
            channel.close()
        super().__exit__()

    # The clock and the configuration

    def set_clock(self, utc):
        with self._clock.open("r+b") as file, mmap.mmap(file.fileno(), 0) as shared, memoryview(shared) as view:
            view.cast("q")[0] = int(utc.replace(tzinfo=UTC).timestamp()) * 10**9 - time.time_ns()

    def let_read(self):
        """A table then has a poll between two of its steps more often than not."""
        time.sleep(0.015)

    def wait_until(self, condition):
        return wait_until(lambda: condition() or time.sleep(0.05), PATIENCE, condition.__qualname__)

    def pause(self, seconds):
        time.sleep(seconds)

    def map(self, configs):
        """Returns once no process goes by the former mappings."""
        changed = [alias for alias, config in configs.items() if config != self._configs.get(alias)]
        former = [self._process(alias) for alias in changed] if self._launcher else []
        self._configs = json.loads(json.dumps(configs))
        self.configure({alias: self.entry(alias, config) for alias, config in configs.items()})
        wait_until(lambda: all(map(has_ended, former)), PATIENCE, "the edit to be taken up")

    # Processes

    def launch(self):
        self._launcher = self.start()

    def stop(self):
        self._process(SPOOL)  # a launcher that is still importing has no handler for the signal
        self._launcher.terminate()
        assert self._launcher.wait(30) == 0
        self._launcher = None

    def kill(self, name):
        if name == LAUNCHER:
            victims = psutil.Process(self._launcher.pid).children(recursive=True)
            self._launcher.kill()
            self._launcher.wait()
            self._launcher = None
        else:
            victims = [self._process(name)]
            victims[0].kill()
        wait_until(lambda: all(map(has_ended, victims)), PATIENCE, f"{name} to end")

    def kill_while_packing(self, writes):
        self.packing.arm(writes)
        self.packing.await_death(PATIENCE)

    def _process(self, name):
        def find():
            port = self._reach(name)[1]
            return next((each for each in psutil.Process(self._launcher.pid).children() if _listens(each, port)), None)

        return wait_until(find, PATIENCE, f"the process of {name}")

    # The calls that the commands make, without the cost of starting a command

    def _reach(self, name):
        """Waits until a source's host, or gRPC_kafka, answers. Returns a way to call it, its port and its status."""

        def attempt():
            assert self._launcher.poll() is None, "the launcher has ended by itself"
            with suppress(FileNotFoundError, grpc.RpcError):
                roster = json.loads((self.folder / "data/running.json").read_bytes())
                port = roster["spool_port"] if name == SPOOL else roster["host_ports"].get(name)
                if port and roster["pid"] == self._launcher.pid:
                    call = self._caller(name, port, roster["key"])
                    ask = (
                        spool_pb2.SpoolServiceStatusRequest if name == SPOOL else source_pb2.SourceServiceStatusRequest
                    )
                    return call, port, call("Status", ask())
            return None

        return wait_until(attempt, PATIENCE, f"{name} to answer")

    def _caller(self, name, port, key):
        if (port, key) not in self._channels:
            self._channels[port, key] = ipc.channel(port)
        stub = (SpoolServiceStub if name == SPOOL else SourceServiceStub)(self._channels[port, key])
        return lambda method, request: getattr(stub, method)(request, timeout=PATIENCE, metadata=ipc.signed(key))

    def call(self, source, method, request):
        return self._reach(source)[0](method, request)

    def status(self, source):
        return self._reach(source)[2]

    def is_delivered(self):
        return not any(target.pending_batches for target in self.status(SPOOL).targets)

    def consume(self):
        with suppress(FileNotFoundError), (self.folder / "values.jsonl").open("rb") as file:
            file.seek(self._read_to)
            for line in file.read().split(b"\n")[:-1]:
                self._read_to += len(line) + 1
                self.consumer.take(line)

    # The commands

    def command(self, *arguments, status=0):
        done = self.run(*arguments)
        assert done.returncode == status, f"headrace {' '.join(arguments)}: {done.returncode}\n{done.stdout}"

    def _on_source(self, command, source, *arguments):
        self._reach(source)  # it may have just been started
        self.command(command, source, *arguments)

    def backfill(self, source, by_command):
        if by_command:
            return self._on_source("backfill", source, "--full-speed", "--wait")
        return super().backfill(source, by_command)

    def retract(self, source, path, span, by_command):
        if by_command:
            ends = ["--from", iso(span[0]), "--to", iso(span[1])] if span else []
            return self._on_source("retract", source, "--path", path, *ends, "--yes")
        return super().retract(source, path, span, by_command)

    def confirm_deletes(self, source, by_command):
        if by_command:
            return self._on_source("retract", source, "--deleted", "--yes")
        return super().confirm_deletes(source, by_command)

    def back_up(self, name):
        self.command("backup", name)

    def restore(self, name):
        shutil.rmtree(self.folder / "data")
        self.command("restore", name)


def _listens(process, port):
    with suppress(psutil.NoSuchProcess):
        return any(each.status == "LISTEN" and each.laddr.port == port for each in process.net_connections())
    return False
