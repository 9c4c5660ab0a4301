"""A running agent without a target, its SQLite plant, and plain HTTP calls to its i3X server."""

import json
import secrets
from contextlib import contextmanager, suppress
from decimal import Decimal

import httpx

from tests.support.plant_tables import ago, insert
from tests.support.waiting import wait_until

TOKEN = "a-token-for-reading"
PATIENCE = 90
KW, SPARE, LIVE, NOTE = "plant/m/kw", "plant/m/Fan 2.speed/rpm", "plant/live/kw", "plant/notes/note"
EMPTY, HOUR, ORDERS = "plant/empty/kw", "plant/hour/kw", "plant/WorkOrders/[CustomerId]"
UNKNOWN = "plant/m/nothing"
ALWAYS = {"startTime": "2000-01-01T00:00:00Z", "endTime": "2100-01-01T00:00:00Z"}

TABLES = """
CREATE TABLE m (ts TEXT, kw INTEGER, kw_max INTEGER, fan REAL);
INSERT INTO m VALUES ('2025-03-01 10:00:00', 1, 2, 0.5), ('2025-03-01 11:00:00', 2, 3, NULL),
    ('2025-03-01 12:00:00.25', 9007199254740993, 4, NULL);
CREATE TABLE live (ts TEXT, kw INTEGER);
CREATE TABLE empty (ts TEXT, kw INTEGER);
CREATE TABLE notes (ts TEXT, note TEXT);
CREATE TABLE graded (ts TEXT, kw INTEGER, q INTEGER);
INSERT INTO graded VALUES ('2025-03-01 10:00:00', 1, 192), ('2025-03-01 10:01:00', 2, 64),
    ('2025-03-01 10:02:00', 3, 127), ('2025-03-01 10:03:00', 4, 24), ('2025-03-01 10:04:00', NULL, 192);
CREATE TABLE hour (ts TEXT, kw INTEGER);
INSERT INTO hour VALUES ('2025-03-30 02:30:00', 0);
CREATE TABLE many (ts TEXT, kw INTEGER);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 150)
    INSERT INTO many SELECT datetime('2025-03-01', i || ' seconds'), i FROM n;
CREATE TABLE wide (ts TEXT, tag TEXT, kw INTEGER);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 999)
    INSERT INTO wide SELECT '2025-03-01 00:00:00', 't' || i, i FROM n;
INSERT INTO wide VALUES ('2025-03-01 00:00:00', 'two' || char(10) || 'lines', 7);
CREATE TABLE orders (id INTEGER, customer INTEGER, created TEXT);
INSERT INTO orders VALUES (1, 42, '2025-03-01 08:00:00'), (2, 7, '2025-03-01 09:00:00'), (3, 42, '2025-03-02 08:00:00');
"""


def mapping(tables, columns=("kw",), **more):
    return {"tables": tables, "settings": {"timestampColumn": "ts", "columns": list(columns), **more}}


POWER = {"dataPoint": "kw", "unit": "kW", "description": "Active power", "meta": {"max": "kw_max"}}
SETTINGS = {
    "pollPeriod": 0.2,
    "defaultLookback": 600,
    "timeseries": [
        mapping(["m"], [POWER, {"dataPoint": "Fan 2.speed/rpm", "column": "fan"}]),
        mapping(["live", "empty", "many"]),
        mapping(["notes"], ["note"]),
        mapping(["graded"], qualityColumn="q"),
        mapping(["hour"], timeZone="Europe/Berlin"),
        mapping(["wide"], dataPointColumns=["tag"]),
    ],
    "onDemand": {
        "WorkOrders/[CustomerId]": {
            "sql": "SELECT id, created AS Timestamp FROM orders WHERE customer = @CustomerId ORDER BY id",
            "parameters": {"CustomerId": "int"},
        }
    },
}


def body_of(reply):
    return json.loads(reply.content, parse_float=Decimal)


class Served:
    def __init__(self, agent, database):
        self.agent, self.database = agent, database
        self.url = f"http://127.0.0.1:{agent.port}/i3x/v1"
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=PATIENCE,
            trust_env=False,
            limits=httpx.Limits(max_keepalive_connections=0),
        )
        self._written = 0

    def configure(self, settings, token=TOKEN):
        self.agent.configure_sql(self.database, settings, targets={}, web={"port": self.agent.port, "token": token})

    def start(self):
        def is_open():
            assert self.process.poll() is None, self.agent.log()
            with suppress(httpx.TransportError):
                return self.http.get("/info").is_success

        self.process = self.agent.start()
        wait_until(is_open, PATIENCE)

    def get(self, path, **parameters):
        return body_of(self.http.get(path, params=parameters).raise_for_status())["result"]

    def post(self, path, **body):
        return self.http.post(path, json=body)

    def results(self, path, ids, **more):
        return body_of(self.post(path, elementIds=ids, **more).raise_for_status())["results"]

    def result(self, path, element_id, **more):
        (entry,) = self.results(path, [element_id], **more)
        assert entry["success"], entry
        return entry["result"]

    def history(self, element_id, **times):
        return self.result("/objects/history", element_id, **times)["values"]

    def await_value(self, element_id, value):
        def arrived():
            reply = self.post("/objects/value", elementIds=[element_id])
            result = reply.is_success and body_of(reply)["results"][0].get("result")
            return result if result and result["value"] == value else None

        return wait_until(arrived, PATIENCE, f"{element_id} to be {str(value)[:20]}")

    def write(self):
        """Gives LIVE a value that it has not had."""
        self._written += 1
        insert(self.database, [(ago(), self._written)], "live")
        self.await_value(LIVE, self._written)
        return self._written

    def subscribe(self, *ids):
        client = {"clientId": secrets.token_hex()}
        made = body_of(self.post("/subscriptions", **client).raise_for_status())["result"]
        keys = client | {"subscriptionId": made["subscriptionId"]}
        assert all(entry["success"] for entry in self.results("/subscriptions/register", list(ids), **keys))
        return keys

    def sync(self, keys, **more):
        return body_of(self.post("/subscriptions/sync", **keys, **more).raise_for_status())["result"]

    def sync_until(self, keys, value):
        def batches():
            found = self.sync(keys)
            return found if value in values_in(found) else None

        return wait_until(batches, PATIENCE, "a value in a sync")

    @contextmanager
    def stream(self, keys):
        """Gives the stream's lines."""
        with self.http.stream("POST", "/subscriptions/stream", json=keys) as reply:
            assert (reply.status_code, reply.headers["Content-Type"]) == (200, "text/event-stream")
            yield _limited(reply.iter_lines())


def _limited(lines):
    """Keep-alives would otherwise let a failing test wait for ever."""
    for count, line in enumerate(lines):
        assert count < PATIENCE * 2, "The stream has gone on too long"
        yield line


def values_in(batches):
    return [update["value"] for batch in batches for update in batch["updates"]]


def updates_in(lines):
    return (update for line in lines if line.startswith("data: ") for update in json.loads(line[6:]))


def refusal(reply):
    """The status and the text of a failure, whose shape is checked."""
    body = reply.json()
    assert body["success"] is False
    assert body["responseDetail"]["status"] == reply.status_code
    assert body["responseDetail"]["title"]
    return reply.status_code, body["responseDetail"]["detail"]


def statuses(entries):
    return [200 if entry["success"] else entry["responseDetail"]["status"] for entry in entries]
