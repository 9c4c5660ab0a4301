"""The Browse service, with its continuation points."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from asyncua import ua

from headrace.errors import Fault
from headrace.sources.opcua.client import OpcUaClient
from headrace.sources.opcua.status_codes import busy, is_passing

MAX_NODES = 200_000
_REFERENCES_A_REPLY = 1000
_WHAT_TO_RETURN = ua.BrowseResultMask.ReferenceTypeId | ua.BrowseResultMask.NodeClass | ua.BrowseResultMask.BrowseName


class Reference(NamedTuple):
    node: ua.NodeId
    name: str
    kind: ua.NodeId
    is_variable: bool


class Browsed(NamedTuple):
    status: int
    references: list[Reference]


def too_many_nodes() -> Fault:
    return Fault(
        f"There are more than {MAX_NODES:,} nodes to browse", "Narrow them by include, exclude or browseDepth."
    )


def browse(
    client: OpcUaClient,
    nodes: Sequence[ua.NodeId],
    kind: int,
    *,
    inverse: bool = False,
    rest: Callable[[], None] = lambda: None,
) -> list[Browsed]:
    """Forwards it finds objects and variables, and inversely data types."""
    direction = ua.BrowseDirection.Inverse if inverse else ua.BrowseDirection.Forward
    classes = ua.NodeClass.DataType if inverse else ua.NodeClass.Object | ua.NodeClass.Variable
    count = 0

    def ask(some: Sequence[ua.NodeId]) -> list[Browsed]:
        nonlocal count
        wanted = [
            ua.BrowseDescription(node, direction, ua.NodeId(kind), True, classes, _WHAT_TO_RETURN) for node in some
        ]
        parameters = ua.BrowseParameters(RequestedMaxReferencesPerNode=_REFERENCES_A_REPLY, NodesToBrowse=wanted)
        parameters.View.Timestamp = ua.get_win_epoch()  # by default it would ask for a view as of now
        results = client.structures(ua.BrowseRequest(Parameters=parameters), ua.BrowseResult)
        found = [Browsed(0, []) for _ in results]
        unfinished = list(enumerate(results))
        while unfinished:
            rest()
            for index, result in unfinished:
                found[index] = Browsed(result.StatusCode.value, found[index].references + _references(result))
                count += len(result.References) or bool(result.ContinuationPoint)
            if count > MAX_NODES:
                raise too_many_nodes()
            points = {index: result.ContinuationPoint for index, result in unfinished if result.ContinuationPoint}
            unfinished = list(zip(points, _continued(client, list(points.values())), strict=False))
        for index, (status, _) in enumerate(found):
            if is_passing(status) and len(some) == 1:
                raise busy("Browse", status)
            if is_passing(status):  # as when the others have taken all the continuation points
                found[index] = ask([some[index]])[0]
        return found

    return client.batched("Browse", nodes, ask)


def _continued(client: OpcUaClient, points: list[bytes]) -> list[ua.BrowseResult]:
    request = ua.BrowseNextRequest(Parameters=ua.BrowseNextParameters(False, points))
    return client.structures(request, ua.BrowseResult) if points else []


def _references(result: ua.BrowseResult) -> list[Reference]:
    """Without the nodes of other servers."""
    return [
        Reference(
            ua.NodeId(each.NodeId.Identifier, each.NodeId.NamespaceIndex),
            each.BrowseName.Name or "",
            each.ReferenceTypeId,
            each.NodeClass == ua.NodeClass.Variable,
        )
        for each in result.References
        if not getattr(each.NodeId, "ServerIndex", 0)
    ]
