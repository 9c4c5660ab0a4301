"""What kind of control each setting of a model needs. docs/development/connectors.md lists the hints that a field may give.

The form of each type of source and target.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from enum import Enum
from functools import cache
from importlib import invalidate_caches
from importlib.metadata import entry_points
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, SecretStr, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from headrace.config.settings import seconds
from headrace.connector.registry import GROUP, settings_model
from headrace.site_config.model import SourceEntry
from headrace.targets.settings import MODELS, target_model
from headrace_launcher.web.console.forms.config_file import Document, Section, value_of

Kind = Literal["text", "number", "duration", "switch", "choice", "json", "group", "list", "map"]

_DEEPEST = 8
_CAPITALS = {"url", "tls", "ssl", "sasl", "ca", "id", "api", "sql", "csv", "sse", "dsn", "http"}
_NEEDED_FIRST = re.compile(
    r"host|port|useTls|tls|url|baseUrl|device|transport|(sasl)?(user(name)?|password)|auth|type|token|apiKey|include"
    r"|(db)?timeZone|securityPolicy|serverFingerprint|hostKey|mode|unit",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Spec:
    key: str
    kind: Kind
    label: str = ""
    help: str = ""
    default: str = ""
    required: bool = False
    optional: bool = False
    """A group that is null until it is added."""
    first: bool = False
    secret: bool = False
    takes_names: bool = False
    """A list that may hold plain names, which are typed one to a line."""
    choices: Mapping[str, str] = field(default_factory=dict)
    """Labels by value."""
    literals: Mapping[str, object] = field(default_factory=dict)
    """What to write for each choice, which need not be text."""
    members: tuple["Spec", ...] = ()
    """Of a group, or those of a map that have a control of their own."""
    item: "Spec | None" = None
    hints: Mapping[str, Any] = field(default_factory=dict)

    @property
    def each(self) -> str:
        """What one member is called."""
        return str(self.hints.get("each") or ("entry" if self.kind == "map" else self.label.lower().removesuffix("s")))


@cache
def specs_of(model: type[BaseModel], depth: int = 0) -> tuple[Spec, ...]:
    return tuple(_of_field(info.alias or name, info, depth) for name, info in model.model_fields.items())


def _of_field(key: str, info: FieldInfo, depth: int) -> Spec:
    hints: Mapping[str, Any] = info.json_schema_extra if isinstance(info.json_schema_extra, dict) else {}
    annotation = Annotated[info.annotation, *info.metadata] if info.metadata else info.annotation
    spec = _of_type(key, annotation, depth)
    default = None if info.is_required() else info.get_default(call_default_factory=True, validated_data={})
    is_usual = bool(_NEEDED_FIRST.fullmatch(key)) and not (info.description or "").startswith("Overrides")
    return replace(
        spec,
        label=hints.get("title") or info.title or _label(key),
        help=_plain(hints.get("description", info.description or "")),
        default=as_text(default) if isinstance(default, str | int | float | Decimal | Enum) else "",
        required=info.is_required(),
        optional=spec.kind == "group" and default is None and not info.is_required(),
        first=hints.get("first", info.is_required() or is_usual),
        secret=spec.secret or (spec.kind == "text" and not info.repr),
        members=spec.members or tuple(_known(*member) for member in hints.get("members", {}).items()),
        hints=hints,
    )


def _known(key: str, hints: Mapping[str, Any]) -> Spec:
    kind: Kind = "choice" if "choices" in hints else "text"
    label, text = hints.get("title", key), hints.get("description", "")
    return Spec(key, kind, label, text, first=True, choices=hints.get("choices", {}), hints=hints)


def _of_type(key: str, annotation: Any, depth: int) -> Spec:
    kinds, marks = _unwrapped(annotation)
    if len(kinds) > 1 or depth > _DEEPEST:
        is_nested = any(get_origin(kind) or _is_a(kind, BaseModel | list | dict) for kind in kinds)
        return Spec(key, "json" if is_nested else "text")
    kind, arguments = kinds[0], get_args(kinds[0])
    if _is_a(kind, BaseModel):
        return Spec(key, "group", members=specs_of(kind, depth + 1))
    if _is_a(get_origin(kind), Mapping):
        return Spec(key, "map", item=_of_type("", arguments[1], depth + 1))
    if get_origin(kind) in (list, set, frozenset) or (get_origin(kind) is tuple and arguments[1:] == (...,)):
        item = _of_type("", arguments[0], depth + 1)
        if item.kind == "group":
            return Spec(key, "list", item=item, takes_names=_takes_names(annotation))
        if item.kind in ("list", "map", "json"):
            return Spec(key, "text" if _accepts(annotation, "") else "json")
        return Spec(key, "list", takes_names=True, secret=item.secret)
    return _scalar(key, kind, marks)


def _scalar(key: str, kind: Any, marks: list[Any]) -> Spec:
    readers = [mark.func for mark in marks if isinstance(mark, BeforeValidator)]
    if get_origin(kind) is Literal or _is_a(kind, Enum):
        literals = {as_text(choice): getattr(choice, "value", choice) for choice in get_args(kind) or kind}
        return Spec(key, "choice", choices={text: text for text in literals}, literals=literals)
    if kind is bool:
        return Spec(key, "switch", choices={"true": "On", "false": "Off"}, literals={"true": True, "false": False})
    if kind in (int, float, Decimal):
        return Spec(key, "duration" if seconds in readers else "number")
    is_nested = get_origin(kind) or kind in (list, dict)
    return Spec(key, "json" if is_nested else "text", secret=kind is SecretStr)


def _unwrapped(annotation: Any) -> tuple[list[Any], list[Any]]:
    """The types that it allows besides None, and its validators and limits."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        kinds, marks = _unwrapped(arguments[0])
        return kinds, [*marks, *arguments[1:]]
    if origin in (Union, UnionType):
        parts = [_unwrapped(argument) for argument in arguments if argument is not NoneType]
        return [kind for kinds, _ in parts for kind in kinds], [mark for _, marks in parts for mark in marks]
    return [annotation], []


def _is_a(kind: Any, base: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)


def _takes_names(annotation: Any) -> bool:
    return _accepts(annotation, ["name"])


def _accepts(annotation: Any, value: object) -> bool:
    try:
        TypeAdapter(annotation).validate_python(value, context={"folder": Path()})
    except ValidationError:
        return False
    return True


def as_text(value: object) -> str:
    value = value.value if isinstance(value, Enum) else value
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)


def _label(key: str) -> str:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^A-Z_]+", key)]
    text = " ".join(word.upper() if word in _CAPITALS else word for word in words)
    return text[:1].upper() + text[1:]


def _plain(description: str) -> str:
    """Without the Markdown that the reference pages use, and with the address called as its field is."""
    description = description.replace("`communicationAddress`", "the source's communication address")
    return " ".join(re.sub(r"\[([^\]]+)\]\([^)]+\)", r"\1", description).replace("`", "").split())


ALIAS = "alias"
"""A form's document holds the entry's key under this name."""


class Title(NamedTuple):
    name: str
    summary: str = ""


_TITLES: dict[Section, dict[str, Title]] = {
    "sources": {
        "sql": Title("SQL database", "PostgreSQL, SQL Server, MariaDB, MySQL, Oracle, SQLite or any ODBC source."),
        "opcua": Title("OPC UA", "Live values and history from a server."),
        "http": Title("HTTP API", "JSON or CSV replies, polled or streamed."),
        "files": Title("Files", "CSV files and workbooks, in a folder or on SFTP or FTPS."),
        "mqtt": Title("MQTT", "Sparkplug B, Telegraf or JSON messages from a broker."),
        "modbus": Title("Modbus", "Registers and bits, over TCP or a serial line."),
        "timebase": Title("Timebase Historian", "The tags of its datasets."),
        "i3x": Title("i3X", "The objects of an i3X server."),
        "aveva": Title("AVEVA Historian", "Its tags and their history."),
        "pi": Title("PI System", "Its points and their history."),
        "canary": Title("Canary Historian", "Its tags and their history."),
        "infohub": Title("InfoHub", "Its tags, measures and events."),
        "reference": Title("Reference", "Made-up values, to try the way to a target."),
    },
    "targets": {
        "kafka": Title("Kafka", "A topic, as protobuf or JSON."),
        "timebase": Title("Timebase Historian", "A dataset, with a tag for each path."),
        "file": Title("File", "JSON Lines on this machine."),
    },
}
_NAME_HELP = {
    "sources": "Begins every path, so keep it short and stable, such as plant.",
    "targets": "What sources and the spool call it, such as cloud.",
}


def title_of(section: Section, kind: str) -> Title:
    return _TITLES[section].get(kind, Title(kind or "No type"))


def types_of(section: Section) -> dict[str, Title]:
    invalidate_caches()
    installed = entry_points(group=GROUP).names if section == "sources" else set(MODELS)
    return {kind: title_of(section, kind) for kind in [*_TITLES[section], *sorted(installed)] if kind in installed}


def type_in(entry: Document) -> str:
    return str(value_of(entry, "type", "")).strip().casefold()


def form_of(section: Section, kind: str) -> Spec:
    label = "Alias" if section == "sources" else "Name"
    alias = Spec(ALIAS, "text", label, _NAME_HELP[section], required=True, first=True)
    members = _of_source(kind) if section == "sources" else _of_target(kind)
    return Spec("", "group", members=(alias, *(member for member in members if member.key != "type")))


def _of_target(kind: str) -> list[Spec]:
    if kind == "fleet":  # Kafka, where enrolment gives whatever is left out
        return [replace(spec, required=False, first=False) for spec in specs_of(target_model("kafka"))]
    return list(specs_of(target_model(kind)))


def _of_source(kind: str) -> list[Spec]:
    own = {spec.key: spec for spec in specs_of(SourceEntry)}
    settings = specs_of(settings_model(kind))
    own["config"] = Spec("config", "group", "Settings", members=settings)
    own["name"] = replace(own["name"], label="Display name")
    own["targets"] = replace(
        own["targets"], help="Those that get its data. By default all.", hints={"suggest": "targets"}
    )
    for hints in (spec.hints["address"] for spec in settings if "address" in spec.hints):
        address = own["communicationAddress"]
        own[address.key] = replace(address, label=hints["title"], help=hints["description"], hints={"moved": True})
    return list(own.values())


def blank(section: Section, kind: str) -> Document:
    if section == "targets":
        return {"type": kind}
    settings = specs_of(settings_model(kind))
    initial = {spec.key: spec.hints["initial"] for spec in settings if "initial" in spec.hints}
    return {"type": kind} | ({"config": initial} if initial else {})
