"""The control that each setting of a model needs.

docs/development/connectors.md lists the hints that a field may give.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from enum import Enum
from functools import cache, cached_property
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, SecretStr, TypeAdapter
from pydantic.fields import FieldInfo

from headrace.config.settings import seconds

Kind = Literal["text", "number", "duration", "switch", "choice", "json", "group", "list", "map"]

_DEEPEST = 8
_LENIENT = ConfigDict(coerce_numbers_to_str=True)
_CAPITALS = {"url", "tls", "ssl", "sasl", "ca", "id", "api", "sql", "csv", "sse", "dsn", "http", "aws"}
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
    annotation: Any = str

    def accepts(self, value: object) -> bool:
        """Whether the model takes this as the setting's value, or as one of its list's."""
        return _accepts(self._adapter, [value] if self.kind == "list" else value)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.annotation, config=_LENIENT) if self.kind == "text" else TypeAdapter(self.annotation)

    @property
    def each(self) -> str:
        """What one member is called."""
        return str(self.hints.get("each") or ("entry" if self.kind == "map" else self.label.lower().removesuffix("s")))


@cache
def specs_of(model: type[BaseModel], depth: int = 0) -> tuple[Spec, ...]:
    fields = {info.alias or name: info for name, info in model.model_fields.items()}
    hidden = getattr(model, "without_effect", ())
    return tuple(_of_field(key, info, depth) for key, info in fields.items() if key not in hidden)


def _of_field(key: str, info: FieldInfo, depth: int) -> Spec:
    hints: Mapping[str, Any] = info.json_schema_extra if isinstance(info.json_schema_extra, dict) else {}
    annotation = Annotated[info.annotation, *info.metadata] if info.metadata else info.annotation
    spec = _of_type(key, annotation, depth)
    default = None if info.is_required() else info.get_default(call_default_factory=True, validated_data={})
    if spec.item and "overrides" in hints:  # left out, each is the source's, so its own default must be written
        members = tuple(replace(member, default="") for member in spec.item.members)
        spec = replace(spec, item=replace(spec.item, members=members))
    return replace(
        spec,
        label=hints.get("title") or info.title or _label(key),
        help=_plain(hints.get("description", info.description or "")),
        default=as_text(default) if isinstance(default, str | int | float | Decimal | Enum) else "",
        required=info.is_required(),
        optional=spec.kind == "group" and default is None and not info.is_required(),
        first=hints.get("first", info.is_required() or bool(_NEEDED_FIRST.fullmatch(key))),
        secret=spec.secret or (spec.kind == "text" and not info.repr),
        members=spec.members or tuple(_known(*member) for member in hints.get("members", {}).items()),
        hints=hints,
        annotation=annotation,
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
        return Spec(key, "map", item=replace(_of_type("", arguments[1], depth + 1), annotation=arguments[1]))
    if get_origin(kind) in (list, set, frozenset) or (get_origin(kind) is tuple and arguments[1:] == (...,)):
        item = _of_type("", arguments[0], depth + 1)
        if item.kind == "group":
            return Spec(key, "list", item=item, takes_names=_accepts(TypeAdapter(annotation), ["name"]))
        if item.kind in ("list", "map", "json"):
            return Spec(key, "text" if _accepts(TypeAdapter(annotation), "") else "json")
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


def _accepts(adapter: TypeAdapter[Any], value: object) -> bool:
    try:
        adapter.validate_python(value, context={"folder": Path()})
    except ValueError:  # also from half a surrogate pair
        return False
    return True


def as_text(value: object) -> str:
    value = value.value if isinstance(value, Enum) else value
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)


def _label(key: str) -> str:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^A-Z_]+", key)]
    text = " ".join(word.upper() if word in _CAPITALS else word for word in words)
    return (text[:1].upper() + text[1:]).replace("Oauth", "OAuth")


def _plain(description: str) -> str:
    """Without the Markdown that the reference pages use."""
    return " ".join(re.sub(r"\[([^\]]+)\]\([^)]+\)", r"\1", description).replace("`", "").split())
