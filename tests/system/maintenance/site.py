"""An agent with one source for each database, as the machine sees it: the calls that the commands make."""

from datetime import UTC, datetime

from headrace_proto.v1 import source_pb2
from tests.system.maintenance.consumer import Consumer

PATIENCE = 90
SPOOL, LAUNCHER = "gRPC_kafka", "launcher"


class Site:
    """A subclass has the clock and the processes. Where it has no commands, `by_command` changes nothing."""

    def __init__(self, databases):
        self.databases = databases
        self.consumer = Consumer()

    def entry(self, source, config):
        database = self.databases[source]
        config = {"driver": database.driver, **config}
        return {"type": "sql", "communicationAddress": database.address, "config": config}

    def _ask(self, source, method, request):
        response = self.call(source, method, request)
        assert not faults(response), f"{method} of {source}: {faults(response)}"
        return response

    def start_scan(self, source):
        """Also while a table is missing or is being altered, so its answer is not judged."""
        self.call(source, "Backfill", source_pb2.BackfillRequest(full_speed=True))

    def backfill(self, source, by_command):
        self._ask(source, "Backfill", source_pb2.BackfillRequest(full_speed=True))

    def scan(self, by_command):
        """Returns once every table has been read in full, and the consumer has all that follows from it."""
        for source in self.databases:
            self.backfill(source, source == by_command)
        for source in self.databases:
            self._await_rest(source)
            # It sends no row, and ends with the manifests, which would otherwise wait for their time.
            self._ask(source, "Resend", source_pb2.ResendRequest(only_outstanding=True))
        self.wait_until(self.is_delivered)
        self.consume()

    def is_at_work(self, _source):
        """Where that shows more cheaply than by its status."""
        return False

    def _await_rest(self, source):
        def busy():
            status = self.status(source)
            tables = [f"{table.name} {faults(table)}" for table in status.tables if table.has_work or faults(table)]
            return tables if status.state == source_pb2.STATE_RUNNING else [status.reason]

        try:
            self.wait_until(lambda: not (self.is_at_work(source) or busy()))
        except TimeoutError:
            raise AssertionError(f"{source} does not come to rest: {busy()}") from None

    def verify(self, source, every_row=False):
        return self._ask(source, "Verify", source_pb2.VerifyRequest(every_row=every_row)).tables

    def retract(self, source, path, span, by_command):
        ends = {"start": span[0], "end": span[1]} if span else {}
        self._ask(source, "Retract", source_pb2.RetractRequest(path_pattern=path, **ends))

    def confirm_deletes(self, source, by_command):
        self._ask(source, "Retract", source_pb2.RetractRequest(deleted=True))

    def resend(self, source, name, span):
        def number():
            return next((table.table for table in self.status(source).tables if table.name == name), None)

        table = self.wait_until(number)
        self._ask(source, "Resend", source_pb2.ResendRequest(start=span[0], end=span[1], table=table))


def faults(answer):
    return [finding.reason for finding in answer.findings if finding.severity == source_pb2.SEVERITY_FAULT]


def iso(instant):
    return f"{datetime.fromtimestamp(instant // 10**6, UTC):%FT%TZ}"
