"""A small plant for the commands to work on."""

import json
from http.client import HTTPConnection

import psutil

from tests.support.waiting import wait_until

MAPPING = {"timestampColumn": "ts", "timestampFormat": "%F %T", "columns": [{"dataPoint": "kw"}]}
CONFIG = {"dbTimeZone": "America/Chicago", "pollPeriod": 0.2, "timeseries": [{"tables": ["m"], "settings": MAPPING}]}


def fill(database):
    database.execute("""
        CREATE TABLE m (ts VARCHAR(40), kw DOUBLE PRECISION);
        INSERT INTO m VALUES ('2026-01-05 10:00:00', 1.5), ('2026-01-06 10:00:00', 2.5), ('2026-01-07 10:00:00', 3.5);
    """)


def get(port, path, token=None):
    """The status and body of a reply; 0 while nothing listens."""
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token is not None else {})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    except ConnectionError:
        return 0, ""
    finally:
        connection.close()


def start_healthy(agent):
    process = agent.start()
    wait_until(lambda: get(agent.port, "/healthz")[0] == 200, what="/healthz")
    return process


def report(agent):
    token = (agent.folder / "data/web-token").read_text().strip()
    return json.loads(get(agent.port, "/api/status", token)[1])


def child_of(process, module):
    (child,) = (child for child in psutil.Process(process.pid).children() if module in " ".join(child.cmdline()))
    return child


def has_ended(process):
    try:
        # A killed process shows as a zombie while its other threads, which still hold its files, are ending.
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True
