"""A running agent: the data folder, the processes and the web port together."""

import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from headrace.errors import Fault
from headrace.site_config.load import Configuration
from headrace_launcher.runtime.data_folder import DataFolder
from headrace_launcher.runtime.status import Report, Trends, make_report
from headrace_launcher.runtime.supervisor import Supervisor
from headrace_launcher.terminal import output
from headrace_launcher.web.server import WebPort


@dataclass
class Agent:
    configuration: Configuration
    supervisor: Supervisor
    folder: DataFolder
    web: WebPort
    refusal: Fault | None = None
    """Why the files, as they now are, are not in force."""
    trends: Trends = field(default_factory=Trends)

    def step(self) -> None:
        """Call this again and again, from the thread that started the agent."""
        if (configuration := self.configuration) is not self.supervisor.configuration:
            self.supervisor.reconfigure(configuration)
        self.folder.publish(self.supervisor.roster(self.web.address))
        self.supervisor.step()
        if self.trends.is_due(now := time.monotonic()):
            sources = {alias: host.status for alias, host in self.supervisor.hosts.items()}
            self.trends.note(now, sources, self.supervisor.spool.status)

    def adopt(self, configuration: Configuration) -> None:
        """From any one thread; the processes follow at the next step. After a `Fault`, nothing has changed."""
        self.web.change(configuration.agent.web)
        self.configuration = configuration

    def report(self) -> Report:
        self.supervisor.refresh()
        return make_report(self.supervisor.configuration, self.supervisor, self.refusal)


@contextmanager
def running_agent(configuration: Configuration, folder: DataFolder, listener: socket.socket) -> Iterator[Agent]:
    """The caller has claimed `folder`."""
    web = WebPort(configuration.agent.web, folder, listener)
    with Supervisor(configuration, "run") as supervisor, closing(web):
        output.hide([supervisor.key])
        for source in configuration.sources.values():
            supervisor.add_host(source)
        supervisor.tend()
        agent = Agent(configuration, supervisor, folder, web)
        # Imported only now, while the children start.
        from headrace_launcher.runtime.points.api import Points
        from headrace_launcher.web.console.lazy_app import Door
        from headrace_launcher.web.i3x.app import ROOT, I3xServer

        with (
            closing(Points(supervisor)) as points,
            closing(I3xServer(points)) as i3x,
            closing(Door(agent, points)) as console,
        ):
            web.open(supervisor.is_healthy, agent.report, supervisor.key, {ROOT: i3x.app, "": lambda _: console})
            console.announce()
            yield agent
