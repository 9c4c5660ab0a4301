"""The first page: how much flows, how late it is, and what needs attention."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from starlette.responses import Response

from headrace.site_config.load import Configuration
from headrace_launcher.runtime.status import Report
from headrace_launcher.runtime.trends import Observation, Rate, Trends
from headrace_launcher.web.console.alerts import alerts_of, backlog_age
from headrace_launcher.web.console.page_request import PageRequest, Routes

MAX_ALERTS = 50


def _per_second(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 or not rate else f"{rate:.1f}" if rate >= 0.1 else "< 0.1"


def _rate(rates: dict[str, Rate], name: str) -> str:
    return _per_second(rates[name].per_second) if name in rates else "–"


def _curve(observations: Sequence[Observation]) -> str:
    """A polyline, in a box of 100 by 20."""
    top, steps = (
        max((observation.values_per_second for observation in observations), default=0) or 1,
        max(len(observations) - 1, 1),
    )
    return " ".join(
        f"{100 * n / steps:.1f},{19 - 18 * s.values_per_second / top:.1f}" for n, s in enumerate(observations)
    )


def _source(source: Report, configuration: Configuration, trends: Trends) -> Report:
    tables, configured = source["tables"], configuration.sources.get(source["name"])
    loading = [table for table in tables if not table["lastPass"] and table["passRows"]]
    return source | {
        "type": configured.entry.type.casefold() if configured else "",
        "rate": _rate(trends.sources, source["name"]),
        "lag": min((table["lagSeconds"] for table in tables if table["lagSeconds"] is not None), default=None),
        "sent": sum(table["valuesSent"] for table in tables),
        "loaded": sum(table["passRows"] for table in loading),
        "stopped_tables": sum(any(f["severity"] == "fault" for f in table["findings"]) for table in tables),
    }


def _target(target: Report, configuration: Configuration, trends: Trends) -> Report:
    configured = configuration.targets.get(target["name"])
    return target | {
        "type": configured.type if configured else "",
        "rate": _rate(trends.targets, target["name"]),
    }


async def _context(request: PageRequest) -> dict[str, Any]:
    report, trends, configuration = await request.report(), request.agent.trends, request.agent.supervisor.configuration
    alerts, observations = alerts_of(report, trends), trends.observations
    return {
        "report": report,
        "alerts": alerts[:MAX_ALERTS],
        "further_alerts": len(alerts[MAX_ALERTS:]),
        "severities": Counter(alert.severity for alert in alerts),
        "sources": [_source(source, configuration, trends) for source in report["sources"]],
        "targets": [_target(target, configuration, trends) for target in report["targets"]],
        "has_targets": bool(configuration.targets),
        "rate": _per_second(observations[-1].values_per_second if observations else 0),
        "curve": _curve(observations),
        "lag": backlog_age(report),
        "room_lasts": trends.room_lasts(report["spool"]["maxBytes"], backlog_age(report)),
    }


async def show(request: PageRequest) -> Response:
    return await request.render("overview.html", **await _context(request))


async def update(request: PageRequest) -> Response:
    return await request.render("overview_part.html", **await _context(request))


ROUTES: Routes = {("GET", "/"): show, ("GET", "/overview"): update}
