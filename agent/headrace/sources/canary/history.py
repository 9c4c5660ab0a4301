"""One node of a view as a table: its tags, their labels and their history."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import partial

from google.protobuf.timestamp_pb2 import Timestamp

from headrace.connector.contract import Label
from headrace.connector.tags import Sample, TagTable
from headrace.connector.troubles import Trouble, Troubles
from headrace.connector.windows import Incomplete
from headrace.errors import Fault
from headrace.sources.canary.client import CanaryClient, CanaryError
from headrace.sources.canary.values import samples_of
from headrace.timestamps.units import SECOND
from headrace_proto.v1 import canary_pb2 as wire

MOST_TAGS = 200_000
_NAMES_A_REQUEST, _TAGS_A_REQUEST, _VALUES_A_REPLY = 1000, 100, 100_000
_TOO_MANY_TAGS = 3
_UNITS = ("engunits", "engineeringunits", "units", "unit")
_UNBROWSED = Trouble("Nodes that cannot be browsed", "Their known tags are still read. Check the view, and its rights.")
_UNLABELLED = Trouble("Nodes whose units and descriptions cannot be read", "Check the user's rights.")
_NO_HISTORY = Trouble("Tags whose history cannot be read", "Check the tags, and their rights.")


class Node(TagTable):
    troubles: Troubles

    def __init__(self, client: CanaryClient, path: str, deep: bool, chunk_limit: int) -> None:
        super().__init__(path, {}, self._history, pushed=True)
        self.shape = replace(self.shape, unique=True)
        self.path, self.deep = path, deep
        self.troubles = Troubles()
        self._client, self._chunk_limit = client, chunk_limit
        self._view, _, below = path.partition(".")
        self._prefix = below and f"{below}."
        self._described: dict[str, Label] = {}
        self._tags_a_request = _TAGS_A_REQUEST

    def refresh(self, pulse: Callable[[], None]) -> None:
        """Lists its tags anew. Raises CanaryError only if it has never had any."""
        try:
            tags = self._browse(pulse)
        except CanaryError as refusal:
            if not self.labels:
                raise
            self.troubles.replace(_UNBROWSED, {self.path: refusal.reason})
            return
        self.troubles.replace(_UNBROWSED, {})
        self.troubles.update(_NO_HISTORY, {}, self.labels.keys() - tags)
        try:
            self._describe([tag for tag in tags if tag not in self._described], pulse)
            self.troubles.replace(_UNLABELLED, {})
        except CanaryError as refusal:
            self.troubles.replace(_UNLABELLED, {self.path: refusal.reason})
        self.labels = {tag: self._described.get(tag, Label()) for tag in tags}

    def tag_of(self, full_name: str) -> str | None:
        """Views may spell the node in another letter case than the settings do."""
        node, tag = full_name[: len(self.path) + 1], full_name[len(self.path) + 1 :]
        return tag if tag in self.labels and node.casefold() == f"{self.path}.".casefold() else None

    def _browse(self, pulse: Callable[[], None]) -> dict[str, None]:
        tags: dict[str, None] = {}
        request = wire.CanaryBrowseRequest(
            node_id_browse=self.path, max_count=_NAMES_A_REQUEST, include_sub_nodes=self.deep
        )
        while True:
            reply, before = self._client.call("BrowseTags", request, wire.CanaryBrowseReply), len(tags)
            pulse()
            tags |= dict.fromkeys(reply.tag_names)
            if len(tags) > MOST_TAGS:
                raise CanaryError(f'"{self.path}" has more than {MOST_TAGS:,} tags', "Name nodes further down.")
            if not reply.more_data_available:
                break
            if len(tags) == before and reply.search_context == request.search_context:
                raise CanaryError(f'Canary repeats a page of the tags of "{self.path}"', "See the log of Views.")
            request.search_context = reply.search_context
        if not tags:
            remedy = "Check nodePath, which is a view and its nodes with dots between, includeSubNodes and the rights."
            raise CanaryError(f'Canary lists no tag under "{self.path}"', remedy)
        return tags

    def _describe(self, tags: Sequence[str], pulse: Callable[[], None]) -> None:
        for start in range(0, len(tags), _NAMES_A_REQUEST):
            names = {self._prefix + tag: tag for tag in tags[start : start + _NAMES_A_REQUEST]}
            reply = self._client.call_with_id("GetTagInfo", partial(self._info_request, [*names]), wire.CanaryInfoReply)
            pulse()
            labels = {info.tag_item_id: _label(info) for info in reply.tag_infos}
            for name, tag in names.items():
                self._described[tag] = labels.get(name) or labels.get(f"{self._view}.{name}", Label())

    def _info_request(self, names: Sequence[str], cci: int) -> wire.CanaryInfoRequest:
        return wire.CanaryInfoRequest(view=self._view, tag_names=names, cci=cci)

    def _history(self, tags: Sequence[str], low: int, high: int) -> Generator[list[Sample], None, None]:
        start, end = (Timestamp(seconds=edge // SECOND, nanos=edge % SECOND * 1000) for edge in (low, high))
        waiting = deque(
            wire.CanaryRawTagRequest(tag_name=self._prefix + tag, start_time=start, end_time=end, client_data=number)
            for number, tag in enumerate(tags)
        )
        last: dict[int, wire.CanaryTvq] = {}
        unread: set[str] = set()
        while waiting:
            asked = [waiting.popleft() for _ in range(min(len(waiting), self._tags_a_request))]
            pages = self._pages(asked)
            if pages is None:
                waiting.extendleft(reversed(asked))
                yield []
                continue
            samples, failed = [], {}
            for request in asked:
                number = request.client_data
                page = pages.get(number, wire.CanaryRawTagData(error_message="it is missing from the reply"))
                if page.error_code or page.error_message:
                    failed[tags[number]] = self._client.quote(page.error_message) or f"error {page.error_code}"
                    continue
                tvqs = list(page.tvqs)
                if tvqs and tvqs[0] == last.get(number):  # a page may begin with the last value of the one before
                    del tvqs[0]
                samples += samples_of(tags[number], tvqs, self.troubles)
                if not page.continuation_point:
                    continue
                if page.continuation_point == request.continuation_point and (not tvqs or tvqs[-1] == last.get(number)):
                    raise Fault(f'Canary repeats a page of the history of "{tags[number]}"', "See the log of Views.")
                if tvqs:
                    last[number] = wire.CanaryTvq.FromString(tvqs[-1].SerializeToString())  # a copy frees the reply
                request.continuation_point = page.continuation_point
                waiting.appendleft(request)
            self.troubles.update(_NO_HISTORY, failed, [tags[request.client_data] for request in asked])
            unread |= failed.keys()
            yield samples
        if unread:
            raise Incomplete(unread)

    def _pages(self, asked: Sequence[wire.CanaryRawTagRequest]) -> dict[int, wire.CanaryRawTagData] | None:
        """None if Views wants fewer tags at a time."""
        most = min(self._chunk_limit, _VALUES_A_REPLY // len(asked))

        def request(cci: int) -> wire.CanaryRawRequest:
            return wire.CanaryRawRequest(view=self._view, requests=asked, max_count_per_tag=most, cci=cci)

        try:
            reply = self._client.call_with_id("GetRawData", request, wire.CanaryRawReply)
        except CanaryError as refusal:
            if refusal.cause != _TOO_MANY_TAGS or len(asked) == 1:
                raise
            self._tags_a_request = len(asked) // 2
            return None
        return {page.client_data: page for page in reply.raw_data}


def _label(info: wire.CanaryTagInfo) -> Label:
    values = {each.prop_name.replace(" ", "").casefold(): each.prop_value for each in info.tag_properties}
    return Label(values.get("description", ""), next(filter(None, map(values.get, _UNITS)), ""))
