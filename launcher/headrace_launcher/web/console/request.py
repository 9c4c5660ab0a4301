"""What an address asks for: a source, a number, a page of a long list.

CSV files that a spreadsheet can open without running anything.

The templates, and what every one of them can use.

What a page's handler is given.
"""

import codecs
import csv
import io
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Generic, TypeVar, cast
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response, StreamingResponse

from headrace.base import text as wording
from headrace.errors import Fault, did_you_mean
from headrace_launcher.runtime.agent import Agent
from headrace_launcher.runtime.points.api import Points
from headrace_launcher.runtime.status import Report
from headrace_launcher.terminal import output
from headrace_launcher.web.console.sessions import Session


def url(path: str, /, **query: object) -> str:
    """Members that are None are left out, and a list is repeated."""
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, doseq=True, quote_via=quote)}" if given else path


TEMPLATES = Environment(
    loader=PackageLoader("headrace_launcher.web.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals["url"] = url
TEMPLATES.filters.update(
    number="{:,}".format,
    counted=wording.counted,
    size=wording.size,
    duration=wording.duration,
    instant=wording.instant,
    redacted=lambda text: output.safe(str(text)),
)


Kept = TypeVar("Kept")


class Refusal(Fault):
    """A fault with an HTTP status of its own."""

    def __init__(self, status: int, reason: str, remedy: str = "") -> None:
        super().__init__(reason, remedy)
        self.status = status


@dataclass
class Console:
    """One for the agent's life. The event loop is replaced when the web port moves, so keep nothing tied to it."""

    agent: Agent
    points: Points
    at_stop: ExitStack
    """Closed when the agent stops. Whatever is put here must return at once."""
    _kept: dict[object, object] = field(default_factory=dict)

    def shared(self, make: Callable[[], Kept]) -> Kept:
        """The one result of `make`, a class or a module's function, for state that outlives a request."""
        if make not in self._kept:
            self._kept[make] = make()
        return cast(Kept, self._kept[make])


@dataclass
class Visit:
    console: Console
    request: Request
    session: Session | None = None
    """None only on the pages that need no sign-in."""
    form: QueryParams = field(default_factory=QueryParams)

    @property
    def agent(self) -> Agent:
        return self.console.agent

    @property
    def points(self) -> Points:
        return self.console.points

    @property
    def query(self) -> QueryParams:
        return self.request.query_params

    @property
    def is_fetch(self) -> bool:
        """Whether console.js asks, for a part of a page."""
        return "X-Console-Fetch" in self.request.headers

    async def report(self) -> Report:
        """The document of /api/status, with secrets not yet hidden."""
        return await run_in_threadpool(self.agent.report) | {"web": self.agent.web.report()}

    async def render(self, template: str, /, status: int = 200, **context: Any) -> Response:
        given = {
            "site": self.points.site_name,
            "here": self.request.scope["path"],
            "csrf": self.session.csrf if self.session else "",
            "signed_in": self.session is not None,
            "take_flashes": self._take_flashes,
        }
        page = await run_in_threadpool(lambda: TEMPLATES.get_template(template).render(given | context))
        return HTMLResponse(page.encode(errors="replace"), status)

    def redirect(self, path: str, /, **query: object) -> Response:
        return RedirectResponse(url(path, **query), 303)

    def flash(self, text: str, severity: str = "ok") -> None:
        """Shown once, at the top of the next whole page."""
        if self.session:
            self.session.flashes.append((severity, text))

    def _take_flashes(self) -> list[tuple[str, str]]:
        if not self.session or self.is_fetch:  # the script follows a redirect once before the browser does
            return []
        taken = list(self.session.flashes)
        self.session.flashes.clear()
        return taken


Handler = Callable[[Visit], Awaitable[Response]]
Routes = dict[tuple[str, str], Handler]
"""By method and path."""


Item = TypeVar("Item")


def asked_alias(visit: Visit, fields: QueryParams) -> str:
    """Of a source that is configured, whether or not it is enabled."""
    alias, configuration = fields.get("alias", ""), visit.agent.configuration
    if alias not in (known := [*configuration.sources, *configuration.disabled]):
        remedy = did_you_mean(alias[:200], known) or "It may have been renamed or deleted. See Sources."
        raise Refusal(404, f'There is no source "{alias[:200]}"', remedy)
    return alias


def asked_number(fields: QueryParams, name: str, default: int, digits: int = 6) -> int:
    if not (text := fields.get(name)):
        return default
    if not re.fullmatch(f"[0-9]{{1,{digits}}}", text):
        raise Refusal(400, f'"{name}" is not a whole number of up to {digits} digits', "Check the address.")
    return int(text)


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: list[Item]
    number: int
    """From 1."""
    size: int
    total: int

    @property
    def skipped(self) -> int:
        return (self.number - 1) * self.size

    @property
    def has_next(self) -> bool:
        return self.skipped + self.size < self.total


def page_of(items: Iterable[Item], number: int, size: int) -> Page[Item]:
    """The last page, if there are not so many. It holds no more than one page at a time."""
    number, shown, total = max(1, number), list[Item](), 0
    for total, item in enumerate(items, 1):
        if total <= number * size:
            if len(shown) == size:
                shown = []
            shown.append(item)
    return Page(shown, min(number, max(0, total - 1) // size + 1), size, total)


_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0d\uff0b\uff1d\uff20]")
_ROWS_A_CHUNK = 1000


def _inert(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def as_csv(rows: Iterable[Sequence[str]]) -> Iterator[bytes]:
    """Every cell is quoted, or a spreadsheet that splits at semicolons would find a cell's start inside another."""
    rest = iter(rows)
    while some := list(islice(rest, _ROWS_A_CHUNK)):
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_inert, row) for row in some)
        yield text.getvalue().encode(errors="replace")


def download(name: str, chunks: Iterable[bytes]) -> Response:
    """`chunks` are taken on a thread. Without the byte order mark, Excel would not read them as UTF-8."""
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name[-150:], safe='')}.csv"}
    return StreamingResponse(chain([codecs.BOM_UTF8], chunks), media_type="text/csv", headers=headers)
