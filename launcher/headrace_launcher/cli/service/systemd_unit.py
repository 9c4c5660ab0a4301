"""The text of the systemd unit."""

import re
import sys
from pathlib import Path

from headrace.errors import ConfigError
from headrace_launcher.cli.service.plan import RESTART_DELAY, STOP_LIMIT, Service

MARK = "# Written by `headrace service install`, which replaces it. Make changes with `systemctl edit`."
# ProtectSystem is not strict, and there is no ProtectHome: the reader of a SQLite source in WAL mode must write beside
# it, a DSN can put that anywhere, and a reload can add a file target. The account's own rights bound those.
_SANDBOX = """\
UMask=0027
NoNewPrivileges=yes
CapabilityBoundingSet=
ProtectSystem=full
PrivateDevices=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
LockPersonality=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM"""


def unit_text(service: Service) -> str:
    written = [service.data_dir, *service.written_folders()]
    return f"""\
{MARK}
[Unit]
Description=Headrace edge agent ({service.name})
Wants=network-online.target
After=network-online.target
RequiresMountsFor={_quoted(service.configuration.file.resolve(), service.data_dir)}
StartLimitIntervalSec=0

[Service]
ExecStart={_command(service)}
User={service.account}
EnvironmentFile={service.variables_file}
SyslogIdentifier={service.name}
Restart=always
RestartSec={RESTART_DELAY}
# The launcher alone is asked to stop, and stops its processes in order.
KillMode=mixed
TimeoutStopSec={STOP_LIMIT}

ReadWritePaths={_quoted(*(f"-{folder}" for folder in written))}
PrivateTmp={"no" if _uses_tmp(service) else "yes"}
{_SANDBOX}

[Install]
WantedBy=multi-user.target
"""


def _command(service: Service) -> str:
    if re.search(r"""["'\\]""", sys.executable):
        raise ConfigError(
            f"systemd runs no program with a quote or backslash in its path, as {sys.executable} has",
            "Install Headrace in another folder, such as /opt/headrace.",
        )
    file = service.configuration.file
    # A colon turns off the expansion of variables. Doubling each $ would not do, since a program's path is taken as is.
    verbatim = ":" if "$" in f"{sys.executable}{file}" else ""
    return f"{_quoted(verbatim + sys.executable)} -P -m headrace_launcher run --config {_quoted(file)}"


def _quoted(*paths: Path | str) -> str:
    for path in paths:
        if not str(path).isprintable():
            raise ConfigError(f"A unit cannot hold the path {str(path)!r}", "Rename it, with printable characters.")
    escaped = (str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") for path in paths)
    return " ".join(f'"{text}"' for text in escaped)


def _uses_tmp(service: Service) -> bool:
    named = [sys.executable, service.data_dir, *service.config_files(), *service.written_files()]
    settings = [source.entry.model_dump_json() for source in service.configuration.sources.values()]
    return any("/tmp/" in f"{text}/" for text in [*named, *settings, *service.variables.values()])
