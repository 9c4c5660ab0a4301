"""A copy of the spool that is taken while it is in use."""

from contextlib import closing
from itertools import count

import pytest

from headrace.errors import Fault
from headrace.grpc_kafka.spool.queue import Spool
from headrace.grpc_kafka.spool.snapshot import snapshot
from headrace_proto.v1.spool_pb2 import LANE_LIVE, PublishRequest


def test_what_is_published_and_delivered_between_its_steps_is_in_the_copy(tmp_path):
    numbers = count(1)

    def publish():
        content = {"number": (number := next(numbers)), "batch": bytes([number]) * 100_000}
        spool.publish(PublishRequest(source="plant", lane=LANE_LIVE, targets=["out"], **content))

    def work():
        publish()
        spool.acknowledge("out", spool.waiting("out", LANE_LIVE, 0, 1)[0])
        return True

    with closing(Spool(tmp_path / "data/spool.db", 2**30)) as spool:
        for _ in range(40):
            publish()
        (tmp_path / "copy.db").write_bytes(b"".join(snapshot(spool.file, work)))
        with pytest.raises(Fault, match="while it was being copied"):
            list(snapshot(spool.file, lambda: False))
        assert not spool.file.renewals
    assert not list((tmp_path / "data").glob("*snapshot*"))
    with closing(Spool(tmp_path / "copy.db", 2**30)) as copy:
        (account,) = copy.accounts("plant")
        held = [batch.payload[0] for batch in copy.waiting("out", LANE_LIVE, 0, 2**30)[0]]
    assert account.last > 42
    assert held == list(range(account.last - 39, account.last + 1))
