"""One post to a receiver on loopback."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from headrace_cloud.fleet.webhook import _post
from tests.support.servers import LOOPBACK, free_port

SECRET = "hooks/T0-very-secret"
EVENT = {"id": "1"}


@contextmanager
def receiver(status):
    """It repeats the path wherever it can."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            requests.append((self.path, self.headers["Authorization"], self.headers["Idempotency-Key"]))
            self.send_response(status)
            self.send_header("Location", f"{self.path}/moved")
            self.end_headers()
            self.wfile.write(f"About {self.path}".encode())

    with HTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"{LOOPBACK}:{server.server_port}", requests


def test_the_login_and_the_query_of_the_address_are_sent():
    with receiver(200) as (address, requests):
        assert _post(f"http://ops:p%40ss@{address}/{SECRET}?sig=a%2Fb", EVENT) == ""
    assert requests == [(f"/{SECRET}?sig=a%2Fb", "Basic b3BzOnBAc3M=", "1")]


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (302, "it answered with status 302"),
        (404, "it answered with status 404"),
        (429, "it has asked for a pause between requests"),
        (503, "it answered with status 503"),
    ],
)
def test_a_failure_is_told_without_the_address(status, words):
    with receiver(status) as (address, _):
        assert _post(f"http://{address}/{SECRET}", EVENT) == words


def test_a_receiver_that_is_down_is_told_without_the_address():
    assert _post(f"http://{LOOPBACK}:{free_port()}/{SECRET}", EVENT) == "it cannot be reached"
