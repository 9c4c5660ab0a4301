"""An agent's processes: gRPC_kafka, and a host for each source."""

import logging
import os
import secrets
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from importlib.metadata import version
from typing import Any, Self

import grpc

from headrace.base import ipc
from headrace.base.clock import pause
from headrace.base.ipc import STOP_GRACE
from headrace.connector.contract import Mode
from headrace.grpc_kafka.launch_spec import SpoolSpec
from headrace.grpc_kafka.spool.file import FILE_NAME, refuse_unreadable
from headrace.host.launch_spec import HostSpec
from headrace.site_config.load import Configuration, Source
from headrace_launcher.runtime.child_process import Child, Program, Spawned
from headrace_launcher.runtime.data_folder import DataFolder, Roster
from headrace_launcher.runtime.restart_rules import host_basis, must_not_overlap, spool_basis
from headrace_launcher.runtime.spawn import HOST_MODULE, SPOOL_MODULE, end_waiting, take_or_spawn
from headrace_launcher.runtime.versions import versions_of
from headrace_proto.v1.source_pb2 import SourceServiceStatusRequest, SourceServiceStatusResponse
from headrace_proto.v1.source_pb2_grpc import SourceServiceStub
from headrace_proto.v1.spool_pb2 import SpoolServiceStatusRequest, SpoolServiceStatusResponse
from headrace_proto.v1.spool_pb2_grpc import SpoolServiceStub

if sys.platform == "linux":
    from headrace_launcher.runtime.fork_server import ForkServer

SPOOL_NAME = "gRPC_kafka"

# A stop takes at most the sum of these, which must stay under 10 s.
HOST_GRACE = STOP_GRACE
_DELIVERY_GRACE = 1.5
_SPOOL_GRACE = 2.5

_WORTH_SHARING = 3
"""With fewer sources of one type, a fork server takes more memory than it saves."""

# Asking a host for its status costs more than its own poll, so many quiet hosts are each asked less often.
_QUIET_ASKS_A_SECOND = 4
_LONGEST_QUIET = 10.0
_TENDED_A_SECOND = 100
_LEAST_REST, _LONGEST_REST = 0.1, 0.5

_POLL_PERIODS = {"run": 1.0, "once": 0.25, "answer": 0.05}
"""Each answer takes time from a load, so under "once" a host says when it has finished."""
_QUICK = 0.02
_STALE_AFTER = 30.0
_REFRESH_PATIENCE = 0.25

log = logging.getLogger(__name__)


def host_status(key: str, channel: grpc.Channel, timeout: float) -> SourceServiceStatusResponse:
    return SourceServiceStub(channel).Status(SourceServiceStatusRequest(), timeout=timeout, metadata=ipc.signed(key))


def spool_status(key: str, channel: grpc.Channel, timeout: float) -> SpoolServiceStatusResponse:
    return SpoolServiceStub(channel).Status(SpoolServiceStatusRequest(), timeout=timeout, metadata=ipc.signed(key))


class Supervisor:
    """Drive it from one thread that outlives the children: Linux kills a child when the thread that started it ends."""

    def __init__(self, configuration: Configuration, mode: Mode, *, with_spool: bool = True) -> None:
        if with_spool:  # starting gRPC_kafka again and again would not help
            refuse_unreadable(configuration.agent.data_dir / FILE_NAME)
        self.key = secrets.token_urlsafe(32)
        self.hosts: dict[str, Child[SourceServiceStatusResponse]] = {}
        self.started_at = self._tended_at = time.monotonic()
        self.configuration = configuration
        self.reloads = 0
        self._leaving_hosts: dict[Child[SourceServiceStatusResponse], Source] = {}
        self._targets: dict[str, list[list[object]]] = {}
        """By source, as JSON has them."""
        self._leaving_spools: list[Child[SpoolServiceStatusResponse]] = []
        self._mode = mode
        self._agent_id = "" if mode == "answer" else DataFolder(configuration.agent.data_dir).new_agent_id()
        self._version = version("headrace")
        self._versions = {} if mode == "answer" else versions_of(configuration)
        self._publish_key = secrets.token_urlsafe(32)
        self._poll_period = _POLL_PERIODS[mode]
        self._forks: dict[str, Callable[[], Spawned | None]] = {}
        self._fork_servers = ExitStack()
        self.spool = self._new_spool([])
        if not with_spool:
            self.spool.dismiss(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _new_spool(self, after: list[Child[SpoolServiceStatusResponse]]) -> Child[SpoolServiceStatusResponse]:
        agent = self.configuration.agent
        launch_spec = SpoolSpec(
            site_name=agent.site_name,
            data_dir=agent.data_dir,
            agent_file=self.configuration.file,
            max_bytes=agent.spool.max_size,
            targets=agent.targets,
            key=self.key,
            publish_key=self._publish_key,
        )
        start, ask = partial(take_or_spawn, SPOOL_MODULE), partial(spool_status, self.key)
        program = Program(SPOOL_NAME, start, ask, self._poll_period, _progress)
        return Child(program, launch_spec.model_dump(mode="json"), after)

    def add_host(self, source: Source) -> None:
        # Replaced whole, since the web's thread may be going through it.
        self._note_targets(source)
        self.hosts = self.hosts | {source.alias: self._new_host(source)}

    def _note_targets(self, source: Source) -> None:
        self._targets[source.alias] = list(map(list, self.configuration.told_of(source.targets)))

    def _new_host(self, source: Source) -> Child[SourceServiceStatusResponse]:
        launch_spec = HostSpec(
            mode=self._mode,
            site_name=self.configuration.agent.site_name,
            agent_id=self._agent_id,
            version=self._version,
            versions=self._versions,
            alias=source.alias,
            entry=source.entry.model_dump(mode="json", by_alias=True),
            agent_file=self.configuration.file,
            documents=dict(source.documents),
            config_file=source.config_file,
            records_file=source.records_file,
            targets=self.configuration.told_of(source.targets),
            key=self.key,
            publish_key=self._publish_key,
        )
        start = partial(self._spawn_host, source.entry.type.casefold())
        quiet = min(len(self.configuration.sources) / _QUIET_ASKS_A_SECOND, _LONGEST_QUIET) * (self._mode == "run")
        program = Program(source.alias, start, partial(host_status, self.key), self._poll_period, quiet_period=quiet)
        after = [host for host, old in self._leaving_hosts.items() if must_not_overlap(old, source)]
        return Child(program, launch_spec.model_dump(mode="json"), after)

    def _spawn_host(self, source_type: str) -> Spawned | None:
        sources = self.configuration.sources
        alike = sum(sources[alias].entry.type.casefold() == source_type for alias in self.hosts if alias in sources)
        if sys.platform == "linux" and alike >= _WORTH_SHARING:
            if source_type not in self._forks:
                end_waiting(HOST_MODULE)
                self._forks[source_type] = self._fork_servers.enter_context(closing(ForkServer(source_type))).spawn
            return self._forks[source_type]()
        return take_or_spawn(HOST_MODULE)

    def reconfigure(self, configuration: Configuration) -> None:
        """Replaces the processes that the change bears on. It does not wait for them."""
        former, self.configuration = self.configuration, configuration
        self._versions = versions_of(configuration)
        done = self._replace_hosts(former)
        if spool_basis(former) != spool_basis(configuration):
            self.spool.dismiss(_SPOOL_GRACE)
            self._leaving_spools.append(self.spool)
            successor = self._new_spool(self._leaving_spools)
            successor.failures = self.spool.failures
            self.spool = successor
            done.append(f"restarting {SPOOL_NAME}")
        if configuration.files != former.files:
            self.reloads += 1
            log.info("Reloaded the configuration: %s", ", ".join(done) or "no process needs a restart")

    def _replace_hosts(self, former: Configuration) -> list[str]:
        """Returns what was done, for the log."""
        done, hosts, sources = [], {}, self.configuration.sources
        for alias, host in self.hosts.items():
            if host_basis(former, alias) != host_basis(self.configuration, alias):
                host.dismiss(HOST_GRACE)
                self._leaving_hosts[host] = former.sources[alias]
                done.append(f"restarting {alias}" if alias in sources else f"stopping {alias}")
        for alias, source in sources.items():
            self._note_targets(source)
            if alias not in self.hosts:
                hosts[alias] = self._new_host(source)
                done.append(f"starting {alias}")
            elif self.hosts[alias].dismissed:
                hosts[alias] = self._new_host(source)
                hosts[alias].failures = self.hosts[alias].failures
            else:
                hosts[alias] = self.hosts[alias]
        self.hosts = hosts
        return done

    def refresh(self) -> None:
        """From any thread. Asks each process for its status now, and waits a moment for the answers."""
        since = time.monotonic()
        children: list[Child[Any]] = [self.spool, *self.hosts.values()]
        for child in children:
            child.poll_now()
        for child in children:
            while child.port and child.status_since(since) is None and time.monotonic() < since + _REFRESH_PATIENCE:
                pause(0.005)

    def tend(self) -> None:
        """Starts what is due, and ends what is unfit."""
        leaving: list[Child[Any]] = [*self._leaving_hosts, *self._leaving_spools]
        for child in leaving:
            child.tend()
        self._leaving_hosts = {host: source for host, source in self._leaving_hosts.items() if not host.gone}
        self._leaving_spools = [spool for spool in self._leaving_spools if not spool.gone]
        self.spool.tend()
        for alias, host in self.hosts.items():
            if port := self.spool.port:
                # Together, or the gRPC_kafka that is leaving could take a new place's history to the old place.
                host.amend(spool_port=port, targets=self._targets[alias])
            host.amend(versions=self._versions)
            host.tend()
        self._tended_at = time.monotonic()

    def step(self) -> None:
        """Call this again and again."""
        pause(self._rest() if self._mode == "run" else _QUICK)
        self.tend()

    def _rest(self) -> float:
        """Tending costs a little for each host, so many hosts are tended less often while all processes answer."""
        is_well = self.spool.port and all(host.port for host in self.hosts.values())
        return min(max(len(self.hosts) / _TENDED_A_SECOND, _LEAST_REST), _LONGEST_REST) if is_well else _LEAST_REST

    def is_healthy(self) -> bool:
        return self.spool.status is not None and time.monotonic() - self._tended_at < _STALE_AFTER

    def roster(self, web_address: tuple[str, int, str] = ("", 0, "")) -> Roster:
        hosts = {alias: host for alias, host in self.hosts.items() if not host.dismissed}
        ports = {alias: host.port for alias, host in hosts.items()}
        troubles = {alias: host.trouble for alias, host in hosts.items() if host.trouble}
        places = str(self.configuration.file), str(self.configuration.agent.data_dir)
        return Roster(os.getpid(), self.key, self.spool.port, ports, troubles, *web_address, *places)

    def stop(self) -> None:
        """The hosts first, then a moment for delivery, then gRPC_kafka."""
        for host in self.hosts.values():
            host.dismiss(HOST_GRACE)
        _see_off(*self.hosts.values(), *self._leaving_hosts)
        self._fork_servers.close()
        since = time.monotonic()
        while self.spool.port and time.monotonic() < since + _DELIVERY_GRACE and self._is_delivering(since):
            pause(_QUICK / 4)
        self.spool.dismiss(_SPOOL_GRACE)
        _see_off(self.spool, *self._leaving_spools)

    def _is_delivering(self, since: float) -> bool:
        self.spool.poll_now()
        status = self.spool.status_since(since)
        return status is None or any(t.configured and t.pending_batches and not t.reason for t in status.targets)


def _progress(status: SpoolServiceStatusResponse) -> dict[str, Any]:
    return {"progress": {target.name: (target.delivered_values, target.last_delivery) for target in status.targets}}


def _see_off(*children: Child[Any]) -> None:
    while not all(child.gone for child in children):
        pause(_QUICK / 4)
        for child in children:
            child.tend()
