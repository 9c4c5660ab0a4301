"""The questions that are the same for every kind of source, and the files that `headrace init` writes."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from headrace.config.documents import fill
from headrace.config.settings import Settings
from headrace.errors import ConfigError
from headrace.site_config.model import AgentSettings
from headrace.site_config.write import agent_file, refuse_existing, source_file, write_all
from headrace.targets.settings import KafkaTarget
from headrace.timestamps.locales import vocabulary
from headrace.timestamps.parse import TimestampFormat
from headrace.timestamps.zones import zone_name
from headrace_odbc.init.prompts import Dialogue, checked, one_of, taken_by
from headrace_odbc.init.request import FLAGS, Request
from headrace_odbc.sql.detect_format import ORDERS

_ALIAS, _TOPIC, _VALUES_FILE = "plant", "plant.values", "values.jsonl"
IF_IT_EXISTS = "Write elsewhere with --config, or replace it with --force."


def checked_flags(request: Request) -> Request:
    """Whatever is wrong without connecting is refused before the first question."""
    for flag, given, check in (
        ("--alias", request.alias, _alias),
        ("--brokers", request.brokers, _brokers),
        ("--topic", request.topic, _topic),
    ):
        checked(flag, given, check)
    if len(request.timestamp_columns) > 2:
        raise ConfigError(
            "--timestamp-column is given more than twice", "Name one column, or a date and a time column."
        )
    return request._replace(
        zone=checked("--zone", request.zone, zone_name),
        date_order=checked(
            "--date-order", request.date_order, one_of(ORDERS, dict(zip(("dmy", "mdy", "ymd"), ORDERS, strict=True)))
        ),
        timestamp_format=checked("--timestamp-format", request.timestamp_format, taken_by(TimestampFormat)),
        locale=checked("--locale", request.locale, taken_by(vocabulary)),
    )


def _validate(model: type[Settings], document: dict[str, Any]) -> None:
    try:
        model.model_validate(fill(document, FLAGS, os.environ))
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None


_alias = taken_by(lambda text: _validate(AgentSettings, {"siteName": "any", "targets": {text: {}}}))
_brokers = taken_by(lambda text: _validate(KafkaTarget, {"type": "kafka", "brokers": text, "topic": "any"}))
_topic = taken_by(lambda text: _validate(KafkaTarget, {"type": "kafka", "brokers": "any", "topic": text}))


def write_site(
    agent: Path, type: str, source: dict[str, Any], address: str, name: str, request: Request, dialogue: Dialogue
) -> None:
    """`name` is proposed for the site."""
    site = dialogue.ask("What is this site called? It is sent with every value.", "--site", request.site, name)
    alias = dialogue.ask("What is this source called? It starts every path.", "--alias", request.alias, _ALIAS, _alias)
    target = _target(request, dialogue)
    file = source_file(agent, alias)
    entry = {"type": type, **({"communicationAddress": address} if address else {}), "config": file.name}
    if not request.force:
        refuse_existing([agent, file], IF_IT_EXISTS)
    write_all({file: source, agent: {"siteName": site or alias, "targets": {"out": target}, "sources": {alias: entry}}})
    show = dialogue.console.show
    show(f"Wrote {agent} and {file.name}.", colour="green")
    if target["type"] == "file":
        kafka = json.dumps({"type": "kafka", "brokers": "HOST:9092", "topic": _TOPIC})
        show(f'Values go to {_VALUES_FILE}. For Kafka, change the target "out" in {agent.name} to\n{kafka}')


def _target(request: Request, dialogue: Dialogue) -> dict[str, str]:
    question = "Which Kafka brokers (host:port)?"
    if request.topic:
        brokers = dialogue.ask(question, "--brokers", request.brokers, check=_brokers)
    else:
        brokers = dialogue.ask(
            f"{question} Leave it empty to write to a file.", "--brokers", request.brokers, "", _brokers
        )
    if not brokers:
        return {"type": "file", "path": _VALUES_FILE}
    return {
        "type": "kafka",
        "brokers": brokers,
        "topic": dialogue.ask("Which topic?", "--topic", request.topic, _TOPIC, _topic),
    }


def show_next(agent: Path, dialogue: Dialogue) -> None:
    show = dialogue.console.show
    quoted = subprocess.list2cmdline([str(agent)]) if sys.platform == "win32" else shlex.quote(str(agent))
    config = "" if agent == agent_file(None) else f" --config {quoted}"
    show()
    show("Next:", bold=True)
    show(f"headrace check{config}       previews rows with their UTC times", 2)
    show(f"headrace run --once{config}  sends what is there", 2)
    show(f"headrace run{config}         keeps sending", 2)
