"""What needs attention, worst first.

The first page: how much flows, how late it is, and what needs attention.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from starlette.responses import Response

from headrace.base.text import counted, duration
from headrace.site_config.load import Configuration
from headrace_launcher.runtime.status import Rate, Report, Sample, Trends
from headrace_launcher.web.console.request import Routes, Visit, url

_SEVERITIES = ["fault", "warning", "note"]
_NEARLY_FULL = 0.8
_SOON = 24 * 3600


class Alert(NamedTuple):
    severity: str
    reason: str
    remedy: str = ""
    about: str = ""
    href: str = ""


def backlog_age(report: Report) -> float:
    return max((float(target["lagSeconds"]) for target in report["targets"]), default=0.0)


def alerts_of(report: Report, trends: Trends) -> list[Alert]:
    found = [*_of_agent(report), *_of_spool(report, trends)]
    found += [alert for source in report["sources"] for alert in _of_source(source, trends)]
    found += [alert for target in report["targets"] for alert in _of_target(target)]
    return sorted(found, key=lambda alert: _SEVERITIES.index(alert.severity))


def _of_agent(report: Report) -> Iterator[Alert]:
    if (configuration := report["configuration"])["reason"]:
        reason = f"An edit was refused, and the running configuration stays in force.\n{configuration['reason']}"
        yield Alert("fault", reason, configuration["remedy"], "Configuration")
    for warning in report["web"]["warnings"]:
        yield Alert("warning", warning["reason"], warning["remedy"], "Web port", "/instance")
    for note in report["notes"]:
        yield Alert(**note, about="Targets", href="/targets")


def _of_spool(report: Report, trends: Trends) -> Iterator[Alert]:
    spool = report["spool"]
    if not spool["running"]:
        if spool["reason"]:
            yield Alert("fault", spool["reason"], "It will be started again. Until then the sources wait.", "Spool")
        return
    for warning in spool["warnings"]:
        yield Alert("warning", warning["reason"], warning["remedy"], "Spool")
    share, lasts = spool["heldBytes"] / spool["maxBytes"], trends.room_lasts(spool["maxBytes"], backlog_age(report))
    if share >= _NEARLY_FULL or (lasts is not None and lasts < _SOON):
        outlook = "" if lasts is None else f", and at this rate its room will last {duration(lasts)}"
        remedy = "Mend the target that is behind, or raise spool.maxSize. When the spool is full, the sources wait."
        yield Alert("warning", f"It is {share:.0%} full{outlook}", remedy, "Spool", "/targets")


def _of_source(source: Report, trends: Trends) -> Iterator[Alert]:
    alias, state = source["name"], source["state"]
    href = url("/source", alias=alias)
    if source["reason"] and state != "Stopped":
        severity = {"Running": "note", "Connecting": "warning"}.get(state, "fault")
        yield Alert(severity, source["reason"], source["remedy"], alias, href)
    elif state == "Running" and (rhythm := trends.rhythms.get(alias)) and (silence := rhythm.silence):
        reason = f"No new row for {duration(silence.seconds)}. One usually comes within {duration(silence.usual_gap)}."
        yield Alert("warning", reason, "The source answers, so check whatever writes to it.", alias, href)
    for finding in source["findings"]:
        yield Alert(**finding, about=alias, href=href)
    for table in source["tables"]:
        for finding in table["findings"]:
            yield Alert(**finding, about=f"{alias}/{table['name']}", href=href)


def _of_target(target: Report) -> Iterator[Alert]:
    name = target["name"]
    if target["reason"]:
        yield Alert("fault", target["reason"], target["remedy"], name, "/targets")
    if count := target["setAsideValues"]:
        reason = f"{counted(count, 'value')} set aside. {target['setAsideReason']}"
        yield Alert("warning", reason, f"Mend the cause, then run `headrace spool retry {name}`.", name, "/targets")


MAX_ALERTS = 50


def _per_second(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 or not rate else f"{rate:.1f}" if rate >= 0.1 else "< 0.1"


def _rate(rates: dict[str, Rate], name: str) -> str:
    return _per_second(rates[name].per_second) if name in rates else "–"


def _curve(samples: Sequence[Sample]) -> str:
    """A polyline's points, in a box of 100 by 20."""
    top, steps = max((sample.values_per_second for sample in samples), default=0) or 1, max(len(samples) - 1, 1)
    return " ".join(f"{100 * n / steps:.1f},{19 - 18 * s.values_per_second / top:.1f}" for n, s in enumerate(samples))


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
        "state": "Removed" if not target["configured"] else "Failing" if target["reason"] else "Working",
        "rate": _rate(trends.targets, target["name"]),
    }


async def _context(visit: Visit) -> dict[str, Any]:
    report, trends, configuration = await visit.report(), visit.agent.trends, visit.agent.supervisor.configuration
    alerts, samples = alerts_of(report, trends), trends.samples
    return {
        "report": report,
        "alerts": alerts[:MAX_ALERTS],
        "further_alerts": len(alerts[MAX_ALERTS:]),
        "severities": Counter(alert.severity for alert in alerts),
        "sources": [_source(source, configuration, trends) for source in report["sources"]],
        "targets": [_target(target, configuration, trends) for target in report["targets"]],
        "has_targets": bool(configuration.targets),
        "rate": _per_second(samples[-1].values_per_second if samples else 0),
        "curve": _curve(samples),
        "lag": backlog_age(report),
        "room_lasts": trends.room_lasts(report["spool"]["maxBytes"], backlog_age(report)),
    }


async def show(visit: Visit) -> Response:
    return await visit.render("overview.html", **await _context(visit))


async def update(visit: Visit) -> Response:
    return await visit.render("overview_part.html", **await _context(visit))


ROUTES: Routes = {("GET", "/"): show, ("GET", "/overview"): update}
