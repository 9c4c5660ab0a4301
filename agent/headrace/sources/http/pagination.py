"""Reads all the pages of a reply, or none: a caller never sees part of one."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urljoin

from headrace.clients.http_replies import HttpError, Reply, TooLarge
from headrace.connector.contract import Note
from headrace.connector.troubles import Troubles
from headrace.errors import Busy, Fault
from headrace.sources.http.client import Call, RestClient, Waits
from headrace.sources.http.jsonpath import Query
from headrace.sources.http.records import MAX_VALUES, Page, Reader, Record, too_many_values
from headrace.sources.http.settings import Endpoint, Pagination

_USUAL_LIMIT = 100
_WALKS = 3
_LINK = re.compile(r"<([^<>]*)>([^<]*)")
_NEXT = re.compile(r""";\s*rel\s*=\s*(?:"(?:[^"]*\s)?next(?:\s[^"]*)?"|'?next\b)""", re.IGNORECASE)
_SAYS_MORE = ("next", "hasmore", "nextpage", "nextcursor", "nextpagetoken", "nextlink", "odatanextlink")


@dataclass
class _Walk:
    pages: list[list[Record]] = field(default_factory=list)
    totals: list[int] = field(default_factory=list)
    digests: set[int] = field(default_factory=set)
    items: int = 0
    longest: int = 0
    values: int = 0

    @property
    def records(self) -> list[Record]:
        return [record for page in self.pages for record in page]

    def without_repeats(self) -> list[Record]:
        """Leaves out what an earlier page had. Equal records within a page are all kept."""
        seen: set[int] = set()
        kept = []
        for page in self.pages:
            kept += [record for record in page if record.identity not in seen]
            seen.update(record.identity for record in page)
        return kept


class Pages:
    def __init__(self, client: RestClient, reader: Reader, endpoint: Endpoint, troubles: Troubles) -> None:
        self._client = client
        self._reader = reader
        self._settings = endpoint.pagination
        self._empty_status = endpoint.empty_status
        self._has_range = endpoint.has_range
        self._troubles = troubles
        self._has_seen_a_cursor = False
        self.patience = 0.0
        """How long to sit out the server's pauses for one page."""

    def first_reply(self, call: Call) -> Waits[Reply]:
        return self._send(self._asking(call, {}))

    def first(self, call: Call) -> Waits[list[Record]]:
        reply = yield from self.first_reply(call)
        page = self._reader.page(reply)
        if not self._settings and (_next_link(reply) or _says_more(page.document)):
            self._troubles.show("pages", Note("The reply seems to have further pages", "Set pagination.", True))
        return page.records

    def all(self, call: Call) -> Waits[list[Record]]:
        """Records that come or go meanwhile move the others across the pages' edges, so the start is read again."""
        if not self._settings:
            return (yield from self.first(call))
        before = None
        for _ in range(_WALKS):
            walk = yield from self._walk(call, self._settings)
            records, distinct = walk.records, walk.without_repeats()
            identities = [record.identity for record in records]
            if len(walk.pages) < 2 or self._settings.type == "cursor" or identities == before:
                return records
            start = [record.identity for record in (yield from self.first(call))]
            has_moved = start[:1] != identities[:1]
            has_lost = walk.totals != sorted(walk.totals) or (has_moved and not set(start[:1]).isdisjoint(identities))
            has_gained = has_moved and not set(start).issubset(identities)
            if not has_lost and (has_gained or len(distinct) == len(records)):
                return distinct
            before = identities
        raise Busy("Its records keep moving between pages while they are read", "Raise pageSize, or use a cursor.")

    def _send(self, call: Call) -> Waits[Reply]:
        try:
            return (yield from self._client.send(call, self.patience))
        except HttpError as refusal:
            if refusal.status == self._empty_status:
                return refusal.reply
            if refusal.status == 404 and self._has_range:
                refusal.remedy = "Check baseUrl and path. If it answers so for an empty range, set emptyStatus to 404."
            raise

    def _walk(self, first: Call, settings: Pagination) -> Waits[_Walk]:
        walk, asked = _Walk(), set()
        call: Call | None = self._asking(first, {})
        while call:
            asked.add(repr(call))
            try:
                reply = yield from self._send(call)
            except HttpError as refusal:
                if len(asked) == 1:
                    raise
                self._accept_as_the_end(refusal, walk, settings)
                break
            page = self._reader.page(reply)
            if self._is_repeated(page, walk, settings):
                break
            if len(asked) > settings.max_pages + (not page.items):
                reason = f"The reply has more than {settings.max_pages:,} pages"
                raise TooLarge(reason, "Raise pagination.maxPages or pageSize.")
            _add(walk, page, _total(reply, page, settings))
            call = self._following(first, reply, page, walk, settings)
            if repr(call) in asked:  # an empty page that points at itself is how some feeds end
                if page.items:
                    raise Fault("The server gives the same next page again", "Check the pagination settings.")
                break
        if walk.totals and walk.items < min(walk.totals):
            reason = f"The pages hold {walk.items:,} records, but the server counts {min(walk.totals):,}"
            raise Fault(reason, "Check the pagination settings, and firstPage if the API counts from 0.")
        return walk

    def _accept_as_the_end(self, refusal: HttpError, walk: _Walk, settings: Pagination) -> None:
        """Many servers answer 404 for the page after the last, which shows by being short."""
        is_short = walk.items % (walk.longest or 1) or (len(walk.pages) == 1 and walk.items != settings.page_size)
        if not (settings.type == "page" and refusal.status == 404 and is_short):
            past = "If that is past the last page, set emptyStatus to 404."
            remedy = past if refusal.status == 404 else refusal.remedy
            raise Fault(f"Page {len(walk.pages) + 1} failed: {refusal.reason}", remedy) from None

    def _is_repeated(self, page: Page, walk: _Walk, settings: Pagination) -> bool:
        """Some servers give their last page for any later number. Any other repeat is a fault."""
        if not page.items or _digest(page) not in walk.digests:
            return False
        if settings.type == "page" and len(page.items) < walk.longest:
            return True
        reason, remedy = "The server gives the same page again", "Check the names of the pagination's parameters."
        if settings.type != "page" or len(walk.pages) > 1 or len(page.items) >= (settings.page_size or 0):
            raise Fault(reason, f"{remedy} If that was the last page, set pagination.totalPath.")
        self._troubles.show("pages", Note(f"{reason}, so it is taken as the only one", remedy, warning=True))
        return True

    def _following(self, first: Call, reply: Reply, page: Page, walk: _Walk, settings: Pagination) -> Call | None:
        """A short page ends nothing, since the server may have a limit below ours."""
        if settings.type == "linkheader":
            link = _next_link(reply)
            return first._replace(target=urljoin(reply.address, link)) if link else None
        if settings.type == "cursor":
            return self._by_cursor(first, reply, page, settings)
        if not page.items or (walk.totals and walk.items >= walk.totals[-1]):
            return None
        if settings.type == "page":
            return self._asking(first, {settings.page_param: settings.first_page + len(walk.pages)})
        return self._asking(first, {settings.offset_param: walk.items})

    def _by_cursor(self, first: Call, reply: Reply, page: Page, settings: Pagination) -> Call | None:
        found = Query(settings.cursor_path).values(page.document)
        self._has_seen_a_cursor |= bool(found)
        if self._has_seen_a_cursor:
            self._troubles.clear("pages")
        elif len(page.items) == settings.page_size or _says_more(page.document):
            note = Note(f"{settings.cursor_path} matches nothing, so only one page is read", "Check cursorPath.", True)
            self._troubles.show("pages", note)
        cursor = found[-1] if found else None
        if cursor is None or cursor is False or cursor == "":
            return None
        if "cursor_param" not in settings.model_fields_set and re.match(r"https?://|[^?]*\?.*=", str(cursor)):
            return first._replace(target=urljoin(reply.address, cursor))
        return self._asking(first, {settings.cursor_param: cursor})

    def _asking(self, call: Call, place: dict[str, Any]) -> Call:
        if not (settings := self._settings):
            return call
        start = {"offsetlimit": {settings.offset_param: 0}, "page": {settings.page_param: settings.first_page}}
        size = settings.page_size or (_USUAL_LIMIT if settings.type == "offsetlimit" else None)
        more = start.get(settings.type, {}) | ({settings.page_size_param: size} if size else {}) | place
        return call._replace(body=call.body | more) if settings.in_body else call.with_query(more)


def _add(walk: _Walk, page: Page, total: int | None) -> None:
    if page.items:
        walk.pages.append(page.records)
        walk.digests.add(_digest(page))
    walk.totals += [] if total is None else [total]
    walk.items, walk.longest = walk.items + len(page.items), max(walk.longest, len(page.items))
    walk.values += sum(len(record.values) + 1 for record in page.records)
    if walk.values > MAX_VALUES:
        raise too_many_values()


def _digest(page: Page) -> int:
    return hash(repr(page.items))


def _total(reply: Reply, page: Page, settings: Pagination) -> int | None:
    found = Query(settings.total_path).values(page.document) if settings.total_path else []
    text = str(found[0]) if found else reply.headers.get("x-total-count", "")
    if text.isdecimal() and len(text) < 20:
        return int(text)
    if settings.total_path and page.items:
        raise Fault(f"{settings.total_path} is no count of records in the reply", "Check pagination.totalPath.")
    return None


def _next_link(reply: Reply) -> str | None:
    links = _LINK.findall(reply.headers.get("link", ""))
    return next((address for address, parameters in links if _NEXT.search(parameters)), None)


def _says_more(document: Any) -> bool:
    members = document.items() if isinstance(document, dict) else ()
    return any(value and re.sub(r"[\W_]", "", name).lower() in _SAYS_MORE for name, value in members)
