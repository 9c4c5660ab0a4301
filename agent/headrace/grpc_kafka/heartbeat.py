"""What gRPC_kafka adds to each source's heartbeat, so that the fleet sees a spool that is in trouble."""

from google.protobuf.message import DecodeError

from headrace.batches.values import pack
from headrace.timestamps.units import MINUTE
from headrace_proto.v1.batch_pb2 import KIND_STATUS, Batch
from headrace_proto.v1.spool_pb2 import SpoolServiceStatusResponse

_FAILING_AFTER = MINUTE


def spool_condition(spool: SpoolServiceStatusResponse, now: int) -> dict[str, int]:
    """Members of the heartbeat's metaData. A healthy spool adds none."""
    troubled = (target for target in spool.targets if target.reason and target.pending_values)
    waits = (now - max(target.oldest_pending, target.last_delivery) for target in troubled)
    told = {
        "spoolPercent": 100 * spool.held_bytes // max(spool.max_bytes, 1),
        "failingTargets": sum(wait > _FAILING_AFTER for wait in waits),
    }
    return {name: number for name, number in told.items() if number}


def with_members(heartbeat: bytes, members: dict[str, int]) -> bytes:
    """Any other batch stays as it is."""
    try:
        batch = Batch.FromString(heartbeat)
    except DecodeError:
        return heartbeat
    if batch.kind != KIND_STATUS or not batch.points:
        return heartbeat
    for name, number in members.items():
        pack([number], batch.points[0].meta.add(name=name).values)
    return batch.SerializeToString()
