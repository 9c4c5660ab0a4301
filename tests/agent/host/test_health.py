from headrace.host.health import Health
from headrace_proto.v1.source_pb2 import SEVERITY_WARNING, STATE_RUNNING, SourceServiceStatusResponse


def test_a_rising_count_is_not_logged_at_every_step_but_another_cause_is(caplog):
    health = Health()
    for reason in "2 rows were bad: x", "1,002 rows were bad: x", "3 rows were bad: y":
        status = SourceServiceStatusResponse(state=STATE_RUNNING)
        status.tables.add(name="m").findings.add(severity=SEVERITY_WARNING, reason=reason)
        health.log_changes(status)
    assert [text for text in caplog.messages if "bad" in text] == ["m: 2 rows were bad: x.", "m: 3 rows were bad: y."]


def test_a_count_with_its_latest_example_is_not_logged_at_every_step(caplog):
    health = Health()
    for reason in "Left out: 1, last at 08:00: x", "Left out: 1,002, last at 08:01: y":
        status = SourceServiceStatusResponse(state=STATE_RUNNING)
        status.tables.add(name="m").findings.add(severity=SEVERITY_WARNING, reason=reason)
        health.log_changes(status)
    assert [text for text in caplog.messages if "Left" in text] == ["m: Left out: 1, last at 08:00: x."]
