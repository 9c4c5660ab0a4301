"""The consumer of a site's JSON lines."""

import json
from collections import defaultdict
from decimal import Decimal

from tests.support.consumer import upsert
from tests.support.manifests import differences, proofs


class Consumer:
    def __init__(self):
        self._lines = set()
        self._records = defaultdict(list)
        self._fresh = defaultdict(list)
        self._manifests, self._exact = [], []

    def take(self, line):
        """A line that comes again unchanged, as after a kill, is not sent anew."""
        if line in self._lines or (record := json.loads(line))["kind"] == "status":
            return
        self._lines.add(line)
        if record["kind"] == "manifest":
            self._manifests.append(record)
            return
        self._exact.append(json.loads(line, parse_float=Decimal))
        folder = record["path"].rpartition("/")[0]
        self._records[folder].append(record)
        self._fresh[folder].append(record)

    def audit(self):
        """Where the manifests differ from what the consumer holds."""
        return differences(self._exact, self._manifests)

    def proofs(self):
        return proofs(self._manifests)

    def history(self, folder):
        return self._records[folder]

    def held(self, folder):
        return list(map(_reading, upsert(self._records[folder]).values()))

    def take_sent(self, folder):
        return [_reading(record) for record in self._fresh.pop(folder, []) if record["kind"] != "retract"]


def _reading(record):
    value = f"{record['value']} ({record['timeQuality']})" if "timeQuality" in record else record["value"]
    return record["path"], record["tsSource"], value
