"""The @parameters of an on-demand query. Their values are bound, and never become part of its text.

The settings of the queries that are read only on demand.

The settings of a `sql` source.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from headrace.config.settings import LocalPath, Name, Names, Settings
from headrace.connector.columns import blank_as_none
from headrace.connector.path_templates import ParameterType, Template, refuse_overlaps
from headrace.connector.settings import SourceSettings
from headrace.connector.time_settings import Format, Locale, Zone
from headrace_odbc.client.sql_text import Sql, sql
from headrace_odbc.sql.mapping_settings import DRIVER, SQL, EventMapping, SeriesMapping, joined_lines, paths
from headrace_odbc.sql.user_query import Group, Node, Word, clean, drop_order, grouped, key, levels, split_prelude

_NAME = re.compile(r"[^\W\d]\w*")
_END_OF_NAME = re.compile(r'[\w"`\[\])]$')


class Parameter(Word):
    """Its text is @ and the placeholder's name, so that no rule takes @Update for a keyword."""


class Parameterised(NamedTuple):
    prelude: list[Node]
    body: list[Node]
    order: list[Node]
    """A final ORDER BY that has no say in which rows there are."""


def parameterised(text: str, dialect: str, nests_with: bool, placeholders: Collection[str]) -> Parameterised:
    """Raises ValueError if the query is refused, or its parameters are not the placeholders."""
    nodes = grouped(text, dialect)
    by_folded = {name.casefold(): name for name in placeholders}
    for level in levels(nodes):
        level[:] = _marked(level, by_folded)
    clean(nodes)
    used = {node.text[1:] for level in levels(nodes) for node in level if isinstance(node, Parameter)}
    if unused := [name for name in placeholders if name not in used]:
        raise ValueError(f"the query does not use [{unused[0]}]. Write @{unused[0]} in it, outside any quotes.")
    order = drop_order(nodes)
    return Parameterised(*split_prelude(nodes, nests_with), order)


def filled(nodes: list[Node], value: Callable[[str], Sql]) -> Sql:
    """`value` gives what stands for each placeholder."""
    parts: list[Sql | str] = []
    for node in nodes:
        if isinstance(node, Group):
            parts += [node.gap, "(", filled(node.nodes, value), ")"]
        else:
            parts += [node.gap, value(node.text[1:]) if isinstance(node, Parameter) else node.text]
    return sql(*parts)


def _marked(nodes: list[Node], placeholders: dict[str, str]) -> list[Node]:
    marked: list[Node] = []
    for at, node in enumerate(nodes):
        sign = key(nodes, at - 1)
        if sign not in ("@", ":", "<@") or isinstance(node, Group) or node.gap or not _NAME.fullmatch(node.text):
            marked.append(node)
            continue
        gap, name = nodes[at - 1].gap, placeholders.get(node.text.casefold())
        touching = "" if gap else key(nodes, at - 2)
        follows_name = bool(_END_OF_NAME.search(touching))
        if touching == "@" or (sign == ":" and follows_name):  # @@ROWCOUNT, or an array's slice
            marked.append(node)
        elif name:
            marked[-1:] = [*([Word("<", gap)] if sign == "<@" else []), Parameter(f"@{name}")]
        elif sign == "<@" or follows_name:  # PostgreSQL's operator, or Oracle's table@link
            marked.append(node)
        else:
            raise ValueError(
                f"the query has the parameter {sign}{node.text}, which has no value. "
                f"Add [{node.text}] to the path, as a segment of its own."
            )
    return marked


class RouteSettings(Settings):
    sql: Annotated[Name, BeforeValidator(joined_lines)] = Field(json_schema_extra=SQL)
    """One SELECT, with @Name for each [Name] of the path."""
    parameters: dict[Name, ParameterType] = Field(default_factory=dict)
    """The type of each placeholder. The default is string."""
    description: str = ""
    timestamp_column: Annotated[Names, BeforeValidator(lambda given: [] if given is None else given)] = Field(
        ["timestamp"], max_length=2
    )
    """Dates the rows for history. The default is a column called Timestamp, if there is one."""
    timestamp_format: Annotated[Format | None, BeforeValidator(blank_as_none)] = None
    """How text or numbers spell the time. The default is ISO 8601."""
    time_zone: Annotated[Zone | None, BeforeValidator(blank_as_none)] = None
    """Overrides dbTimeZone."""

    def template(self, path: str) -> Template:
        if "{" in path or "}" in path:
            raise ValueError(f'"{path}" has curly braces. Put placeholders in square brackets: "Orders/[CustomerId]".')
        names = Template(path).placeholders
        spellings = {name.casefold(): name for name in names}
        given = {name.strip().lstrip("@:"): kind for name, kind in self.parameters.items()}
        types = {spellings.get(name.casefold(), name): kind for name, kind in given.items()}
        if len(spellings) < len(names) or len(types) < len(self.parameters):
            raise ValueError(f'"{path}" has two parameters that differ only in letter case. Rename or remove one.')
        return Template(path, types)


def validate_routes(routes: Mapping[str, RouteSettings], mappings: Sequence[SeriesMapping | EventMapping]) -> None:
    # sqlglot is large, so only a query loads it.
    from headrace_odbc.sql.settings import parameterised
    from headrace_odbc.sql.user_query import in_some_dialect

    templates = [route.template(path) for path, route in routes.items()]
    refuse_overlaps(templates)
    for template in templates:
        text = routes[template.path].sql
        try:
            in_some_dialect(partial(parameterised, text, nests_with=True, placeholders=template.placeholders))
        except ValueError as refusal:
            raise ValueError(f'in "{template.path}", {refusal}') from None
        for mapping in mappings:
            for name in [mapping.options.name] if mapping.options.name else mapping.named_tables:
                if _collides(template, name, mapping):
                    raise ValueError(
                        f'"{template.path}" overlaps the paths of the mapped table "{name}". '
                        'Rename it, or give the mapping another "name".'
                    )


def _collides(template: Template, name: str, mapping: SeriesMapping | EventMapping) -> bool:
    """With the table's folder, or with a path in it."""
    segments, depth = template.path.split("/"), name.count("/") + 1
    if not Template("/".join(segments[:depth])).fits(name):
        return False
    rest, points = segments[depth:], mapping.settings.points()
    if not rest:
        return True
    is_open = rest[-1].startswith("[")
    if mapping.settings.series_columns:  # a series may be any text, with slashes too
        return is_open or any(template.path.endswith(point.name) for point in points)
    return (is_open and len(rest) == 1) or any(template.fits(f"{name}/{point.name}") for point in points)


_ON_MAPPINGS_PAGE: dict[str, Any] = {"ownPage": True}
_MAPPINGS: dict[str, Any] = _ON_MAPPINGS_PAGE | {"first": True, "each": "mapping"}
_SERIES: dict[str, Any] = _MAPPINGS | {"initial": [{}]}
_KEYWORD = re.compile(r"[^;={}\0]+")


def odbc_keywords(given: object) -> object:
    if not isinstance(given, dict):
        return given
    seen = set()
    for keyword, value in given.items():
        if not _KEYWORD.fullmatch(keyword.strip()):
            raise ValueError(
                f'"{keyword}" is not an ODBC keyword. Give each keyword and its value as a setting of its own.'
            )
        if keyword.strip().casefold() in seen:
            raise ValueError(f'"{keyword}" is given twice. Remove one.')
        if isinstance(value, bool):
            raise ValueError(f'"{keyword}" must be text, as the driver spells it, such as "yes" or "1".')
        seen.add(keyword.strip().casefold())
    return {keyword.strip(): value for keyword, value in given.items()}


class LocalRecords(Settings):
    driver: str = "SQLite"
    """Any other is refused."""
    database: LocalPath
    """The SQLite file."""
    timeout: str = ""
    """Has no effect: no other program opens the file."""

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, given: Any) -> Any:
        # A server's keywords would be reported as unknown keys, which hides the real cause.
        for keyword, value in given.items() if isinstance(given, dict) else ():
            name = keyword.strip().casefold()
            if name == "dsn" or (name == "driver" and "sqlite" not in str(value).casefold()):
                raise ValueError(
                    f'local records are kept in a SQLite file, so the {keyword} "{value}" cannot hold them. '
                    'Give just {"Database": "./offsets.db"}, or remove localRecords to use the data folder.'
                )
        return super()._match_keys(given)  # type: ignore[operator]


class SqlSettings(SourceSettings):
    connector: ClassVar[str] = "headrace_odbc.sql.connector:SqlConnector"
    equipment: ClassVar[str] = "headrace_odbc.client.drivers:equipment"

    driver: Annotated[dict[str, str], BeforeValidator(odbc_keywords)] = Field(repr=False, json_schema_extra=DRIVER)
    """The ODBC connection's keywords: DRIVER or DSN, and whatever that driver takes."""
    db_time_zone: Annotated[Zone, BeforeValidator(lambda given: blank_as_none(given) or "UTC")] = Field(
        "UTC", title="Time zone"
    )
    """The zone of timestamps that carry no offset."""
    db_locale: Locale = "C"
    """The language of month names in timestamps."""
    timeseries: list[SeriesMapping] = Field(default_factory=list, title="Measurements", json_schema_extra=_SERIES)
    """Mappings of measurements, each with `tables` or a `query`, and `settings`."""
    events: list[EventMapping] = Field(default_factory=list, json_schema_extra=_MAPPINGS)
    """Mappings of alarms and other events, likewise."""
    on_demand: dict[str, RouteSettings] = Field(default_factory=dict, json_schema_extra=_ON_MAPPINGS_PAGE)
    """Queries that are never sent, and run only when someone asks for their path, such as "Orders/[CustomerId]"."""
    local_records: LocalRecords | None = None
    """Where to keep the record of what was read, if not in the data folder."""

    @property
    def mappings(self) -> list[SeriesMapping | EventMapping]:
        return [*self.timeseries, *self.events]

    def records_file(self) -> Path | None:
        return self.local_records.database if self.local_records else None

    def zone(self) -> str:
        return self.db_time_zone

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            keys = [key for key in given if key.strip().casefold() in ("ondemand", "lookups", "queries")]
            if len(keys) > 1:
                raise ValueError(f'"{keys[0]}" and "{keys[1]}" are one setting. Put both under "onDemand".')
            given = {"onDemand" if key in keys else key: value for key, value in given.items()}
        return super()._match_keys(given)  # type: ignore[operator]

    @field_validator("driver")
    @classmethod
    def _name_a_driver(cls, keywords: dict[str, str]) -> dict[str, str]:
        if not any(value.strip() for key, value in keywords.items() if key.casefold() in ("driver", "dsn", "filedsn")):
            raise ValueError('there is no DRIVER or DSN. Add one, such as "DRIVER": "${{ drivers }}/lib/psqlodbcw.so".')
        return keywords

    @model_validator(mode="after")
    def _refuse_shared_paths(self) -> Self:
        seen = set()
        for mapping in self.mappings:
            name, rows = mapping.options.name, mapping.settings
            for table in [name] if name and mapping.query else mapping.named_tables:
                for path in paths(name or table, rows.series_columns, rows.points()):
                    if (table, path) in seen:
                        raise ValueError(f'the path "{path}" is mapped twice. Remove one of the two, or rename it.')
                    seen.add((table, path))
        return self

    @field_validator("on_demand")
    @classmethod
    def _check_routes(cls, routes: dict[str, RouteSettings], info: ValidationInfo) -> dict[str, RouteSettings]:
        if routes:
            validate_routes(routes, [*info.data.get("timeseries", ()), *info.data.get("events", ())])
        return routes
