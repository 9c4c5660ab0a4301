"""`headrace console`: the address and password of the running agent's console."""

from pathlib import Path

from headrace.errors import Fault
from headrace_launcher.runtime.agent_lookup import find_agent
from headrace_launcher.runtime.console_password import Password
from headrace_launcher.terminal import output


def show_console(config: Path | None, reset: bool, as_json: bool) -> None:
    roster = find_agent(config)
    if not roster.web_port:
        raise Fault(
            f"`headrace run --once` is under way (process {roster.pid}), and serves no console",
            "Start the agent without --once.",
        )
    if not roster.data_dir:
        raise Fault(f"The running agent (process {roster.pid}) is older than the console", "Restart it.")
    address, kept = roster.web_address, Password(Path(roster.data_dir))
    password = kept.reset() if reset else kept.read() or kept.reset()
    if as_json:
        output.show_json({"ok": True, "url": address.url, "password": password, "sha256": address.fingerprint})
        return
    output.show(f"Address   {address.url}")
    output.show(f"Password  {password}")
    if address.fingerprint:
        output.show(f"If the browser warns of the certificate, check that its SHA-256 is {address.fingerprint}")
    if reset:
        output.show("The password is new, and every browser is signed out.")
