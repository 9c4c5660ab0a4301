"""Against a server that shares no code with the client's library."""

import shutil

import pytest

from headrace.errors import Fault
from headrace.timestamps.units import SECOND
from tests.sources.opcua.source import Source, this_second
from tests.support.opcua_servers import PASSWORD, SECURITIES, NodeServer
from tests.support.waiting import wait_until

STATE = "Server/ServerStatus/State"


@pytest.fixture(scope="module")
def node():
    with NodeServer() as server:
        yield server


def test_both_ends_come_to_trust_each_other_as_the_messages_say(node, tmp_path):
    def check(policy="Basic256Sha256", mode="", **more):
        settings = {"SecurityPolicy": policy, "SecurityMode": mode, "ApplicationSubjectName": "CN=Edge, O=Plant"}
        with Source(tmp_path, node, STATE, "answer", **settings, **more) as source:
            try:
                return source.check()
            except Fault as fault:
                return str(fault)

    assert node.fingerprint in check()
    user = {"ServerFingerprint": node.fingerprint, "Username": "reader", "Password": PASSWORD}
    ours = tmp_path / "state" / "own" / "certificate.der"
    assert f"Copy {ours} into the server's trusted" in check(**user)
    assert ours.parent.parent.stat().st_mode & 0o077 == 0
    (rejected,) = wait_until(lambda: list((node.folder / "pki/rejected").glob("*Edge*")), 60)
    node.stop()
    shutil.move(rejected, node.folder / "pki/trusted/certs")
    node.start()
    # Node.js no longer decrypts the padding of Basic128Rsa15.
    for policy, mode in SECURITIES[2:]:
        assert f"Secured by {policy} with {mode}" in check(policy, mode, **user)
    assert "is trusted" in check("None", **user)
    assert "does not let the user" in check(**user | {"Password": "wrong"})


def test_more_nodes_than_fit_a_reply_a_request_or_a_subscription(node, tmp_path):
    node.tell("addMany", "Many", 1100)
    with Source(tmp_path, node, "Many", "run") as source:
        source.until(lambda: len(source.records) >= 1100)
        node.tell("change", 1)
        source.until(lambda: len({record["path"] for record in source.records if record["value"] >= 1}) == 1100)
        assert source.troubles() == ""


def test_history_and_the_stream_agree(node, tmp_path):
    node.tell("add", "Kiln/Heat", True)
    start = this_second() + SECOND
    values = [(start + n * 1000, n + 1.0) for n in range(2300)]
    node.tell("write", "Kiln/Heat", values[:2200])
    with Source(tmp_path, node, "Kiln", "run") as source:
        source.until(lambda: len(source.records) >= 2200)
        node.tell("write", "Kiln/Heat", values[2200:])
        source.until(lambda: source.of("Kiln/Heat")[-1][1] == 2300)
    with Source(tmp_path, node, "Kiln") as again:
        again.records = source.records
        again.read_all()
    assert [each[:2] for each in again.of("Kiln/Heat") if each[1] != 0.5] == values
