"""Gives rows their series, from their own columns and a lookup's names."""

from collections.abc import Mapping

from headrace.connector.contract import Shape, as_name
from headrace.connector.rows import SERIES, Rows


def with_series(rows: Rows, shape: Shape, names: Mapping[str, str]) -> tuple[Rows, Rows]:
    """The rows with their series, and apart from them those whose id is not among `names`."""
    unnamed = rows.take(())
    if not shape.series_columns:
        return rows, unnamed
    if shape.lookup_column and (
        unknown := {raw for raw in set(rows[shape.lookup_column]) if as_name(raw) not in names}
    ):
        ids = rows[shape.lookup_column]
        unnamed = rows.take([index for index, raw in enumerate(ids) if raw in unknown])
        rows = rows.take([index for index, raw in enumerate(ids) if raw not in unknown])
    parts = []
    for column in shape.series_columns:
        texts = {value: as_name(value) for value in set(rows[column])}
        if column == shape.lookup_column:
            texts = {value: names[text] for value, text in texts.items()}
        parts.append(list(map(texts.__getitem__, rows[column])))
    series = parts[0] if len(parts) == 1 else list(map(".".join, zip(*parts, strict=True)))
    return rows.plus({SERIES: series}), unnamed
