import gzip
import logging
import socket
import threading
from contextlib import suppress
from decimal import Decimal

import pytest

from headrace.clients import json
from headrace.clients.http import HttpClient, segment
from headrace.clients.http_replies import Denied, Event, HttpError, Throttled, TooLarge
from headrace.clients.settings import TlsSettings
from headrace.errors import Fault, Unreachable
from tests.simulators.http import HttpSimulator, Response, json_response
from tests.support.servers import LOOPBACK

STREAM = {"Content-Type": "text/event-stream"}


class Scripted(HttpSimulator):
    answers = (json_response("fine"),)

    def handle(self, _request):
        return self.answers[min(len(self.requests), len(self.answers)) - 1]


@pytest.fixture
def server():
    with Scripted() as server:
        yield server


def get(url, path="", tls=None, **options):
    with HttpClient(url, TlsSettings.model_validate(tls or {}), **options) as client:
        return client.get(path)


def test_numbers_keep_every_digit():
    found = json.loads(b"\xef\xbb\xbf[0.1, 1.50, 0.0, 12345678901234567890123, 0.12345678901234567891, 1e-400]")
    assert found == [0.1, 1.5, 0, 12345678901234567890123, Decimal("0.12345678901234567891"), Decimal("1e-400")]
    assert list(map(type, found)) == [float, float, float, int, Decimal, Decimal]
    assert json.dumps(found[4:]) == b"[0.12345678901234567891,1E-400]"


@pytest.mark.parametrize("depth", [201, 100_000])
def test_nesting_has_a_limit(depth):
    assert json.loads("[" * 200 + "]" * 200)
    with pytest.raises(ValueError, match="200 levels"):
        json.loads("[" * depth + "]" * depth)


def test_names_stay_text_in_a_path_and_a_query(server):
    with HttpClient(f"{server.url}/api/?key=k", TlsSettings()) as client:
        client.get(f"{segment('a/b ?#%')}/{segment('..')}", [("tag", "x&y=+ °"), ("tag", "z")])
    assert server.requests[0].segments == ["api", "a/b ?#%", ".."]
    assert server.requests[0].query == {"key": ["k"], "tag": ["x&y=+ °", "z"]}


@pytest.mark.parametrize(("status", "kind"), [(401, Denied), (403, Denied), (404, HttpError), (503, Unreachable)])
def test_a_refusal_is_quoted_without_secrets(server, caplog, status, kind):
    caplog.set_level(logging.INFO)
    server.answers = [json_response({"message": "No luck for in-the-query or in-a-header"}, status)]
    with pytest.raises(kind, match=f"{status}.*No luck") as raised:
        get(f"{server.url}/?code=in-the-query", headers={"Authorization": "Bearer in-a-header"})
    assert "in-" not in str(raised.value) + caplog.text


def test_nothing_is_sent_during_a_pause(server):
    server.answers = [Response(429, headers={"Retry-After": "600"})]
    with HttpClient(server.url, TlsSettings()) as client:
        for _ in range(2):
            with pytest.raises(Throttled) as raised:
                client.get()
            assert 500 < raised.value.retry_after <= 600
    assert len(server.requests) == 1


def test_redirects_stay_on_the_server(server):
    with Scripted() as other:
        server.answers = [Response(307, headers={"Location": to}) for to in ("/moved", f"{other.url}/?key=hidden")]
        with pytest.raises(HttpError, match=f"/moved redirects to {other.url}/\\. "):
            get(server.url, headers={"X-Key": "hidden"})
        with pytest.raises(Fault, match="is not on the server"):
            get(server.url, other.url)
    assert server.requests[1].headers["X-Key"] == "hidden"
    assert not other.requests


def test_a_reply_is_limited_after_decompression(server):
    server.answers = [Response(200, gzip.compress(b" " * 10**6 + b"1"), {"Content-Encoding": "gzip"})]
    assert get(server.url) == 1
    with pytest.raises(TooLarge, match="100,000 bytes"):
        get(server.url, max_bytes=100_000)


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_dripping_reply_meets_the_deadline(start):
    def drip():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(start)
            while not threading.Event().wait(0.02):
                connection.sendall(b"1")

    with socket.create_server((LOOPBACK, 0)) as listener:
        threading.Thread(target=drip, daemon=True).start()
        with pytest.raises(Unreachable, match=r"within 0\.2 s|does not answer"):
            get(f"http://{LOOPBACK}:{listener.getsockname()[1]}", timeout=0.2)


def test_certificates_are_verified(tmp_path):
    with Scripted(tmp_path) as server:
        by_name, trusting = server.url.replace(LOOPBACK, "localhost"), {"caFile": server.ca_file}
        with pytest.raises(Fault, match=r"not trusted.*Set caFile"):
            get(server.url)
        with pytest.raises(Fault, match="name that it was issued for"):
            get(by_name, tls=trusting)
        assert not server.requests
        assert get(server.url, tls=trusting) == get(by_name, tls=trusting | {"tlsVerify": "Issuer"}) == "fine"
        assert get(server.url, tls={"tlsVerify": "none"}) == "fine"
    with pytest.raises(Unreachable, match="cannot be reached"):
        get(server.url, tls=trusting)


def test_events_arrive_as_they_come_until_stopped(server):
    def pieces():
        yield from (b": hello\r\nevent: data\r", b"\ndata: a\r\ndata:\xc2", b"\xb0\r\n\r\ndata: b\n\n")
        server.stopping.wait()

    server.answers, stop = [Response(200, pieces(), STREAM)], threading.Event()
    with HttpClient(server.url, TlsSettings()) as client, client.events("", stop) as events:
        assert [next(events), next(events)] == [Event("data", "a\n°"), Event("message", "b")]
        threading.Timer(0.05, stop.set).start()
        assert list(events) == []


def test_an_endless_event_is_refused(server):
    server.answers = [Response(200, iter(lambda: b"x" * 1000, None), STREAM)]
    client = HttpClient(server.url, TlsSettings(), max_bytes=10_000)
    with client, client.events("", threading.Event()) as events, pytest.raises(TooLarge):
        next(events)
