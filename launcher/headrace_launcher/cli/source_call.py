"""A call that makes one source send, whether or not an agent is running: for `resend` and `retract`."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic

import grpc

from headrace.errors import Fault
from headrace.site_config.load import Configuration, Source
from headrace_launcher.cli.delivery import show_delivery
from headrace_launcher.cli.progress import progress_bars
from headrace_launcher.runtime.calls import Answer, ask_hosts, own_hosts, running_hosts, running_spool
from headrace_launcher.runtime.data_folder import DataFolder, Roster
from headrace_launcher.runtime.delivery import Delivery, is_behind
from headrace_launcher.runtime.signals import stop_requests
from headrace_launcher.runtime.supervisor import Supervisor
from headrace_launcher.terminal.backlog import show_backlog
from headrace_launcher.terminal.findings import plain
from headrace_proto.v1.source_pb2_grpc import SourceServiceStub
from headrace_proto.v1.spool_pb2 import SpoolServiceStatusResponse

Method = Callable[[SourceServiceStub], "grpc.UnaryUnaryMultiCallable[Any, Answer]"]


@dataclass(frozen=True)
class Sent(Generic[Answer]):
    answer: Answer | Fault
    spool: SpoolServiceStatusResponse | None
    by_running_agent: bool

    @property
    def is_stranded(self) -> bool:
        """Some target lacks values, and no agent is running to deliver them."""
        return not self.by_running_agent and self.spool is not None and any(map(is_behind, self.spool.targets))

    def targets(self) -> Any:
        return plain(self.spool)["targets"] if self.spool else None

    def show_targets(self) -> None:
        if self.spool:
            (show_backlog if self.by_running_agent else show_delivery)(self.spool)


def send(configuration: Configuration, source: Source, method: "Method[Answer]", request: object) -> Sent[Answer]:
    """A running agent answers once its spool has it all. Without one, this waits for delivery."""
    folder = DataFolder(configuration.agent.data_dir)
    with stop_requests() as stop:
        if folder.running():
            answers = ask_hosts(running_hosts(folder, stop), [source.alias], method, request)
            return Sent(answers[source.alias], running_spool(folder.running()), by_running_agent=True)
        with folder.claimed():
            return _send_alone(configuration, source, method, request, stop)


def _send_alone(
    configuration: Configuration, source: Source, method: "Method[Answer]", request: object, stop: threading.Event
) -> Sent[Answer]:
    with Supervisor(configuration, "answer") as supervisor:
        supervisor.add_host(source)
        delivery, look = Delivery(supervisor), own_hosts(supervisor, stop)
        with progress_bars(supervisor) as redraw:

            def look_unless_blocked() -> Roster:
                if blockage := delivery.blockage():
                    raise blockage
                redraw()
                return look()

            while not look_unless_blocked().spool_port:
                pass
            before = delivery.spool_life(supervisor.spool.status)
            answer = ask_hosts(look_unless_blocked, [source.alias], method, request)[source.alias]
            spool = delivery.finish(stop, redraw)
        if delivery.spool_life(spool) != before:
            raise Fault(
                "The spool was damaged or started again during delivery, so some of what was sent may not have arrived",
                "Nothing is lost. `headrace run --once` delivers it.",
            )
        return Sent(answer, spool, by_running_agent=False)
