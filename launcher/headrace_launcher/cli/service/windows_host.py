"""The agent as a Windows service."""

import logging
import os
import sys
import threading
import traceback
from pathlib import Path

assert sys.platform == "win32"

import pywintypes
import servicemanager
import win32service
import win32serviceutil

from headrace.errors import Fault
from headrace_launcher.cli.run import run_until
from headrace_launcher.terminal import output

# Nothing heavy is imported before the service manager is answered, since it waits only 30 s, also while Windows boots.

log = logging.getLogger(__name__)


def host_service(name: str, config: Path, variables_file: Path) -> None:
    stop = threading.Event()

    class Host(win32serviceutil.ServiceFramework):
        _svc_name_ = name

        def GetAcceptedControls(self) -> int:
            # At shutdown proper a service gets 5 s, and the agent may need 10.
            return win32service.SERVICE_ACCEPT_STOP | win32service.SERVICE_ACCEPT_PRESHUTDOWN

        def ServiceCtrlHandlerEx(self, control: int, event_type: int, data: object) -> None:
            if control in (win32service.SERVICE_CONTROL_STOP, win32service.SERVICE_CONTROL_PRESHUTDOWN):
                self.ReportServiceStatus(win32service.SERVICE_STOP_PENDING, waitHint=15_000)
                stop.set()

        def SvcDoRun(self) -> None:
            # pywin32 writes what is raised to the event log, and reports a failure, upon which Windows restarts us.
            if failure := _run(stop, config, variables_file):
                raise RuntimeError(failure)

    servicemanager.Initialize(name, servicemanager.__file__)
    servicemanager.PrepareToHostSingle(Host)
    try:
        servicemanager.StartServiceCtrlDispatcher()  # type: ignore[no-untyped-call]
    except pywintypes.error as error:
        raise Fault(error.strerror, "Only Windows runs this command. Use `headrace run`.") from None


def _run(stop: threading.Event, config: Path, variables_file: Path) -> str:
    """Why it failed, with secrets hidden, or "" after a stop."""
    from headrace_launcher.cli.env_file import read_env_file
    from headrace_launcher.cli.service.windows import LOG_NAME

    try:
        os.environ.update(read_env_file(variables_file))
        run_until(stop, config, LOG_NAME)
    except Fault as fault:
        log.error("%s", fault)
        return output.safe(str(fault))
    except Exception:
        log.exception("The agent failed")
        return output.safe(traceback.format_exc())
    return ""
