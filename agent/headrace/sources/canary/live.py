"""One subscription to all the nodes, and the keep-alive that watches over it."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import grpc

from headrace.connector.contract import Emit
from headrace.connector.tags import Sample, as_columns
from headrace.connector.troubles import Trouble
from headrace.errors import Unreachable
from headrace.sources.canary.client import CanaryClient
from headrace.sources.canary.history import Node
from headrace.sources.canary.settings import CanarySettings
from headrace.sources.canary.values import samples_of
from headrace_proto.v1 import canary_pb2 as wire

_METHOD = "SubscribeToLiveData"
_AS_ASKED = 2
_NOT_LIVE = Trouble("Tags or nodes that Canary does not report live", "They come from history, if that can be read.")


class Subscription:
    def __init__(self, client: CanaryClient, nodes: Sequence[Node], settings: CanarySettings) -> None:
        self._client, self._nodes, self._heartbeat = client, nodes, settings.heartbeat_interval
        self._cci = client.cci
        self._ended = threading.Event()
        request = wire.CanaryLiveRequest(
            cci=self._cci,
            browse_paths=[wire.CanaryBrowsePath(browse_path=node.path, deep=node.deep) for node in nodes],
            tag_path_normalization_behavior=_AS_ASKED,
        )
        request.reporting_interval.FromTimedelta(timedelta(seconds=settings.poll_period))
        self._owners: dict[str, list[tuple[Node, str]]] = {}
        self._reports = client.subscribe(request)

    def follow(self, emit: Emit, is_outdated: Callable[[], bool]) -> None:
        """Returns once it is outdated. Any other end is raised, so that the host connects anew and fills the gap."""
        keeper = ThreadPoolExecutor(1)
        keeping = keeper.submit(self._keep_alive, is_outdated)
        try:
            for node in self._nodes:
                node.troubles.replace(_NOT_LIVE, {})
            for number, report in enumerate(self._reports):
                self._take(report, emit, even_if_none=not number)
        except grpc.RpcError as error:
            if not self._ended.is_set():
                raise self._client.fault_of(_METHOD, error) from None
            keeping.result()
        else:
            raise Unreachable("Canary has ended the subscription", "See the log of Views, if this goes on.")
        finally:
            self._end()
            keeper.shutdown(wait=False)

    def _end(self) -> None:
        self._ended.set()
        self._reports.cancel()

    def _keep_alive(self, is_outdated: Callable[[], bool]) -> None:
        try:
            while not self._ended.wait(self._heartbeat):
                self._client.keep_alive()
                if self._client.cci != self._cci:
                    raise Unreachable(
                        "The client connection id has expired", "If this goes on, lower heartbeatInterval."
                    )
                if is_outdated():
                    return
        finally:
            self._end()

    def _take(self, report: wire.CanaryLiveReply, emit: Emit, even_if_none: bool) -> None:
        self._client.require_success(_METHOD, report)
        for node in self._nodes:
            if node.path in report.browse_errors:
                node.troubles.update(_NOT_LIVE, {node.path: self._client.quote(report.browse_errors[node.path])})
        for name, words in report.tag_errors.items():
            for node, tag in self._owners_of(name):
                node.troubles.update(_NOT_LIVE, {tag: self._client.quote(words)})
        shares: dict[Node, list[Sample]] = {node: [] for node in self._nodes}
        for name, data in report.tags_and_data.items():
            for node, tag in self._owners_of(name):
                shares[node] += samples_of(tag, data.tvqs, node.troubles)
        for node, samples in shares.items():
            if samples or even_if_none:
                emit(node, as_columns(samples))

    def _owners_of(self, name: str) -> list[tuple[Node, str]]:
        """Empty for a tag that is not listed yet. Its history is read when it is."""
        if name not in self._owners:
            self._owners[name] = [(node, tag) for node in self._nodes if (tag := node.tag_of(name))]
        return self._owners[name]
