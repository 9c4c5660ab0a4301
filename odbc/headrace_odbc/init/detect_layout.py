"""Recognises the tables of Ignition's historian and of FactoryTalk View's data log.

Tells wide, narrow and event tables apart, and says how to map each.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from headrace_odbc.client.schema import NUMERIC, Column, Kind, Relation
from headrace_odbc.init.detect_time import Clock
from headrace_odbc.init.samples import Sample, has_word, spelling, words

_TAG = "(tag|signal|point|datapoint|sensor|channel|variable|param|parameter|metric|item)(name|path|id|index)?|name"
_DEVICE = "(turbine|wtg|device|unit|machine|station|asset|equipment|source|meter|inverter|line|pump)(name|id|no|nr)?"
_VALUE = "(float|int|string|text|num|bool)?(value|val)|reading"
_MESSAGE = "message|msg|description|descr?|text|comment|remark|reason"
_EVENTS = "(alarm|event|fault|alert|error|trip|message)s?(log)?|journal"
_COUNTER = "(row|record|rec|log)?(id|no|seq|sequence)|ms|millis.*"
_STATISTIC = re.compile(r"(.+?)([_. ]?)(avg|mean)", re.IGNORECASE)
_META = {"min": "min", "max": "max", "std": "std|stddev|stdev|sd"}
_NARROW_COLUMNS = 8


class Shape(NamedTuple):
    label: str
    settings: dict[str, Any]
    is_event: bool = False
    unused: Sequence[str] = ()
    """Columns that are not sent."""
    companion: Relation | None = None
    """The table that names the ids."""


def shape_of(
    relation: Relation, clock: Clock, other_times: Sequence[Column], sample: Sample, everything: Sequence[Relation]
) -> Shape | None:
    neighbours = [other for other in everything if other.entry.schema == relation.entry.schema]
    key = relation.integer_key if clock.columns else None  # without a time, it names the row
    rest = [column for column in relation.columns if column not in (*clock.columns, key)]
    if not rest:
        return None
    plain = [column for column in rest if column not in other_times]
    if narrow := _narrow(plain, sample, neighbours):
        return narrow
    messages = [column for column in plain if has_word(column.name, _MESSAGE) and not _is_numeric(column, sample)]
    measured = [column for column in plain if _is_measured(column, sample)]
    if (has_word(relation.entry.name, _EVENTS) and len(measured) <= 3) or (messages and not measured):
        origins = [column for column in plain if _names_series(column, sample) and column not in messages][:1]
        settings: dict[str, Any] = {
            "dataPointColumns": _names(origins),
            "dataPointSuffix": ".event" if origins else "",
            "descriptionColumns": _names(messages),
            "valueColumn": _names([column for column in rest if column not in (*origins, *messages)]),
        }
        return Shape("events", {name: value for name, value in settings.items() if value}, is_event=True)
    series = _series_columns(relation, clock, plain, sample)
    values = [column for column in plain if column not in series]
    if not values:
        return Shape("events", {"valueColumn": _names(rest)}, is_event=True)
    unused = _names([column for column in (key, *other_times) if column and column not in clock.columns])
    statistics = _statistics(_names(values))
    columns = [*statistics, "*", *(f"!{name}" for name in unused)]
    settings = {"dataPointColumns": _names(series), "columns": "*" if columns == ["*"] else columns}
    label = "averages with their statistics" if statistics else "a series for each column"
    label += f" and {' and '.join(_names(series))}" if series else ""
    return Shape(label, {name: value for name, value in settings.items() if value}, unused=unused)


def _names(columns: Sequence[Column]) -> list[str]:
    return [column.name for column in columns]


def _is_numeric(column: Column, sample: Sample) -> bool:
    if column.kind in (Kind.ANY, Kind.NUMBER_OR_TEXT):
        return not any(isinstance(value, str) for value in sample.get(column.name, ()))
    return column.kind in NUMERIC or _is_measured(column, sample)


def _is_measured(column: Column, sample: Sample) -> bool:
    fractional = re.search("float|real|doub|dec|numeric", column.type, re.IGNORECASE)
    return bool(fractional) or any(isinstance(value, float) for value in sample.get(column.name, ()))


def _is_called(column: Column, pattern: str) -> bool:
    return bool(re.fullmatch(f"(?:{pattern})(?:name|id|no|nr|number)?", "".join(words(column.name))))


def _names_series(column: Column, sample: Sample) -> bool:
    # A unit is as often kW as it is a machine. Machines are numbered.
    if words(column.name) == ["unit"] and not all(re.search(r"\d$", str(v)) for v in sample.get(column.name, ()) if v):
        return False
    return _is_called(column, f"{_TAG}|{_DEVICE}") and not _is_measured(column, sample)


def _narrow(columns: Sequence[Column], sample: Sample, everything: Sequence[Relation]) -> Shape | None:
    values = [column for column in columns if _is_called(column, f"(?:tag|value|val)?(?:{_VALUE})|val(?:ue)?.*")]
    tags = [column for column in columns if _is_called(column, _TAG) and not _is_measured(column, sample)][:1]
    others = [column for column in columns if column not in (*values, *tags)]
    if len(columns) > _NARROW_COLUMNS or not values or not tags or any(_is_measured(c, sample) for c in others):
        return None
    filled = zip(*(sample.get(column.name, ()) for column in values), strict=False)
    if any(sum(cell is not None for cell in row) > 1 for row in filled):  # all but the first would be lost
        return None
    if any(has_word(column.name, _MESSAGE) for column in others):
        return None
    devices = [column for column in others if _names_series(column, sample)][:1]
    settings: dict[str, Any] = {"dataPointColumns": _names([*devices, *tags])}
    companion = None
    if _is_numeric(tags[0], sample) and (found := _tag_table(tags[0], everything)):
        companion, name = found
        table, key = spelling(companion.entry), companion.primary_key[0].name
        settings["lookup"] = {"column": tags[0].name, "table": table, "key": key, "name": name.name}
    settings["firstValueOf"] = _names(values)
    quality = [column for column in others if _is_called(column, "quality") and _holds_opc_codes(column, sample)][:1]
    if quality:
        settings["qualityColumn"] = quality[0].name
    unused = _names([column for column in others if column not in (*devices, *quality)])
    return Shape(f"a series for each {tags[0].name}", settings, unused=unused, companion=companion)


def _holds_opc_codes(column: Column, sample: Sample) -> bool:
    """Elsewhere 0 or 1 may mean good."""
    return any(str(value).strip().casefold() in ("192", "good") for value in sample.get(column.name, ()))


def _tag_table(column: Column, everything: Sequence[Relation]) -> tuple[Relation, Column] | None:
    stem = re.sub("(id|index|no|nr|number)$", "", "".join(words(column.name)))
    for relation in everything:
        if len(relation.primary_key) == 1 and re.fullmatch(
            f"{stem}(s|names?|list)?", "".join(words(relation.entry.name))
        ):
            for name in relation.columns:
                if name.kind is Kind.TEXT and _is_called(name, f"({stem})?(name|path)"):
                    return relation, name
    return None


def _series_columns(relation: Relation, clock: Clock, columns: Sequence[Column], sample: Sample) -> list[Column]:
    """The columns that tell apart the rows of one instant."""
    if not clock.columns and relation.primary_key:
        return list(relation.primary_key)
    if set(clock.columns) < set(relation.primary_key):
        keys = [column for column in relation.primary_key if column in columns and not _is_called(column, _COUNTER)]
        if keys:
            return keys
    if named := [column for column in columns if _names_series(column, sample)]:
        return named[:2]
    local_times = list(zip(*(sample.get(column.name, ()) for column in clock.columns), strict=False))
    if len(set(local_times)) <= 0.6 * len(local_times):
        for column in columns:
            pairs = set(zip(local_times, sample.get(column.name, ()), strict=False))
            if not _is_numeric(column, sample) and len(pairs) >= 0.95 * len(local_times) > 0:
                return [column]
    return []


def _statistics(names: Sequence[str]) -> list[dict[str, Any]]:
    """An entry of `columns` for each ending of averages, such as _Avg, beside which there are other statistics."""
    endings: dict[tuple[str, str], dict[str, str]] = {}
    for average in filter(None, map(_STATISTIC.fullmatch, names)):
        base, mark = average[1], average[2]
        beside = [name[len(base + mark) :] for name in names if name.startswith(base + mark)]
        meta = endings.setdefault((mark, average[3].casefold()), {"": f"*{mark}{average[3]}"})
        for key, pattern in _META.items():
            if ending := next((each for each in beside if re.fullmatch(pattern, each, re.IGNORECASE)), None):
                meta.setdefault(key, f"{{base}}{mark}{ending}")
    return [{"dataPoint": meta.pop(""), "meta": meta} for meta in endings.values() if len(meta) > 1]


_PARTITION = re.compile(r"(sqlt_data_(\d+)_)\d.*|sqlth_(\d+)_data", re.IGNORECASE)
_IGNITION_VALUES = ("floatvalue", "intvalue", "stringvalue", "datevalue")


class Product(NamedTuple):
    relations: list[Relation]
    patterns: list[str]
    """These also find the tables to come."""
    name: str
    timestamp_column: str
    timestamp_format: str
    shape: Shape


def is_ignitions_own(relation: Relation) -> bool:
    return relation.entry.name.casefold().startswith("sqlth_")


def recognise(chosen: Sequence[Relation], everything: Sequence[Relation]) -> list[Product]:
    return [*_ignition(chosen, everything), *_factorytalk(chosen, everything)]


def _columns(relation: Relation) -> dict[str, str]:
    return {column.name.casefold(): column.name for column in relation.columns}


def _ignition(chosen: Sequence[Relation], everything: Sequence[Relation]) -> Iterator[Product]:
    tag_tables = {each.entry.schema: each for each in everything if each.entry.name.casefold() == "sqlth_te"}
    # Each gateway writes tables of its own, and two of them may use one tag path.
    gateways: dict[tuple[str, str], dict[str, list[Relation]]] = {}
    for relation in chosen:
        entry = relation.entry
        found = _PARTITION.fullmatch(entry.name)
        if found and entry.schema in tag_tables and _columns(relation).keys() >= {"tagid", "t_stamp"}:
            pattern = spelling(entry._replace(name=f"{found[1]}*" if found[1] else entry.name))
            gateways.setdefault((entry.schema, found[2] or found[3]), {}).setdefault(pattern, []).append(relation)
    for number, ((schema, _), by_pattern) in enumerate(gateways.items(), 1):
        relations = [relation for own in by_pattern.values() for relation in own]
        columns, tags = _columns(relations[-1]), tag_tables[schema]
        settings: dict[str, object] = {
            "lookup": {"column": columns["tagid"], "table": spelling(tags.entry), "key": "id", "name": "tagpath"},
            "firstValueOf": [columns[name] for name in _IGNITION_VALUES if name in columns],
        }
        if "dataintegrity" in columns:
            settings |= {"qualityColumn": columns["dataintegrity"], "qualityMap": {"192": "good", "*": "bad"}}
        shape = Shape("Ignition's tag history", settings, companion=tags)
        name = "tags" if len(gateways) == 1 else f"tags_{number}"
        yield Product(relations, list(by_pattern), name, columns["t_stamp"], "UnixMilliseconds", shape)


def _factorytalk(chosen: Sequence[Relation], everything: Sequence[Relation]) -> Iterator[Product]:
    tag_tables = [
        each for each in everything if _columns(each).keys() >= {"tagindex", "tagname"} and "val" not in _columns(each)
    ]
    models: dict[tuple[Relation | None, tuple[str, ...]], list[Relation]] = {}
    for relation in chosen:
        columns = _columns(relation)
        if not columns.keys() >= {"dateandtime", "millitm", "val"}:
            continue
        own = re.sub("float|string", "tag", spelling(relation.entry).casefold())
        tags = [each for each in tag_tables if spelling(each.entry).casefold() == own]
        tags = tags or [each for each in tag_tables if each.entry.schema == relation.entry.schema]
        if "tagname" in columns or ("tagindex" in columns and len(tags) == 1):
            models.setdefault((None if "tagname" in columns else tags[0], tuple(columns)), []).append(relation)
    for (table, _), relations in models.items():
        columns = _columns(relations[0])
        settings: dict[str, object] = {"millisecondsColumn": columns["millitm"]}
        if table:
            key, name = _columns(table)["tagindex"], _columns(table)["tagname"]
            settings["lookup"] = {
                "column": columns["tagindex"],
                "table": spelling(table.entry),
                "key": key,
                "name": name,
            }
        else:
            settings["dataPointColumns"] = [columns["tagname"]]
        settings["firstValueOf"] = [columns["val"]]
        if "status" in columns:
            settings |= {
                "qualityColumn": columns["status"],
                "qualityMap": {"": "good", "null": "good", "S": "uncertain", "*": "bad"},
            }
        shape = Shape("FactoryTalk's data log", settings, companion=table)
        yield Product(relations, [], "tags" if len(models) == 1 else "", columns["dateandtime"], "", shape)
