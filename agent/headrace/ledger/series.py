"""Gives rows their series, from their own columns and a lookup's names."""

from collections.abc import Mapping
from typing import Any

from headrace.connector.contract import Shape, as_name
from headrace.connector.naming import DEVICE_END
from headrace.connector.rows import SERIES, Rows


def with_series(rows: Rows, shape: Shape, names: Mapping[str, str]) -> tuple[Rows, Rows]:
    """The rows with their series, and apart from them those whose id is not among `names`.

    The rows of a tag that the shape does not send are in neither.
    """
    if not shape.series_columns:
        return rows, rows.take(())
    rows, unnamed, tags = _with_tags(rows, shape, names)
    if not shape.naming:
        return rows.plus({SERIES: tags}), unnamed
    sent_as = {tag: shape.naming.series(tag) for tag in set(tags)}
    rows = rows.plus({SERIES: list(map(sent_as.__getitem__, tags))})
    if None in sent_as.values():
        rows = rows.take([index for index, series in enumerate(rows[SERIES]) if series is not None])
    return rows, unnamed


def tags_of(rows: Rows, shape: Shape, names: Mapping[str, str]) -> list[str]:
    """The rows' series as the source has them, whether or not they are sent."""
    return _with_tags(rows, shape, names)[2] if shape.series_columns else []


def _with_tags(rows: Rows, shape: Shape, names: Mapping[str, str]) -> tuple[Rows, Rows, list[str]]:
    unnamed = rows.take(())
    if shape.lookup_column and (
        unknown := {raw for raw in set(rows[shape.lookup_column]) if as_name(raw) not in names}
    ):
        ids = rows[shape.lookup_column]
        unnamed = rows.take([index for index, raw in enumerate(ids) if raw in unknown])
        rows = rows.take([index for index, raw in enumerate(ids) if raw not in unknown])
    parts = []
    for column in shape.series_columns:
        distinct = set(rows[column])
        if column != shape.lookup_column and _are_names(distinct):
            parts.append(list(rows[column]))
            continue
        texts = {value: as_name(value) for value in distinct}
        if column == shape.lookup_column:
            texts = {value: names[text] for value, text in texts.items()}
        parts.append(list(map(texts.__getitem__, rows[column])))
    if shape.naming and shape.naming.by_column and len(parts) > 1:
        parts = [_joined([parts[0], _joined(parts[1:], ".")], DEVICE_END)]
    return rows, unnamed, _joined(parts, ".")


def _are_names(values: set[Any]) -> bool:
    """Whether `as_name` would change none."""
    if set(map(type, values)) != {str}:
        return False
    joined = "\0".join(values) + "\0"
    return " " not in joined or " \0" not in joined  # one character is found much faster than two


def _joined(parts: list[list[str]], separator: str) -> list[str]:
    return parts[0] if len(parts) == 1 else list(map(separator.join, zip(*parts, strict=True)))


def series_of(rows: Rows, index: int) -> str:
    series: str = rows[SERIES][index] if SERIES in rows.columns else ""
    return series
