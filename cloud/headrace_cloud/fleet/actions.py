"""What `enrol`, `fleet serve`, `fleet revoke` and `fleet forget` do and say.

The launcher's output, and the settings whose secrets it must hide.

`headrace fleet`.
"""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol

from headrace.base.secrets import secrets_in
from headrace.errors import ConfigError, Fault
from headrace.targets.settings import KafkaTarget
from headrace_cloud.fleet import enrolment
from headrace_cloud.fleet.broker_login import Logins, site_access
from headrace_cloud.fleet.enrolment import write_package
from headrace_cloud.fleet.schema import opened
from headrace_cloud.fleet.server import Fleet
from headrace_cloud.fleet.site_health import Progress, Site, iso, site_document, survey
from headrace_cloud.fleet.webhook import webhook_url
from headrace_cloud.settings import PostgresSettings, kafka_settings, postgres_settings


class Console(Protocol):
    def show(self, text: str = "", indent: int = 0, colour: str | None = None) -> None: ...

    def show_json(self, document: Any) -> None: ...

    def show_table(self, headings: Sequence[str], rows: Iterable[Sequence[str]], indent: int = 2) -> None: ...

    def one_line(self, text: str) -> str: ...

    def hide(self, secrets: Iterable[str]) -> None: ...

    def start_log(self, level: int) -> None: ...


def postgres_for(console: Console, flag: str) -> PostgresSettings:
    settings = postgres_settings(flag, os.environ)
    console.hide(settings.secrets)
    return settings


def kafka_for(console: Console, brokers: str, topic: str) -> KafkaTarget:
    settings = kafka_settings(brokers, topic, os.environ)
    passwords = [secret.get_secret_value() for secret in (settings.sasl_password, settings.tls_key_password) if secret]
    console.hide([*passwords, *secrets_in(settings.properties)])
    return settings


_NOT_STOPPED = {
    "shared": "It holds the login that all sites share, so it CAN STILL SEND. To stop it, change that password at the "
    "broker and in SITE_KAFKA_SASL_PASSWORD, and enrol the other sites again.",
    "none": "It was given no login, so it CAN STILL SEND. Stop its agent, or close the broker to it.",
}


def make_package(console: Console, typed: str, output: Path | None, hours: int, postgres: str) -> None:
    site = enrolment.site_name(typed)
    name = f"{enrolment.slug(site)}.tar.gz"
    file = output / name if output and os.path.isdir(output) else output or Path(name)  # noqa: PTH112 (never raises)
    with (
        opened(postgres_for(console, postgres)) as connection,
        enrolment.issuing(connection, site, timedelta(hours=hours)) as (ticket, expires, voids),
    ):
        write_package(file, ticket, expires)
    console.show(f'Wrote {file}. It enrols one box as "{site}" at {ticket.server}, until {expires:%F %H:%M} UTC.')
    if voids:
        console.show("The site's earlier, unused package is now void.")
    console.show("Send it privately, with the image from `make kit-docker`. Its README.txt has the steps.")


def fleet_settings(console: Console, silent_after: int, postgres: str, brokers: str, topic: str) -> Fleet:
    kafka, url = kafka_for(console, brokers, topic), webhook_url(os.environ)
    access = site_access(kafka, os.environ)
    console.hide([url, *secrets_in(dict(access.target))])
    console.start_log(logging.INFO)
    return Fleet(postgres_for(console, postgres), kafka, access, silent_after, url)


def revoke_site(console: Console, typed: str, postgres: str, brokers: str, topic: str) -> None:
    with opened(postgres_for(console, postgres)) as connection:
        site = enrolment.known_site(connection, typed)
        kinds, logins = enrolment.revoke(connection, site), None
        console.show(f'"{console.one_line(site)}" is revoked, and none of its packages enrols any more.')
        try:
            if "own" in kinds or site in enrolment.sites_with_stale_logins(connection):
                logins = Logins(kafka_for(console, brokers, topic))
                enrolment.withdraw_logins(connection, site, logins)
        except Fault as fault:
            remedy = f"{fault.remedy} Then revoke it again. A running fleet server keeps trying too."
            raise Fault(f"Its login at the broker is NOT yet deleted. {fault.reason}", remedy) from None
    if logins:
        console.show("Its login at the broker is deleted.")
    if logins and not logins.has_authorizer():
        console.show(
            "The broker has no authorizer, so a connection that is open CAN STILL SEND until it closes. "
            "The broker's connections.max.reauth.ms bounds that.",
            colour="yellow",
        )
    for kind in sorted(kinds & _NOT_STOPPED.keys()):
        console.show(_NOT_STOPPED[kind], colour="yellow")
    if not kinds:
        console.show("It never enrolled. An agent that was set up by hand CAN STILL SEND.", colour="yellow")


def forget_site(console: Console, typed: str, postgres: str) -> None:
    with opened(postgres_for(console, postgres)) as connection:
        site = enrolment.known_site(connection, typed)
        enrolment.forget(connection, site)
    console.show(f'"{console.one_line(site)}" is off the list, until a heartbeat comes from it.')


def list_fleet(console: Console, as_json: bool, postgres: str, brokers: str, topic: str) -> int:
    """Returns the exit status."""
    try:
        sites, doubt = _look(console, postgres, brokers, topic)
    except Fault as fault:
        if not as_json:
            raise
        console.show_json({"ok": False, "reason": fault.reason, "remedy": fault.remedy})
        return 2 if isinstance(fault, ConfigError) else 1
    is_well = not doubt and not any(site.state in ("silent", "unknown") or site.current_faults for site in sites)
    if as_json:
        console.show_json({"ok": is_well, "warning": doubt or None, "sites": list(map(site_document, sites))})
    else:
        _show(console, sites)
        if doubt:
            console.show(f"Warning: {doubt}", colour="yellow")
    return 0 if is_well else 1


def _look(console: Console, postgres: str, brokers: str, topic: str) -> tuple[list[Site], str]:
    """The sites, and why what is known of them may be out of date."""
    progress = Progress(kafka_for(console, brokers, topic))
    cause = Fault("Ingest is down or behind", "Start `headrace ingest`, or more of them.")
    with opened(postgres_for(console, postgres)) as connection:
        try:
            progress.measure(connection)
        except Fault as fault:
            cause = fault
        sites, moment = survey(connection)
    return sites, f"Silence cannot be told from delay. {cause}" if moment.ingest_is_behind else ""


def _show(console: Console, sites: Sequence[Site]) -> None:
    if not sites:
        console.show("No site is known. Make a package for one with `headrace enrol SITE`.")
    console.show_table(["Site", "State", "Last heard", "Version", "Agent"], _rows(sites), indent=0)
    for site in sites:
        faults = [*site.faults, *(fault for agent in site.agents for fault in agent.faults)]
        notes = [*site.notes, *(note for agent in site.agents for note in agent.notes)]
        if faults or notes:
            console.show()
            console.show(console.one_line(site.name))
        for fault in dict.fromkeys(faults):
            label = "Fault" if fault in site.current_faults else "When last heard"
            console.show(f"{label}: {console.one_line(fault)}.", 2, "red")
        for note in dict.fromkeys(notes):
            console.show(f"{console.one_line(note)}.", 2)
    if any(agent.faults for site in sites for agent in site.agents):
        console.show()
        console.show("A fault's cause and remedy stay at the site: `headrace status` shows them there.")


def _rows(sites: Sequence[Site]) -> Iterator[list[str]]:
    for site in sites:
        for details in [[iso(agent.heard), agent.version, agent.id] for agent in site.agents] or [["never", "", ""]]:
            yield [site.name, site.state, *details]
