"""A child that misbehaves as its launch spec says, for faults that the real ones cannot be made to have on demand."""

import logging
import os
import threading
from functools import partial

from headrace.base import ipc
from headrace.base.ipc import ParentLink
from headrace_proto.v1.source_pb2 import STATE_RUNNING, SourceServiceStatusResponse
from headrace_proto.v1.source_pb2_grpc import SourceServiceServicer, add_SourceServiceServicer_to_server


class Service(SourceServiceServicer):
    def __init__(self, orders):
        self.orders = orders

    def Status(self, request, context):  # noqa: N802
        reason = self.orders.get("reason", "")
        return SourceServiceStatusResponse(state=STATE_RUNNING, reason=reason, stuck=self.orders.get("stuck", False))

    def Verify(self, request, context):  # noqa: N802
        logging.error("The driver crashed")
        os._exit(7)


if __name__ == "__main__":
    tether = ParentLink()
    print("a driver's banner", flush=True)
    if "die" in tether.orders:
        logging.error(tether.orders["die"])
        tether.leave(3)
    server, port = ipc.serve(partial(add_SourceServiceServicer_to_server, Service(tether.orders)), tether.orders["key"])
    tether.announce(port)
    threading.Event().wait()
