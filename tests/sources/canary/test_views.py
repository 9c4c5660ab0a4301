from datetime import UTC, datetime
from decimal import Decimal

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from headrace.base.clock import wall_clock
from headrace.clients.certificates import KeyPair
from headrace.errors import Fault, Unreachable
from headrace.sources.canary.settings import CanarySettings
from headrace.timestamps.units import SECOND
from tests.simulators.canary import ANONYMOUS, NO_DATA, PAGE, TOKEN, Views
from tests.support.hosted import Hosted
from tests.support.proxy import Proxy
from tests.support.servers import LOOPBACK


@pytest.fixture
def views():
    with Views() as server:
        yield server


@pytest.fixture
def then():
    """A minute ago, in Canary's nanoseconds."""
    return (wall_clock() - 60 * SECOND) * 1000


def hosted(folder, server, mode="once", nodes=("H.Line",), **more):
    config = {"host": LOOPBACK, "port": server.port, "useTls": False, "auth": {"identityToken": TOKEN}}
    config |= {"topics": {node: {"nodePath": node} for node in nodes}, "heartbeatInterval": 0.05, "startFrom": 3600}
    return Hosted(folder, "canary", config | more, mode)


def values(source):
    return sorted(record["value"] for record in source.records)


def test_every_page_of_every_tag_is_read_and_the_id_is_released(tmp_path, views, then):
    written = [(f"T{tag}", then + n * 1000, n) for tag in range(2 * PAGE + 1) for n in range(2 * PAGE + tag)]
    for tag, time, value in written:
        views.write(f"H.Line.{tag}", time, value)
    with hosted(tmp_path, views, clientName="Mill") as source:
        found = [(record["path"], record["tsSource"], record["value"]) for record in source.read_all()]
        assert list(views.clients.values()) == ["Mill"]
    assert sorted(found) == sorted((f"plant/H.Line/{tag}", time // 1000, value) for tag, time, value in written)
    assert views.clients == {}


def test_each_kind_of_value_is_kept_and_live_equals_history(tmp_path, views, then):
    cases = {
        "bool": (False, False),
        "int8": (-128, -128),
        "int16": (-5, -5),
        "int64": (-(2**63), -(2**63)),
        "uint8": (0, 0),
        "uint16": (65535, 65535),
        "uint32": (2**32 - 1, 2**32 - 1),
        "uint64": (2**64 - 1, 2**64 - 1),
        "float": (0.1, Decimal("0.1")),
        "double": (0.1 + 0.2, Decimal("0.30000000000000004")),
        "string": ("blå 水".encode() + b"\xff", "blå 水\ufffd"),
        "decimal": (bytes(16), None),
    }
    for kind, (value, _) in cases.items():
        views.write(f"H.Line.{kind}", then + 700, value, kind, quality=0x0156)
    views.write("H.Line.gap", then + 700, 0, quality=NO_DATA)
    with hosted(tmp_path, views, "run") as source:
        poller = source.until(lambda: source.session.scheduler.tables)[0].poller
        source.until(lambda: poller._pushed_until and poller.caught_up and source.turn() != 0)
        assert "decimal" in source.session.ledgers[0].table.troubles[0].text
    found = {r["path"].rpartition("/")[2]: (r["value"], r["quality"]) for r in source.records}
    expected = {kind: (sent, 0 if sent is None else 0x56) for kind, (_, sent) in cases.items()}
    assert found == expected | {"gap": (None, 0)}
    assert found["bool"][0] is False
    assert [record["tsSource"] for record in source.records] == [then // 1000] * len(found)


def test_topics_give_paths_and_labels(tmp_path, views):
    views.add("H.Line.Speed", **{"Description": "Belt", "Eng Units": "m/s"})
    views.add("H.Line.Oven.Heat")
    shallow = {"nodePath": "h.line", "includeSubNodes": False}
    topics = {"a": shallow, "b": shallow, "c": {"nodePath": "H"}, "d": {"nodePath": "H.Nowhere"}}
    with hosted(tmp_path, views, "answer", topics=topics) as source:
        line, view, broken = source.link.connector.catalog()
    assert (line.shape.name, line.labels) == ("h.line", {"Speed": ("Belt", "m/s")})
    assert view.labels == {"Line.Oven.Heat": ("", ""), "Line.Speed": ("Belt", "m/s")}
    assert 'no tag under "H.Nowhere"' in broken.fault.reason


def test_late_and_revised_values_are_sent_once(tmp_path, views, then):
    views.write("H.Line.A", then, 1)
    with hosted(tmp_path, views) as source:
        source.read_all()
    views.write("H.Line.A", then, 2)
    views.write("H.Line.A", then - 10**9, 3)
    for expected in ([2, 3], []):
        with hosted(tmp_path, views) as source:
            source.read_all()
        assert values(source) == expected


def test_tags_that_fail_appear_or_vanish_stop_no_other(tmp_path, views, then):
    for tag, value in (("H.Line.A", 1), ("H.Line.Gone", 2), ("H.Line.Locked", -1), ("Other.B", 3)):
        views.write(tag, then, value)
    views.unreadable.add("H.Line.Locked")
    views.broken_views.add("Other")
    with hosted(tmp_path, views, "run", ["h.LINE", "Other"]) as source:
        source.until(lambda: values(source) == [1, 2, 3] and len(source.session.ledgers[0].table.troubles) == 2)
        assert all("Locked" in note.text for note in source.session.ledgers[0].table.troubles)
        assert list(source.session.ledgers[0].state.backlog.unread) == ["Locked"]
        views.remove("H.Line.Gone")
        views.write("H.Line.New", then, 4)
        source.session.scheduler.refresh(source.link.connector.catalog())
        source.until(lambda: any("H.Line.New" in tags for _, tags, _ in views.subscriptions))
        views.write("H.Line.New", then + 1000, 5)
        source.until(lambda: 4 in values(source) and 5 in values(source))
    assert values(source) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("expiry", ["status", grpc.StatusCode.UNKNOWN, grpc.StatusCode.UNAUTHENTICATED])
def test_history_is_read_with_a_new_id_when_the_old_has_expired(tmp_path, views, then, expiry):
    views.write("H.Line.A", then, 1)
    views.expiry = expiry
    with hosted(tmp_path, views) as source:
        source.session.refresh()
        views.expire()
        source.read_all()
    assert (values(source), views.calls.count("GetClientConnectionId"), views.clients) == ([1], 2, {})


def test_the_id_is_kept_alive_and_its_expiry_loses_nothing(tmp_path, views, then):
    views.write("H.Line.A", then, 1)
    with hosted(tmp_path, views, "run") as source:
        source.until(lambda: source.records and views.calls.count("KeepaliveClientConnectionId") > 1)
        views.expire()
        views.write("H.Line.A", then + 1000, 2)
        views.write("H.Line.A", then + 2000, 3)
        with pytest.raises(Unreachable, match="expired"):
            source.until(lambda: False)
        source.session.disconnect()
        source.until(lambda: values(source) == [1, 2, 3])
    assert views.clients == {}


def test_a_silent_link_ends_the_stream(tmp_path, views, then):
    views.write("H.Line.A", then, 1)
    with Proxy(views.port) as proxy, hosted(tmp_path, proxy, "answer") as source:
        connector = source.link.connector
        connector.catalog()

        def fall_silent(*_):
            vars(source.link.settings)["command_timeout"] = 0.1  # only now, so that a busy machine can connect
            proxy.hold()

        with pytest.raises(Unreachable, match="has not answered Keepalive"):
            connector.streams()[""](fall_silent)
        proxy.cut()


def test_refusals_name_their_cause(tmp_path, views):
    views.add("H.Line.A")
    with hosted(tmp_path, views, "answer", auth={"enabled": False, "identityToken": TOKEN}) as source:
        with pytest.raises(Fault, match=r"anonymous user.*auth\.identityToken"):
            source.link.connector.catalog()
        views.tokens, views.licences = {ANONYMOUS}, 0
        with pytest.raises(Unreachable, match="no free licence"):
            source.link.connector.catalog()
        views.licences = 1
        assert list(source.link.connector.catalog()[0].labels) == ["A"]


def issue(folder, name):
    """A server's pair, and the file of the authority that issued it."""
    pem, keys = serialization.Encoding.PEM, [ec.generate_private_key(ec.SECP256R1()) for _ in range(2)]
    names = [x509.Name.from_rfc4514_string(f"CN={each}") for each in ("Authority", name)]
    span = datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC)
    signing = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    extensions = (
        [x509.BasicConstraints(True, None), signing, x509.SubjectKeyIdentifier.from_public_key(keys[0].public_key())],
        [x509.SubjectAlternativeName([x509.DNSName(name)])],
    )
    for file, subject, key, own in zip(("ca.pem", "server.pem"), names, keys, extensions, strict=True):
        builder = x509.CertificateBuilder(names[0], subject, key.public_key(), x509.random_serial_number(), *span)
        for extension in [*own, x509.AuthorityKeyIdentifier.from_issuer_public_key(keys[0].public_key())]:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        (folder / file).write_bytes(builder.sign(keys[0], hashes.SHA256()).public_bytes(pem))
    key = keys[1].private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "server.key").write_bytes(key)
    return KeyPair(folder / "server.pem", folder / "server.key"), str(folder / "ca.pem")


def test_the_token_goes_only_to_a_trusted_certificate(tmp_path):
    pair, authority = issue(tmp_path, "canary.test")
    with Views(pair) as views:
        views.add("H.Line.A")

        def tags(**trust):
            with hosted(tmp_path, views, "answer", useTls=True, **trust) as source:
                return list(source.link.connector.catalog()[0].labels)

        for trust, words in (({}, "Set caFile"), ({"caFile": authority}, "mismatch")):
            with pytest.raises(Fault, match=f"not trusted.*{words}"):
                tags(**trust)
        assert views.calls == []
        assert tags(caFile=authority, tlsVerify="issuer") == tags(tlsVerify="none") == ["A"]


def test_the_settings_of_timebase_connect_load():
    given = {"Host": "Canary", "Port": 55251, "UseTls": True, "ClientName": "Mill", "Auth": {"Enabled": False}}
    given |= {"DefaultLookback": "01:00:00", "HeartbeatInterval": "00:00:05", "AllowedLatency": "00:00:05"}
    given |= {"DataCallTimeout": "00:03:00", "Topics": {"a": {"NodePath": "H.Line", "IncludeSubNodes": False}}}
    settings = CanarySettings.model_validate(given)
    assert (settings.endpoint("other").host, settings.command_timeout) == ("canary", 180)
    assert settings.nodes == {"H.Line": False}
