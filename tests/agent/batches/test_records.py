import json
import tracemalloc
from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from headrace.batches.records import json_lines, paths
from headrace.batches.split import split
from headrace.batches.values import pack
from headrace_proto.v1 import batch_pb2 as pb
from tests.support.batches import batches, parse


@given(batches())
def test_lines_hold_the_facts_of_the_rows(example):
    batch, expected = example
    lines = list(json_lines(batch))
    assert parse(lines) == expected
    assert not any(b"\n" in line for line in lines)
    assert list(paths(batch, "site/")) == [f"site/{record['path']}".encode() for record in expected]


@given(batches(), st.integers(0, 400))
def test_the_parts_of_a_split_fit_and_hold_the_same_lines(example, max_bytes):
    batch, _ = example
    parts = list(split(batch, max_bytes))
    assert sorted(line for part in parts for line in json_lines(part)) == sorted(json_lines(batch))
    for part in parts:
        assert part.ByteSize() <= max_bytes or len(part.ts_deltas) * len(part.points) == 1
        assert len(part.series) == len(set(part.series_index))


def test_a_heartbeat():
    batch = pb.Batch(site_name="s", source="plant", kind=pb.KIND_STATUS, revision=3, ts_connector=2, ts_deltas=[2])
    pack([1], batch.points.add(name="status").values)
    assert list(json_lines(batch)) == [
        b'{"siteName":"s","kind":"status","revision":3,"tsConnector":2,"path":"plant/status","dataPoint":"status",'
        b'"tsSource":2,"value":1,"quality":192}'
    ]


def test_decimals_keep_their_digits_and_a_point_without_columns_is_null():
    batch = pb.Batch(kind=pb.KIND_EVENT, ts_deltas=[1])
    pack([Decimal("12345678901234567890.123456789000")], batch.points.add(name="exact").values)
    batch.points.add(name="bare")
    exact, bare = json_lines(batch)
    assert b'"value":12345678901234567890.123456789000,' in exact
    assert (json.loads(bare)["value"], json.loads(bare)["quality"]) == (None, 0)


def test_json_far_larger_than_its_batch_is_never_held_at_once():
    batch = pb.Batch(kind=pb.KIND_TIMESERIES, ts_deltas=[1] * 20_000)
    pack(["on"] * 20_000, batch.points.add(name="state", description="x" * 5000).values)
    tracemalloc.start()
    try:
        total = sum(map(len, json_lines(batch)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < total / 10
