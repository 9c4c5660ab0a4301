"""The gRPC face of the spool."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import grpc

from headrace.base.clock import wall_clock
from headrace.base.text import command
from headrace.errors import Fault
from headrace.grpc_kafka.current import file
from headrace.grpc_kafka.current.values import CurrentValues
from headrace.grpc_kafka.current.watcher import Watcher, fill
from headrace.grpc_kafka.delivery import TargetWorker, backlog_status
from headrace.grpc_kafka.heartbeat import spool_condition, with_members
from headrace.grpc_kafka.spool import admin
from headrace.grpc_kafka.spool.file import NoRoom, Renewed
from headrace.grpc_kafka.spool.queue import Backlog, Spool, is_heartbeat
from headrace.grpc_kafka.spool.snapshot import snapshot
from headrace.grpc_kafka.spool.withheld import Refusals, discarded, moves_in, retried_in
from headrace.targets.contract import SpooledBatch
from headrace_proto.v1 import spool_pb2 as pb
from headrace_proto.v1.spool_pb2_grpc import SpoolServiceServicer


def _gone(name: str) -> Fault:
    return Fault(
        "This target has left the configuration, and batches still wait for it",
        f"Add a target of this name again to deliver them, or discard them with {command('spool release', name)}.",
    )


@contextmanager
def _answering(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except NoRoom as fault:
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, str(fault))
    except Fault as fault:
        context.abort(grpc.StatusCode.UNAVAILABLE, str(fault))


class SpoolService(SpoolServiceServicer):
    def __init__(self, spool: Spool, workers: Mapping[str, TargetWorker]) -> None:
        self._spool = spool
        self._workers = workers
        self._refusals = Refusals(spool)
        self.current = CurrentValues(spool.file.path.with_name(file.FILE_NAME))

    def Publish(self, request: pb.PublishRequest, context: grpc.ServicerContext) -> pb.PublishResponse:  # noqa: N802
        if request.lane not in (pb.LANE_LIVE, pb.LANE_BACKFILL):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "A batch needs a lane.")
        if request.number >= 2**63 or request.value_count >= 2**32:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "number must be below 2^63, and value_count below 2^32.")
        workers = [self._workers[name] for name in self._workers.keys() & request.targets]
        if is_heartbeat(request):
            with suppress(Fault):  # the heartbeat then goes without
                if members := spool_condition(self._status(), wall_clock()):
                    request.batch = with_members(request.batch, members)
        with _answering(context):
            try:
                # First, since a batch that the spool has had is ignored when it comes again after a crash.
                if not is_heartbeat(request) and self._spool.would_take(request):
                    self.current.take(request.batch, request.epoch)
                self._spool.publish(request)
            except NoRoom:
                if not is_heartbeat(request):
                    raise
                for worker in workers:
                    worker.hold(SpooledBatch(0, request.source, request.table, 0, request.batch))
        for worker in workers:
            worker.wake()
        return pb.PublishResponse()

    def Account(self, request: pb.AccountRequest, context: grpc.ServicerContext) -> pb.AccountResponse:  # noqa: N802
        with _answering(context):
            self._spool.save()
            with self._spool.file.access() as db:
                retried, moved = retried_in(db, request.source), moves_in(db)
            return pb.AccountResponse(
                retried=retried,
                moved=moved,
                accounts=self._spool.accounts(request.source),  # first, as a batch leaves these for the others
                refused=self._refusals.of(request.source),
                discarded=discarded(self._spool, request.source, request.noted),
            )

    def Current(self, request: pb.CurrentRequest, context: grpc.ServicerContext) -> pb.CurrentResponse:  # noqa: N802
        response = pb.CurrentResponse()
        with _answering(context):
            for path, value in self.current.read(request.paths):
                fill(response.paths.add(path=path), [value])
        return response

    def Watch(  # noqa: N802
        self, request_iterator: Iterator[pb.WatchRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.WatchResponse]:
        with _answering(context), self.current.watching() as watcher:
            context.add_callback(watcher.end)
            if context.is_active():  # else the callback is never called
                threading.Thread(target=self._follow, args=(request_iterator, watcher), daemon=True).start()
                yield from watcher.responses()

    def _follow(self, requests: Iterator[pb.WatchRequest], watcher: Watcher) -> None:
        """A caller that has no more to ask goes on watching."""
        try:
            with suppress(grpc.RpcError):  # the caller has gone
                for request in requests:
                    self.current.change(watcher, request.add, request.remove)
        except Fault as fault:
            watcher.end(fault)

    def Status(  # noqa: N802
        self, request: pb.SpoolServiceStatusRequest, context: grpc.ServicerContext
    ) -> pb.SpoolServiceStatusResponse:
        with _answering(context):
            return self._status()

    def _status(self) -> pb.SpoolServiceStatusResponse:
        try:
            held, backlogs = self._spool.backlogs()
        except Renewed:
            held, backlogs = self._spool.backlogs()
        troubles = [*self._spool.file.warnings(), self._spool.shortage(), self.current.warning]
        targets = [worker.status(backlogs.pop(name, Backlog())) for name, worker in self._workers.items()]
        targets += [backlog_status(name, backlog, _gone(name)) for name, backlog in backlogs.items()]
        warnings = [pb.SpoolWarning(reason=fault.reason, remedy=fault.remedy) for fault in troubles if fault]
        return pb.SpoolServiceStatusResponse(
            held_bytes=held,
            max_bytes=self._spool.max_bytes,
            targets=targets,
            warnings=warnings,
            renewals=self._spool.file.renewals,  # after the backlogs, so that it covers whatever emptied them
        )

    def Inspect(self, request: pb.InspectRequest, context: grpc.ServicerContext) -> pb.InspectResponse:  # noqa: N802
        with self._administration(context):
            return pb.InspectResponse(holdings=admin.holdings(self._spool), disk_bytes=self._spool.file.size())

    def Export(  # noqa: N802
        self, request: pb.ExportRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.ExportResponse]:
        with self._administration(context):
            for batch in admin.undelivered(self._spool, request.target):
                yield pb.ExportResponse(batch=batch)

    def Copy(self, request: pb.CopyRequest, context: grpc.ServicerContext) -> Iterator[pb.CopyResponse]:  # noqa: N802
        with self._administration(context):
            for part in snapshot(self._spool.file, context.is_active):
                yield pb.CopyResponse(content=part)

    def Release(self, request: pb.ReleaseRequest, context: grpc.ServicerContext) -> pb.ReleaseResponse:  # noqa: N802
        with self._administration(context):
            count = admin.release(self._spool, request.target, request.only_set_aside, request.sequel)
        self._refusals.forget()
        return pb.ReleaseResponse(values=count)

    def Retry(self, request: pb.RetryRequest, context: grpc.ServicerContext) -> pb.RetryResponse:  # noqa: N802
        with self._administration(context):
            count = admin.retry(self._spool, request.target)
        self._refusals.forget()
        if worker := self._workers.get(request.target):
            worker.wake()
        return pb.RetryResponse(values=count)

    @contextmanager
    def _administration(self, context: grpc.ServicerContext) -> Iterator[None]:
        """A stand-in must not pass for an empty spool."""
        with _answering(context):
            if self._spool.file.is_stand_in:
                raise self._spool.file.full()
            yield
