"""A batch is copied straight from its columns. test_store.py shows that what lands is what was sent."""

import pytest
from confluent_kafka import Message

from headrace_cloud.ingest import load
from tests.support.grpc_kafka import make_batch


def loaded(batch):
    return load.Load([Message(partition=0, offset=0, value=batch.SerializeToString())])


def test_a_batch_that_can_be_stored_is_never_turned_into_json_lines(monkeypatch):
    monkeypatch.delattr(load, "json_lines")
    rows = loaded(make_batch(1, rows=3, points=2)).rows
    assert {point: len(own) for point, own in rows.items()} == {
        ("ridge", "plant/turbines/p0"): 3,
        ("ridge", "plant/turbines/p1"): 3,
    }


@pytest.mark.parametrize(
    ("spoil", "kept", "cause"),
    [
        (lambda batch: setattr(batch.points[0], "unit", "\0"), 3, "3 of its 6 values"),
        (lambda batch: setattr(batch.points[0], "name", "x" * 2000), 3, "bytes long"),
        (lambda batch: setattr(batch.points[0], "name", "\0"), 3, "path holds a NUL"),
        (lambda batch: batch.points[0].meta.add(name="m").values.texts.extend(["", "\0", ""]), 5, "metaData holds"),
        (lambda batch: batch.ts_deltas.__setitem__(2, 2**62), 4, "outside the years"),
        (lambda batch: setattr(batch, "ts_connector", 2**62), 0, "tsConnector"),
    ],
)
def test_values_that_cannot_be_stored_keep_no_other_from_landing(spoil, kept, cause):
    batch = make_batch(1, rows=3, points=2)
    spoil(batch)
    found = loaded(batch)
    assert sum(map(len, found.rows.values())) == kept
    assert cause in found.set_aside[0][1]
