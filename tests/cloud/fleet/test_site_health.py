"""What is made of heartbeats, with the clock passed in, and what a heartbeat may say."""

import pytest

from headrace.errors import ConfigError
from headrace.grpc_kafka.heartbeat import spool_condition
from headrace.host.health import condition
from headrace_cloud.fleet.broker_login import site_access
from headrace_cloud.fleet.endpoint import TRIES, WINDOW, Tries
from headrace_cloud.fleet.site_health import Beat, Moment, Standing, judge
from headrace_cloud.fleet.webhook import webhook_url
from headrace_cloud.settings import kafka_settings
from headrace_launcher.runtime.data_folder import DataFolder
from headrace_proto.v1 import source_pb2 as pb
from headrace_proto.v1 import spool_pb2

NOW = 1_800_000_000
CURRENT, BEHIND = Moment(NOW, NOW - 2, 60), Moment(NOW, NOW - 900, 60)


def beat(made, landed=None, slow=0, known_slow=0, source="plant", uptime=5000, **meta):
    """Made and landed so many seconds ago, by a clock that is `slow`."""
    landed = made if landed is None else landed
    return Beat(source, NOW - made - slow, NOW - landed, known_slow, {"state": "Running", "uptime": uptime} | meta)


def site(*beats, moment=CURRENT, **standing):
    return judge("s", Standing(**standing), {f"a{n}-1": [own] for n, own in enumerate(beats)}, moment)


@pytest.mark.parametrize(
    ("heartbeat", "moment", "state"),
    [
        (beat(5), CURRENT, "online"),
        (beat(70), CURRENT, "silent"),
        (beat(5, slow=-86400), CURRENT, "online"),
        (beat(70, slow=-86400), CURRENT, "silent"),
        (beat(5, slow=86400), CURRENT, "unknown"),
        (beat(5, slow=86400, known_slow=86400), CURRENT, "online"),
        (beat(70, slow=86400, known_slow=86400), CURRENT, "silent"),
        (beat(3600, landed=1), CURRENT, "unknown"),
        (beat(3600, landed=70), CURRENT, "silent"),
        (beat(905), BEHIND, "unknown"),
        (beat(5000), BEHIND, "silent"),
        (beat(5), BEHIND, "online"),
        (beat(900, landed=1, known_slow=899), BEHIND, "unknown"),
    ],
)
def test_no_clock_backlog_or_lag_gives_a_false_state(heartbeat, moment, state):
    assert site(heartbeat, moment=moment).state == state


@pytest.mark.parametrize(
    ("old", "new", "is_duplicated"),
    [
        (beat(2), beat(1, uptime=20), True),
        (beat(2, slow=900, known_slow=900), beat(1, uptime=20, slow=-900), True),
        (beat(25), beat(1, uptime=20), False),  # replaced, or restarted
        (beat(25, landed=1), beat(1, uptime=20), False),  # the old start's last heartbeat waited in the spool
        (beat(25), beat(1, uptime=20, slow=40), False),
        (beat(2, state="Stopped"), beat(1, uptime=20), False),
        (beat(70), beat(1), False),
    ],
)
def test_two_agents_are_those_that_ran_at_once(old, new, is_duplicated):
    found = site(old, new)
    assert (found.state, found.is_duplicated, bool(found.faults)) == ("online", is_duplicated, is_duplicated)


def test_enrolment_makes_a_site_pending_or_revoked():
    assert site(admitted=NOW - 9, open_until=NOW - 1).notes == ["Its package has expired unused"]
    assert site(beat(500), admitted=NOW - 9).state == "pending"
    assert site(beat(500), admitted=NOW - 900).state == "silent"
    assert site(beat(30), revoked=NOW - 20).faults == []
    still_sending = site(beat(1), revoked=NOW - 20)
    assert (still_sending.state, still_sending.faults) == ("revoked", ["It has sent heartbeats since it was revoked"])


def test_a_source_that_falls_silent_is_a_fault_and_one_that_was_removed_or_is_reconnecting_is_not():
    beats = [
        beat(1, state="Connecting", fault="connection", uptime="junk"),
        beat(200, source="crashing"),
        beat(200, source="removed", state="Stopped"),
    ]
    found = judge("s", Standing(), {"a": beats}, CURRENT)
    assert found.agents[0].sources == {"crashing": "Silent", "plant": "Connecting"}
    assert found.faults == ['The source "crashing" sends no heartbeat']


@pytest.mark.parametrize("state", ["RUNNING", "CONNECTING", "CONNECTION_FAULT", "CONFIG_FAULT"])
def test_a_heartbeat_quotes_no_message_and_stays_small(state):
    words = {"reason": "SELECT secret FROM t as reader@db.plant", "remedy": "Check db.plant"}
    finding = pb.Finding(severity=pb.SEVERITY_FAULT, **words)
    tables = [pb.TableStatus(name=f"t{number}" * 500, findings=[finding]) for number in range(1000)]
    told = condition(pb.SourceServiceStatusResponse(state=f"STATE_{state}", tables=tables, findings=[finding], **words))
    assert told["fault"]
    assert told["faultyTableCount"] == 1000
    assert "db.plant" not in str(told)
    assert len(str(told)) < 800


@pytest.mark.parametrize(
    ("held", "target", "severities"),
    [
        (49, {}, []),
        (50, {}, ["minor"]),
        (96, {}, ["critical"]),
        (1, {"reason": "It does not answer"}, ["minor"]),
        (1, {"reason": "It does not answer", "oldest_pending": (NOW - 30) * 10**6}, []),
        (1, {"reason": "Backfill has spent its budget", "last_delivery": (NOW - 9) * 10**6}, []),
    ],
)
def test_a_spool_that_is_filling_is_a_fault(held, target, severities):
    targets = [{"pending_values": 5, "oldest_pending": (NOW - 900) * 10**6} | target]
    spool = spool_pb2.SpoolServiceStatusResponse(held_bytes=held, max_bytes=100, targets=targets)
    assert [alert.severity for alert in site(beat(1, **spool_condition(spool, NOW * 10**6))).alerts] == severities


def test_an_agent_id_keeps_its_first_part_and_outlasts_a_folder_that_cannot_be_written(tmp_path):
    first, second = (DataFolder(tmp_path).new_agent_id().split("-") for _ in range(2))
    assert first[0] == second[0]
    assert first[1] != second[1]
    assert DataFolder(tmp_path / "missing").new_agent_id().split("-")[0] != first[0]


def test_failed_tries_are_limited_by_address_for_a_time():
    tries = Tries()
    for _ in range(3 * TRIES):
        assert tries.take("a", 0) == 0
        tries.give_back("a")
    assert [tries.take("a", 1) for _ in range(TRIES + 1)] == [0] * TRIES + [WINDOW - 1]
    assert tries.take("b", 1) == tries.take("a", WINDOW) == 0


CLOUD = {"KAFKA_BROKERS": "inner:9093", "KAFKA_SASL_USERNAME": "admin", "KAFKA_SASL_PASSWORD": "cloud-secret"}


@pytest.mark.parametrize(
    ("variables", "login", "expected"),
    [
        ({}, "own", {"brokers": "inner:9093", "tls": True, "saslMechanism": "SCRAM-SHA-512"}),
        ({"SITE_KAFKA_BROKERS": "outer:9092"}, "none", {"brokers": "outer:9092", "tls": False}),
        ({"SITE_KAFKA_SASL_USERNAME": "all", "SITE_KAFKA_SASL_PASSWORD": "p"}, "shared", {"saslMechanism": "PLAIN"}),
    ],
)
def test_sites_never_get_the_clouds_own_login(variables, login, expected):
    access = site_access(kafka_settings("", "", CLOUD), CLOUD | variables)
    assert access.login == login
    assert expected.items() <= access.target.items()
    assert not {"admin", "cloud-secret"} & set(access.target.values())


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"SITE_KAFKA_SASL_USERNAME": "all"}, "SITE_KAFKA_SASL_PASSWORD"),
        ({"SITE_KAFKA_SASL_MECHANISM": "plain"}, "needs SCRAM"),
        ({"KAFKA_TLS_CERT_FILE": "cloud.pem"}, "not handed to sites"),
        ({"SITE_KAFKA_TLS_CA_FILE": "missing.pem"}, "cannot be read"),
    ],
)
def test_unfit_settings_for_sites_are_refused(variables, cause):
    with pytest.raises(ConfigError, match=cause):
        site_access(kafka_settings("", "", CLOUD | variables), CLOUD | variables)


@pytest.mark.parametrize("url", ["alerts.example/secret", "https:///secret", "https://[secret", "ftp://a/secret"])
def test_a_bad_webhook_address_is_not_quoted(url):
    with pytest.raises(ConfigError) as refused:
        webhook_url({"FLEET_WEBHOOK_URL": url})
    assert "secret" not in str(refused.value)
