"""Puts a running agent together: its processes, and the web port with i3X and the console."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager

from headrace.site_config.load import Configuration
from headrace_launcher.runtime.agent import Agent
from headrace_launcher.runtime.data_folder import DataFolder
from headrace_launcher.runtime.supervisor import Supervisor
from headrace_launcher.terminal import output
from headrace_launcher.web.port import WebPort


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
        from headrace_launcher.web.console.lazy_app import LazyApp
        from headrace_launcher.web.i3x.app import ROOT, I3xServer

        with (
            closing(Points(supervisor)) as points,
            closing(I3xServer(points)) as i3x,
            closing(LazyApp(agent, points)) as console,
        ):
            web.open(supervisor.is_healthy, agent.report, supervisor.key, {ROOT: i3x.app, "": lambda _: console})
            console.announce()
            yield agent
