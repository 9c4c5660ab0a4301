"""What the overview says needs attention. No agent runs."""

from headrace_launcher.runtime.trends import Trends
from headrace_launcher.web.console.alerts import alerts_of
from headrace_proto.v1.source_pb2 import SourceServiceStatusResponse, TableStatus
from headrace_proto.v1.spool_pb2 import SpoolServiceStatusResponse


def test_rates_survive_a_restart_and_a_filling_spool_and_a_silent_source_are_alerts():
    trends = Trends()
    for now in range(2, 202, 2):
        table = TableStatus(values_sent=10 * (now if now < 190 else now - 188), newest=min(now, 100) * 10**6)
        sources = {"plant": SourceServiceStatusResponse(tables=[table])}
        trends.note(now, sources, SpoolServiceStatusResponse(held_bytes=1000 * max(now - 150, 0)))
    assert trends.sources["plant"].per_second == 10
    assert trends.room_lasts(650_000, backlog_age=1) is None
    report = {
        "configuration": {"reason": ""},
        "web": {"warnings": [{"reason": "The certificate expires", "remedy": ""}]},
        "notes": [],
        "spool": {"running": True, "warnings": [], "heldBytes": 50_000, "maxBytes": 650_000},
        "sources": [{"name": "plant", "state": "Running", "reason": "", "findings": [], "tables": []}],
        "targets": [
            {"name": "out", "state": "Failing", "reason": "Down", "remedy": "", "lagSeconds": 50, "setAsideValues": 0}
        ],
    }
    assert [alert[:2] for alert in alerts_of(report, trends)] == [
        ("fault", "Down"),
        ("warning", "The certificate expires"),
        ("warning", "It is 8% full, and at this rate its room will last 10 min"),
        ("warning", "No new row for 100 s. One usually comes within 2 s."),
    ]


def test_what_is_still_starting_is_not_called_well():
    report = {
        "configuration": {"reason": ""},
        "web": {"warnings": []},
        "notes": [],
        "spool": {"running": False, "reason": ""},
        "sources": [{"name": "plant", "state": "Connection Fault", "reason": "", "findings": [], "tables": []}],
        "targets": [],
    }
    found = [(alert.severity, alert.about) for alert in alerts_of(report, Trends())]
    assert found == [("fault", "plant"), ("warning", "Spool")]
