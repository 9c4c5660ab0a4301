"""A child that misbehaves as its launch spec says, for faults that the real ones cannot be made to have on demand."""

import logging
import os
import resource
import signal
import threading
from functools import partial

from headrace.base import ipc
from headrace.base.clock import pause
from headrace.base.ipc import ParentLink
from headrace_proto.v1.source_pb2 import STATE_RUNNING, SourceServiceStatusResponse
from headrace_proto.v1.source_pb2_grpc import SourceServiceServicer, add_SourceServiceServicer_to_server


class Service(SourceServiceServicer):
    def __init__(self, spec):
        self.spec = spec

    def Status(self, request, context):  # noqa: N802
        reason = self.spec.get("reason", "")
        return SourceServiceStatusResponse(state=STATE_RUNNING, reason=reason, stuck=self.spec.get("stuck", False))

    def Verify(self, request, context):  # noqa: N802
        logging.error("The driver crashed")
        os._exit(7)


if __name__ == "__main__":
    parent = ParentLink()
    print("a driver's banner", flush=True)
    if "crash" in parent.spec:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.raise_signal(signal.SIGSEGV)
    if "die" in parent.spec:
        logging.error(parent.spec["die"])
        parent.leave(3)
    service = Service(parent.spec)
    server, port = ipc.serve(partial(add_SourceServiceServicer_to_server, service), parent.spec["key"])
    parent.announce(port)
    while "vouches" in parent.spec:
        parent.vouch(service.Status(None, None))
        pause(0.01)
    threading.Event().wait()
