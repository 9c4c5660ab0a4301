"""A source's page, and its parts that update: its state, and its paths with their values.

A value as a page shows it.
"""

import time
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple, Self

import orjson
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from headrace.errors import Unreachable
from headrace_launcher.runtime.points.calls import Value
from headrace_launcher.runtime.points.catalog import Catalog, Listing, Point
from headrace_launcher.runtime.status import Report
from headrace_launcher.terminal import output
from headrace_launcher.web.console.request import (
    Refusal,
    Routes,
    Visit,
    as_csv,
    asked_alias,
    asked_number,
    download,
    page_of,
)

_LONGEST = 300
_GOOD, _UNCERTAIN = 192, 64


class Shown(NamedTuple):
    """chart.js takes it as an array."""

    instant: int
    text: str
    """A number keeps every digit."""
    kind: str
    """number, boolean, text or null."""
    quality: str
    is_time_in_doubt: bool

    @classmethod
    def of(cls, value: Value) -> Self:
        start = value.json[:1]
        if start in (b'"', b"{", b"["):
            kind, text = "text", output.safe(orjson.loads(value.json) if start == b'"' else value.json.decode())
        else:
            kind, text = {b"t": "boolean", b"f": "boolean", b"n": "null"}.get(start, "number"), value.json.decode()
        quality = "Good" if value.quality >= _GOOD else "Uncertain" if value.quality >= _UNCERTAIN else "Bad"
        cut = text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"
        return cls(value.instant, cut, kind, quality, value.is_time_in_doubt)


PATHS_A_PAGE = 25
MAX_SEARCH = 2000
_MOST_FINDINGS = 10
_MOST_TABLES = 200


class _Search(NamedTuple):
    catalog: Catalog
    listing: Listing
    typed: str

    def __call__(self) -> Iterator[Point]:
        """The points that have every word in their path, description or unit, in any letter case."""
        words = set(self.typed.casefold().split())
        for folder in self.listing.folders:
            for point in self.catalog.points_in(folder):
                text = " ".join([point.path, *point.about]).casefold() if words else ""
                if all(word in text for word in words):
                    yield point


async def _search(visit: Visit, alias: str) -> _Search:
    if len(typed := visit.query.get("q", "")) > MAX_SEARCH:
        raise Refusal(400, f"The search is over {MAX_SEARCH:,} characters", "Shorten it.")
    catalog = await visit.points.catalog([alias])
    return _Search(catalog, catalog.listings.get(alias, Listing()), typed)


async def _paths(visit: Visit, alias: str) -> dict[str, Any]:
    search = await _search(visit, alias)
    page = await run_in_threadpool(page_of, search(), asked_number(visit.query, "page", 1), PATHS_A_PAGE)
    try:
        values, fault = await visit.points.current(point.path for point in page.items), None
    except Unreachable as error:
        values, fault = {}, error
    return {
        "alias": alias,
        "typed": search.typed,
        "page": page,
        "lookups": search.listing.lookups,
        "is_listed": search.listing.version != 0,
        "current": {path: Shown.of(value) for path, value in values.items() if value.json},
        "values_fault": fault,
        "now": time.time(),
    }


async def _state(visit: Visit, alias: str) -> dict[str, Any]:
    starting: Report = {"state": "Connecting", "reason": "", "remedy": "", "findings": [], "tables": []}
    status = next((source for source in (await visit.report())["sources"] if source["name"] == alias), starting)
    tables = status["tables"]
    findings = [("", finding) for finding in status["findings"]]
    findings += [(table["name"], f) for table in tables for f in table["findings"] if f["reason"] != status["reason"]]
    findings.sort(key=lambda found: ["fault", "warning", "note"].index(found[1]["severity"]))
    return {
        "alias": alias,
        "source": status,
        "has_targets": bool(visit.agent.configuration.targets),
        "is_enabled": alias in visit.agent.configuration.sources,
        "description": visit.points.description_of(alias),
        "findings": findings[:_MOST_FINDINGS],
        "more_findings": findings[_MOST_FINDINGS:_MOST_TABLES],
        "tables": tables[:_MOST_TABLES],
        "loading": [table for table in tables if table["table"] and not table["lastPass"]],
        "lag": min((table["lagSeconds"] for table in tables if table["lagSeconds"] is not None), default=None),
    }


async def show(visit: Visit) -> Response:
    alias = asked_alias(visit, visit.query)
    listed = await _paths(visit, alias)
    return await visit.render("watching/source.html", **(listed | await _state(visit, alias)))


async def state(visit: Visit) -> Response:
    return await visit.render("watching/state.html", **await _state(visit, asked_alias(visit, visit.query)))


async def paths(visit: Visit) -> Response:
    return await visit.render("watching/paths.html", **await _paths(visit, asked_alias(visit, visit.query)))


async def export(visit: Visit) -> Response:
    alias = asked_alias(visit, visit.query)
    search = await _search(visit, alias)
    rows = ([point.path, *point.about] for point in search())
    return download(f"{alias} paths", as_csv(chain([["path", "description", "unit"]], rows)))


ROUTES: Routes = {
    ("GET", "/source"): show,
    ("GET", "/source/state"): state,
    ("GET", "/source/paths"): paths,
    ("GET", "/source/paths.csv"): export,
}
