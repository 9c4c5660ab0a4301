"""Recognises the tables of Ignition's historian and of FactoryTalk View's data log."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headrace_odbc.client.schema import Relation
from headrace_odbc.init.detect_layout import MappingGuess
from headrace_odbc.sql.name_hints import spelling

_PARTITION = re.compile(r"(sqlt_data_(\d+)_)\d.*|sqlth_(\d+)_data", re.IGNORECASE)
_IGNITION_VALUES = ("floatvalue", "intvalue", "stringvalue", "datevalue")


class Product(NamedTuple):
    relations: list[Relation]
    patterns: list[str]
    """These also find the tables to come."""
    name: str
    timestamp_column: str
    timestamp_format: str
    guess: MappingGuess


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
        guess = MappingGuess("Ignition's tag history", settings, companion=tags)
        name = "tags" if len(gateways) == 1 else f"tags_{number}"
        yield Product(relations, list(by_pattern), name, columns["t_stamp"], "UnixMilliseconds", guess)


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
        guess = MappingGuess("FactoryTalk's data log", settings, companion=table)
        yield Product(relations, [], "tags" if len(models) == 1 else "", columns["dateandtime"], "", guess)
