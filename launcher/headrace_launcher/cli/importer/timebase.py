"""The settings of Timebase's four SQL plugins as those of a `sql` source.

Timebase Connect's connector.config, and the Pulse identity in its settings.config.
"""

import re
from pathlib import Path
from typing import Any

from headrace.clients.timebase_settings import PulseSettings
from headrace.config.documents import Place, key_in, validate
from headrace.connector.registry import settings_model
from headrace.errors import ConfigError
from headrace_launcher.cli.importer.ado_net import DATABASES, driver_for
from headrace_launcher.cli.importer.plan import (
    Plan,
    Source,
    drop_unknown,
    find,
    is_yes,
    read,
    take,
    take_object,
    take_text,
)

_COMMENTS_AND_TEXT = re.compile(r"'[^']*+'?|--.*|/\*[\s\S]*?(?:\*/|\Z)")
_NAME_OF_A_TIME = re.compile(r"(?i:time|date|stamp|modified|created|changed|(^|_)(at|on|ts|utc)$)|[a-z](At|On|Ts|Utc)$")


def convert_sql(plugin: str, config: dict[str, Any], source: Source, plan: Plan) -> None:
    try:
        driver = driver_for(plugin, take_text(config, "ConnectionString"), source, plan.vault)
    except ValueError as mistake:
        driver, source.problem = {}, str(mistake)
    subscription = take_object(config, "Subscription")
    source.settings = {
        "driver": driver,
        "dbTimeZone": plan.zone or "UTC",
        "commandTimeout": take(config, "CommandTimeout", 30),
        "pollPeriod": take(subscription, "PollInterval", 5),
    }
    if not plan.zone:
        source.notes.append(
            "The time zone of its timestamps is unknown, and UTC is assumed. If they are local times, set dbTimeZone "
            "before the first run."
        )
    queries = take_object(config, "Queries")
    templates = [key for key in queries if "[" in key]
    for key in list(queries):
        has_templates = any(template.startswith(f"{key}/") for template in templates)
        _convert_query(key, take_object(queries, key), source, has_templates)
    source.dropped(queries, "Queries.")
    source.dropped(subscription, "Subscription.")
    source.dropped(config)


def _convert_query(key: str, query: dict[str, Any], source: Source, has_templates: bool) -> None:
    sql, subscription = take_text(query, "Sql"), take_object(query, "Subscription")
    watermark = take_text(subscription, "WatermarkColumn")
    stamp = _selected(sql, "timestamp") or (watermark if _NAME_OF_A_TIME.search(watermark) else None)
    may_stream = not is_yes(take(subscription, "NotSupported")) and "[" not in key
    is_followed = stamp or watermark or any(each.casefold() == "pollinterval" for each in subscription)
    path = f"{source.name}/{key}"
    if may_stream and is_followed and not has_templates:
        mapping = _mapping(key, sql, stamp, watermark, take(subscription, "PollInterval"))
        if _is_refused({"timeseries": [mapping]}, key, source):
            return
        source.settings.setdefault("timeseries", []).append(mapping)
        dated = f"dated by {stamp}" if stamp else "dated when read, until you set its timestampColumn"
        source.notes.append(f"The path {path} becomes {path}/<column>. Its rows are sent, {dated}.")
    else:
        parameters = take_object(query, "Parameters")
        route = {"sql": sql} | ({"parameters": parameters} if parameters else {})
        route |= {"timestampColumn": stamp} if stamp else {}
        if _is_refused({"onDemand": {key: route}}, key, source):
            return
        source.settings.setdefault("onDemand", {})[key] = route
        why = "other paths lie below it" if is_followed else "it shows no Timestamp and has no WatermarkColumn"
        source.notes.append(f"{path} is read on demand over i3X, and not sent{f': {why}' if may_stream else ''}.")
    source.dropped([*query, *(f"Subscription.{each}" for each in subscription)], f"Queries.{key}.")


def _mapping(key: str, sql: str, stamp: str | None, watermark: str, poll_period: object) -> dict[str, Any]:
    # A pattern passes over the watermark, which was a value like any other.
    is_value = watermark and watermark.casefold() != (stamp or "").casefold()
    settings: dict[str, Any] = {"timestampColumn": stamp, "columns": ["*", watermark] if is_value else "*"}
    if quality := _selected(sql, "quality"):
        settings["qualityColumn"] = quality
    options = {"pollPeriod": poll_period, "watermarkColumn": watermark}
    return {"name": key, "query": sql} | {name: own for name, own in options.items() if own} | {"settings": settings}


def _selected(sql: str, column: str) -> str | None:
    """The column, if the outermost select list gives it by name."""
    outermost, depth = [], 0
    for piece in re.split(r"([()])", _COMMENTS_AND_TEXT.sub(" ", sql)):
        depth += piece == "("
        outermost.append(" " if depth else piece)
        depth -= piece == ")"
    select_list = re.split(r"\bfrom\b", "".join(outermost), maxsplit=1, flags=re.IGNORECASE)[0]
    found = re.search(rf'[\s,.]["`\[]?({column})["`\]]?\s*+(?:,|\Z)', select_list, re.IGNORECASE)
    return found[1] if found else None


def _is_refused(settings: dict[str, Any], key: str, source: Source) -> bool:
    """One query that cannot be used must not disable the others."""
    try:
        validate(settings_model("sql"), {"driver": {"DSN": "any"}} | settings, Place(Path()))
    except ConfigError as error:
        source.notes.append(f'The query "{key}" is not carried over: {error.reason.partition(": ")[2]}')
        return True
    return False


_TYPES = dict.fromkeys(DATABASES, "sql") | {
    "timebase.historian": "timebase",
    "opcfoundation.opcua": "opcua",
    "cesmii.i3x": "i3x",
    "ietf.http": "http",
    "aveva.historian": "aveva",
    "aveva.pisystem": "pi",
    "canarylabs.historian": "canary",
    "infohub": "infohub",
    "reference": "reference",
}


def convert_timebase(file: Path, document: dict[str, Any], plan: Plan) -> None:
    if (version := str(take(document, "version", 1)).strip()) not in ("1", "1.0"):
        raise ConfigError(f"{file} has version {version}, and only version 1 is known", "Convert it by hand.")
    records = take(document, "connectors", {})
    if not isinstance(records, dict):
        raise ConfigError(
            f"{file} does not hold its connectors by id, so it is from before version 1",
            "Add its sources to a current Timebase Connect, and import the file that it writes.",
        )
    _convert_pulse(file.parent, plan)
    for key in list(records):
        _convert_record(key, _without_nulls(take_object(records, key)), plan)
    plan.agent.dropped(key for key, value in document.items() if value)
    plan.agent.notes.append(
        "There is no target yet, so values are only kept as current ones. Add one before the first run if they are to "
        "be sent. Atlas cannot be a target: it reads Headrace over i3X, or through a Historian or PostgreSQL."
    )


def _without_nulls(value: Any) -> Any:
    """.NET writes null for what is not set."""
    if isinstance(value, dict):
        return {key: _without_nulls(member) for key, member in value.items() if member is not None}
    return [_without_nulls(member) for member in value] if isinstance(value, list) else value


def _convert_record(key: str, record: dict[str, Any], plan: Plan) -> None:
    typed, name = take_text(record, "type"), take_text(record, "name")
    alias = take_text(record, "alias") or name or key
    plugin = typed.casefold().removeprefix("timebase.connect.")
    # Timebase Connect names two of the types without their company.
    source_type = _TYPES.get(plugin) or _TYPES.get(plugin.rpartition(".")[2])
    if not source_type:
        plan.agent.notes.append(f'The source "{alias}" is not carried over: nothing here matches its type "{typed}".')
        return
    source = plan.add_source(alias, source_type)
    source.entry = {"name": "" if name == source.name else name, "description": take_text(record, "description")}
    switch = take(record, "enabled")
    source.enabled = is_yes(switch)
    if switch is None:
        source.notes.append('It has no "enabled", which Timebase takes as false.')
    config = take_object(record, "config")
    if source_type == "sql":
        convert_sql(plugin, config, source, plan)
    else:
        source.settings = config
        _keep_meaning(source, plan)
    source.dropped(record)


def _keep_meaning(source: Source, plan: Plan) -> None:
    """Where the same settings would mean something else here."""
    config = source.settings
    if source.type == "opcua":
        accepts = config.get(key_in(config, "AutoAcceptUntrusted"))
        if accepts is None:
            source.notes.append(
                "AutoAcceptUntrusted is not set, which means true in Timebase and false here. `headrace check` shows "
                "how to trust the server's certificate."
            )
        elif is_yes(accepts):
            source.notes.append("AutoAcceptUntrusted is on, as it was, so the server's certificate is not verified.")
    if source.type == "timebase" and (auth := take_object(config, "Auth")):
        switch = take(auth, "Enabled")  # from before there was a Mode
        if switch is not None and key_in(auth, "Mode") not in auth:
            pulse = plan.agent.settings.get("pulse", {})
            own = pulse.get(key_in(pulse, "Auth"), {})
            client = auth.get(key_in(auth, "ClientId"))
            is_own = not client or client == own.get(key_in(own, "ClientId"))
            auth["Mode"] = "Off" if not is_yes(switch) else "Host" if is_own else "Custom"
            source.notes.append(f"Auth.Enabled becomes Auth.Mode {auth['Mode']}.")
        config["Auth"] = auth
    if source.type in ("timebase", "aveva", "pi", "canary", "infohub"):
        source.notes.append("Values are sent under the per-point paths. A catalog path (alias/topic) carries none.")


def _convert_pulse(folder: Path, plan: Plan) -> None:
    file = find([folder], "settings.config") or find([folder.parent], "Settings/settings.config")
    if file is None:
        return
    try:
        document = _without_nulls(read(file))
    except ConfigError as error:
        plan.agent.notes.append(f"Pulse is not carried over: {error}")
        return
    pulse = take_object(document, "Pulse")
    auth = take_object(pulse, "Auth")
    if auth and is_yes(auth.get(key_in(auth, "Enabled"), True)):
        pulse["Auth"] = auth
        plan.agent.dropped(drop_unknown(PulseSettings, pulse), "Pulse.")
        plan.agent.settings["pulse"] = pulse
        plan.agent.notes.append(f"pulse is Connect's own client, from {file}. Headrace may be given one of its own.")
    elif pulse or auth:
        plan.agent.notes.append("Pulse is not carried over, as its sign-in is off.")
    plan.agent.dropped(document, f"{file.name}: ")
