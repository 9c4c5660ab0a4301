"""A running agent: the data folder, the processes and the web port together."""

import time
from dataclasses import dataclass, field
from typing import Protocol

from headrace.errors import Fault
from headrace.site_config.load import Configuration
from headrace.site_config.model import WebSettings
from headrace_launcher.runtime.data_folder import Address, DataFolder
from headrace_launcher.runtime.status import Report, make_report
from headrace_launcher.runtime.supervisor import Supervisor
from headrace_launcher.runtime.trends import Trends


class Port(Protocol):
    """The web port, which whoever starts the agent hands to it."""

    @property
    def address(self) -> Address: ...

    def change(self, settings: WebSettings) -> None:
        """After a `Fault`, all is as it was."""

    def report(self) -> Report: ...


@dataclass
class Agent:
    configuration: Configuration
    supervisor: Supervisor
    folder: DataFolder
    web: Port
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
