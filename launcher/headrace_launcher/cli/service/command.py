"""`headrace service install` and `uninstall`."""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from headrace.base.clock import pause
from headrace.errors import ConfigError, Fault
from headrace.site_config.load import find_config
from headrace_launcher.cli.env_file import read_env_file
from headrace_launcher.cli.service.plan import InstallStep, Service
from headrace_launcher.cli.service.variables import load_with
from headrace_launcher.runtime.data_folder import DataFolder
from headrace_launcher.terminal import output

if sys.platform == "win32":
    from headrace_launcher.cli.service import windows as manager
else:
    from headrace_launcher.cli.service import systemd as manager

_START_LIMIT = 60


def install_service(config: Path | None, name: str, account: str, env_file: Path | None, dry_run: bool) -> None:
    name = _checked(name)
    with _os_errors_explained():
        file = find_config(config)
        kept_file = manager.variables_file(name, file)
        kept = read_env_file(kept_file) if os.access(kept_file, os.R_OK) else {}
        given = read_env_file(env_file) if env_file else {}
        configuration, needed = load_with(file, kept | given)
        output.hide(configuration.secrets)
        service = Service(name, account.strip() or manager.default_account(name), configuration, kept_file, needed)
        service.refuse_shared_data_folder()
        steps = manager.installation(service)
        origins = dict.fromkeys(kept, str(kept_file)) | dict.fromkeys(given, str(env_file))
        output.show_table(["Variable", "From"], [(key, origins.get(key, "this shell")) for key in sorted(needed)], 0)
        _take(steps, dry_run)
    if not dry_run:
        _await_start(service)
        output.show(f"The service {name} is running. {manager.where_to_look(service)}", colour="green")


def uninstall_service(name: str, dry_run: bool) -> None:
    with _os_errors_explained():
        _take(manager.removal(_checked(name)), dry_run)
    if not dry_run:
        output.show("The service is removed. Its data folder, its account and its file of variables are kept.")


def _checked(name: str) -> str:
    name = name.strip().removesuffix(".service")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,30}", name):
        raise ConfigError(f'A service cannot be named "{name}"', "Use a letter, then up to 30 letters, digits, - or _.")
    return name


def _take(steps: Iterable[InstallStep], dry_run: bool) -> None:
    if dry_run:
        output.show("Nothing is changed. Without --dry-run, this would:", bold=True)
    else:
        manager.require_rights()
    for step in steps:
        output.show(step.description)
        if not dry_run:
            step.take()
            continue
        for line in step.detail.splitlines():
            output.show(line, indent=4)


def _await_start(service: Service) -> None:
    folder, deadline = DataFolder(service.data_dir), time.monotonic() + _START_LIMIT
    while not ((roster := folder.running()) and roster.spool_port):
        if time.monotonic() > deadline or manager.has_failed(service.name):
            raise Fault(f"The service {service.name} is installed, but did not start", manager.where_to_look(service))
        pause(0.5)


@contextmanager
def _os_errors_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Fault(
            f"{error.filename or 'A file'} cannot be used: {error.strerror}",
            "Check the path and its permissions, and run the command again.",
        ) from None
