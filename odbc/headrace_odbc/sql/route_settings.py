"""The settings of the queries that are read only on demand."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated

from pydantic import BeforeValidator, Field

from headrace.config.settings import Name, Names, Settings
from headrace.connector.columns import blank_as_none
from headrace.connector.path_templates import ParameterType, Template, refuse_overlaps
from headrace.connector.time_settings import Format, Zone
from headrace_odbc.sql.form_hints import SQL
from headrace_odbc.sql.mapping_settings import EventMapping, SeriesMapping, joined_lines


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
    from headrace_odbc.sql.query_parameters import parameterised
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
