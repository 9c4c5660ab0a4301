"""The process of one source: its host, and its gRPC service."""

import gc
import logging
import sys
import threading
from functools import partial

from headrace.base import ipc
from headrace.base.ipc import ParentLink
from headrace.base.target_info import TargetInfo
from headrace.host.host import Host
from headrace.host.launch_spec import HostSpec
from headrace.host.service import SourceService
from headrace_proto.v1.source_pb2_grpc import add_SourceServiceServicer_to_server

_COLLECTION_PERIOD = 600.0


def main() -> None:
    parent = ParentLink()
    spec = HostSpec.model_validate(parent.spec)

    def amend() -> None:
        spec.targets = [TargetInfo(*each) for each in parent.spec["targets"]]
        spec.versions = parent.spec.get("versions", {})

    parent.amended = amend
    amend()
    host = Host(spec, lambda: parent.spec.get("spool_port", 0), parent.stopping, parent.vouch)
    _server, port = ipc.serve(partial(add_SourceServiceServicer_to_server, SourceService(host)), spec.key)
    parent.announce(port)

    def wake_to_stop() -> None:
        while not parent.stopping.wait(_COLLECTION_PERIOD):
            gc.collect()  # an idle host would take days to reach the threshold below, and hold its garbage meanwhile
        host.wake()

    threading.Thread(target=wake_to_stop, daemon=True).start()
    # Reading makes millions of short-lived tuples and no cycles, so frequent collections only cost time.
    gc.freeze()
    gc.set_threshold(200_000)
    # The thread that fetches ahead waits this long for the one that compares, after each of its many driver calls.
    sys.setswitchinterval(0.0003)
    try:
        host.run(partial(parent.announce, port))
    except Exception:  # gRPC's threads could keep a dead host's process alive
        logging.exception("The source's process failed unexpectedly")
        parent.leave(1)
    parent.leave()


if __name__ == "__main__":
    main()
