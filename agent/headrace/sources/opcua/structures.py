"""How a server's own structures are encoded, as it states in their DataTypeDefinition.

The library would write Python source from the server's names and run it, and load every type at each connection.
"""

from typing import NamedTuple

from asyncua import ua

from headrace.sources.opcua.client import OpcUaClient
from headrace.sources.opcua.references import browse

_LAST_BUILT_IN = ua.VariantType.DiagnosticInfo.value
_ABSTRACT = {
    ua.ObjectIds.Number: ua.VariantType.Variant,
    ua.ObjectIds.Integer: ua.VariantType.Variant,
    ua.ObjectIds.UInteger: ua.VariantType.Variant,
    ua.ObjectIds.Enumeration: ua.VariantType.Int32,
    ua.ObjectIds.Decimal: ua.VariantType.ExtensionObject,
}


class StructDefinition(NamedTuple):
    built_in: int
    """The number of the built-in type that it comes down to. 0 if that is not known."""
    structure: ua.StructureDefinition | None = None


class StructDefinitions:
    """Asks the server about a type when the first value of it comes."""

    def __init__(self, client: OpcUaClient) -> None:
        self._client = client
        self._by_encoding: dict[ua.NodeId, StructDefinition] = {}
        self._by_type: dict[ua.NodeId, StructDefinition] = {}

    def of_encoding(self, encoding: ua.NodeId) -> StructDefinition:
        if encoding not in self._by_encoding:
            self._by_encoding[encoding] = self.of_type(self._above(encoding, ua.ObjectIds.HasEncoding) or encoding)
        return self._by_encoding[encoding]

    def of_type(self, node: ua.NodeId) -> StructDefinition:
        if node not in self._by_type:
            self._by_type[node] = self._look_up(node)
        return self._by_type[node]

    def _look_up(self, node: ua.NodeId) -> StructDefinition:
        if built_in := _built_in(node):
            return StructDefinition(built_in)
        (definition,) = self._client.attribute([node], ua.AttributeIds.DataTypeDefinition)
        if isinstance(definition, ua.StructureDefinition):
            return StructDefinition(ua.VariantType.ExtensionObject.value, definition)
        seen = {node}
        while (parent := self._above(node, ua.ObjectIds.HasSubtype)) and parent not in seen:
            if built_in := _built_in(parent):
                return StructDefinition(0 if built_in == ua.VariantType.ExtensionObject.value else built_in)
            seen.add(node := parent)
        return StructDefinition(0)

    def _above(self, node: ua.NodeId, kind: int) -> ua.NodeId | None:
        return next((each.node for each in browse(self._client, [node], kind, inverse=True)[0].references), None)


def _built_in(node: ua.NodeId) -> int:
    number = node.Identifier
    if node.NamespaceIndex or not isinstance(number, int):
        return 0
    return number if number <= _LAST_BUILT_IN else int(_ABSTRACT.get(number, ua.VariantType.Null).value)
