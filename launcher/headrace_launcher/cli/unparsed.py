"""`headrace unparsed`: prints the MQTT messages that a source has kept because it could not read them."""

import base64
import json
import sqlite3
import sys
from pathlib import Path
from urllib.parse import quote

from headrace.base.text import counted
from headrace.config.documents import key_in, read_document
from headrace.errors import ConfigError, Fault
from headrace.site_config.load import find_config, find_data_dir
from headrace.sources.mqtt.state import FORMAT, Unparsed, unparsed_in
from headrace.timestamps.units import iso
from headrace_launcher.runtime.config import choose


def export_unparsed(config: Path | None, typed: str) -> None:
    """Like `status`, it needs none of the configuration's passwords."""
    agent_file = find_config(config)
    document = read_document(agent_file)
    sources = document.get(key_in(document, "sources"), {})
    if not isinstance(sources, dict):
        raise ConfigError(f"{agent_file}: sources is not an object", "`headrace check` says more.")
    alias = choose("source", typed, sources)
    file = find_data_dir(agent_file) / "sources" / f"{quote(alias, safe='')}.state" / FORMAT.file
    try:
        if not file.exists():
            raise Fault(f'The source "{alias}" has kept no messages', "Only an mqtt source does, once it has run.")
        messages = unparsed_in(file)
    except (sqlite3.Error, OSError) as error:
        raise Fault(f"{file} cannot be read: {error}", "Run the command as the agent's user.") from None
    for message in messages:
        print(json.dumps(_exported(message)))
    print(f"Exported {counted(len(messages), 'message')}.", file=sys.stderr)


def _exported(message: Unparsed) -> dict[str, object]:
    try:
        payload = {"payload": message.payload.decode()}
    except UnicodeDecodeError:
        payload = {"payloadBase64": base64.b64encode(message.payload).decode()}
    about = {"received": iso(message.received), "topic": message.topic, "cause": message.cause}
    return {**about, **payload, "truncated": not message.is_whole}
