"""The gRPC_kafka process."""

import logging
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from headrace.base import ipc
from headrace.base.ipc import STOP_GRACE, ParentLink
from headrace.base.memory import GIVE_BACK_PERIOD, give_back_memory
from headrace.config.documents import Place, key_in, validate
from headrace.errors import Fault
from headrace.grpc_kafka.current.values import CurrentValues
from headrace.grpc_kafka.delivery import TargetWorker
from headrace.grpc_kafka.launch_spec import SpoolSpec
from headrace.grpc_kafka.progress import NONE_YET, ProgressFile
from headrace.grpc_kafka.service import SpoolService
from headrace.grpc_kafka.spool.file import FILE_NAME
from headrace.grpc_kafka.spool.queue import Spool
from headrace.grpc_kafka.spool.snapshot import remove_leftovers
from headrace.targets.settings import TargetSettings, refuse_shared_files, target_model
from headrace_proto.v1.spool_pb2_grpc import add_SpoolServiceServicer_to_server

_TENDING_PERIOD = 1.0
_SYNC_PERIOD = 10.0
_QUIET_PERIOD = 60.0
_LONGEST_STEP_BACK = 10.0

log = logging.getLogger(__name__)


def main() -> None:
    parent = ParentLink()
    threading.excepthook = partial(_crash, parent)
    spec = SpoolSpec.model_validate(parent.spec)
    try:
        targets = _targets(spec)
        spool = Spool(spec.data_dir / FILE_NAME, spec.max_bytes)
    except Fault as fault:
        log.error("%s", fault)
        parent.leave(1)
    remove_leftovers(spec.data_dir)

    progress_file = ProgressFile(spec.data_dir, spec.key)
    progress = spec.progress | progress_file.take()
    workers = {
        name: TargetWorker(name, settings, spec.site_name, spool, progress.get(name, NONE_YET))
        for name, settings in targets.items()
    }
    service = SpoolService(spool, workers)
    add_service = partial(add_SpoolServiceServicer_to_server, service)
    server, port = ipc.serve(add_service, spec.key, {"Publish": spec.publish_key})
    for worker in workers.values():
        worker.thread.start()
    parent.announce(port)

    _tend(spool, service.current, workers.values(), parent.stopping)
    server.stop(grace=0)
    # A step that is cut short is safe, but Kafka would get its records twice.
    deadline = time.monotonic() + STOP_GRACE / 2
    for worker in workers.values():
        worker.stop()
    # Now too, since waiting for a target that is down takes most of the time before the process is killed.
    progress_file.leave({name: worker.progress for name, worker in workers.items()})
    for worker in workers.values():
        worker.thread.join(max(0, deadline - time.monotonic()))
    progress_file.leave({name: worker.progress for name, worker in workers.items()})
    with suppress(Fault):  # what is left in the journal is read at the next start
        spool.tend()
        spool.close()
    service.current.close()
    parent.leave()


def _tend(spool: Spool, current: CurrentValues, workers: Collection[TargetWorker], stopping: threading.Event) -> None:
    """Returns when the process should end. Unless it asked for that, the launcher starts another."""
    generation, said, quiet_until = spool.file.generation, "", 0.0
    skew, next_sync = time.time() - time.monotonic(), 0.0
    gave_back = time.monotonic()
    while not stopping.wait(_TENDING_PERIOD):
        last_skew, skew = skew, time.time() - time.monotonic()
        if last_skew - skew > _LONGEST_STEP_BACK:
            # librdkafka sleeps until a time on the wall clock, so its retries and time-outs could stall for as long.
            log.warning("The clock was set back by %.0f s, so delivery starts again.", last_skew - skew)
            return
        if time.monotonic() >= next_sync:
            current.tend()
            next_sync = time.monotonic() + _SYNC_PERIOD
        if time.monotonic() - gave_back > GIVE_BACK_PERIOD:
            gave_back = time.monotonic()
            give_back_memory()
        try:
            spool.tend()
            trouble = str(spool.shortage() or "")
        except Fault as fault:
            trouble = str(fault)
        if trouble and trouble != said and time.monotonic() >= quiet_until:
            log.warning("%s", trouble)
            said, quiet_until = trouble, time.monotonic() + _QUIET_PERIOD
        said = said if trouble else ""
        if generation != spool.file.generation:
            generation = spool.file.generation
            for worker in workers:
                worker.wake()


def _targets(spec: SpoolSpec) -> dict[str, TargetSettings]:
    targets = {}
    for name, given in spec.targets.items():
        model = target_model(str(given.get(key_in(given, "type"), "")))
        targets[name] = validate(model, given, Place(spec.agent_file, ("targets", name)))
    refuse_shared_files(targets, spec.agent_file)
    return targets


def _crash(parent: ParentLink, thread: threading.ExceptHookArgs) -> None:
    """A dead worker would leave its target waiting in silence. The launcher starts the process anew."""
    log.critical("gRPC_kafka failed", exc_info=thread.exc_value)
    parent.leave(1)


if __name__ == "__main__":
    main()
