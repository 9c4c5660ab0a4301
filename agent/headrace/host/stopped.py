"""A process that reads the calendars of a stopped source, which needs neither its connector nor its settings.

Standard input has the ledger's path as a line of JSON, and then the request. Standard output gets the response.
"""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from headrace.errors import Fault
from headrace.findings import as_finding
from headrace.host.calendar import calendars
from headrace.ledger.store.file import LedgerFile
from headrace_proto.v1.source_pb2 import CalendarsRequest, CalendarsResponse


def main() -> None:
    path = Path(json.loads(sys.stdin.buffer.readline()))
    request = CalendarsRequest.FromString(sys.stdin.buffer.read())
    try:
        with closing(LedgerFile(path, dry_run=True)) as file:
            response = calendars(file, (), request)
    except Fault as fault:
        response = CalendarsResponse(findings=[as_finding(fault)])
    except (sqlite3.Error, OSError) as error:
        unusable = Fault(f"The ledger {path} cannot be read: {error}", "Start the source, which says more.")
        response = CalendarsResponse(findings=[as_finding(unusable)])
    sys.stdout.buffer.write(response.SerializeToString())


if __name__ == "__main__":
    main()
