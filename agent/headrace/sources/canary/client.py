"""A gRPC channel that trusts what the other clients of Headrace trust.

gRPC knows neither the system's authorities nor a way to verify less than all. So Python's TLS judges the server's
certificate first, and the channel then accepts that one alone.

Calls to the Views service: the token, the client connection id, and what a refusal means.

Canary's time, value and quality as a sample.
"""

import socket
import ssl
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import grpc
from cryptography import x509
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from headrace.base.secrets import redact
from headrace.batches.by_path import BAD
from headrace.batches.values import Value, shortest_single
from headrace.clients.http_replies import quotable
from headrace.clients.settings import Endpoint
from headrace.clients.tls import tls_context, tls_fault
from headrace.connector.contract import Context
from headrace.connector.tags import Sample
from headrace.connector.troubles import Trouble, Troubles
from headrace.errors import Fault, Unreachable
from headrace.sources.canary.settings import CanarySettings
from headrace.timestamps.units import SECOND
from headrace_proto.v1 import canary_pb2 as wire
from headrace_proto.v1.canary_pb2 import CanaryTvq

_USUAL_PORT = 55251
_OPTIONS = [("grpc.max_receive_message_length", 64 * 2**20), ("grpc.enable_http_proxy", 0)]
# Or a new channel would share the connection, and the wait between attempts, of one that has failed.
_OPTIONS += [("grpc.use_local_subchannel_pool", 1)]
CHECK_THE_LINK = "Check that Views is running, host, port, and whether that port speaks TLS."


def address_of(endpoint: Endpoint) -> str:
    return f"{endpoint.host}:{endpoint.port or _USUAL_PORT}"


def open_channel(endpoint: Endpoint, timeout: float) -> grpc.Channel:
    target = f"dns:///{address_of(endpoint)}"
    if not endpoint.use_tls:
        return grpc.insecure_channel(target, _OPTIONS)
    certificate = _accepted_certificate(endpoint, timeout)
    trust = grpc.ssl_channel_credentials(ssl.DER_cert_to_PEM_cert(certificate).encode())
    renamed = [] if endpoint.tls_verify == "full" else [("grpc.ssl_target_name_override", _name_in(certificate))]
    return grpc.secure_channel(target, trust, [*_OPTIONS, *renamed])


def _accepted_certificate(endpoint: Endpoint, timeout: float) -> bytes:
    context, host, address = tls_context(endpoint), endpoint.host.strip("[]"), address_of(endpoint)
    context.set_alpn_protocols(["h2"])
    try:
        with (
            socket.create_connection((host, endpoint.port or _USUAL_PORT), timeout) as plain,
            context.wrap_socket(plain, server_hostname=host) as secured,
        ):
            return secured.getpeercert(binary_form=True) or b""
    except (OSError, UnicodeError) as error:
        words = getattr(error, "strerror", None) or error
        raise tls_fault(address, error) or Unreachable(
            f"{address} cannot be reached: {words}", CHECK_THE_LINK
        ) from None


def _name_in(der: bytes) -> str:
    certificate = x509.load_der_x509_certificate(der)
    names = [
        str(name.value)
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
        if isinstance(name, x509.DNSName | x509.IPAddress)
    ]
    names += [str(name.value) for name in certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    return next(iter(names), "")


Reply = TypeVar("Reply", bound=Message)
_SERVICE = "/canary.views.grpc.api.CanaryViewsApiService/"
_NO_LICENCE = 1
_RELEASE_TIMEOUT = 5.0
_Code = grpc.StatusCode


class Refusal(Fault):
    """Views has declined one request. `cause` is the reply's extended status, or 0."""

    def __init__(self, reason: str, remedy: str, cause: int = 0) -> None:
        super().__init__(reason, remedy)
        self.cause = cause


class Link:
    """For any thread."""

    def __init__(self, endpoint: Endpoint, settings: CanarySettings, context: Context) -> None:
        self.address, self.is_encrypted = address_of(endpoint), endpoint.use_tls
        self.cci = 0
        self._settings, self._context = settings, context
        self._metadata = (("canary-api-token", settings.auth.token),)
        self._renewing = threading.Lock()
        self._channel = open_channel(endpoint, settings.command_timeout)
        context.pulse()
        try:
            self.cci = self._new_id()
        except Fault:
            self._channel.close()
            raise

    def call(self, method: str, request: Message, kind: type[Reply], timeout: float | None = None) -> Reply:
        try:
            send: Any = self._channel.unary_unary(_SERVICE + method, type(request).SerializeToString, kind.FromString)
            reply: Reply = send(request, timeout=timeout or self._settings.command_timeout, metadata=self._metadata)
        except grpc.RpcError as error:
            raise self.fault_of(method, error) from None
        except ValueError:  # how gRPC says that the channel is closed
            raise Unreachable("The connector has been closed") from None
        self.require_success(method, reply)
        return reply

    def call_with_id(self, method: str, request: Callable[[int], Message], kind: type[Reply]) -> Reply:
        """How an expired id is refused is not published, so any unexplained refusal is tried with a new one."""
        used = self.cci
        try:
            return self.call(method, request(used), kind)
        except Refusal as refusal:
            if refusal.cause:
                raise
        with self._renewing:
            if self.cci != used:
                return self.call(method, request(self.cci), kind)
            spare = self._new_id()
            try:
                reply = self.call(method, request(spare), kind)
                self.cci, spare = spare, used
                return reply
            finally:
                self._release(spare)

    def keep_alive(self) -> None:
        self.call_with_id("KeepaliveClientConnectionId", lambda cci: wire.CanaryConnection(cci=cci), wire.CanaryReply)

    def version(self) -> str:
        return self.quote(self.call("GetWebServiceVersion", Empty(), wire.CanaryVersion).version)

    def subscribe(self, request: wire.CanaryLiveRequest) -> Any:
        """An iterator of reports that can be cancelled. It raises RpcError."""
        serialize, parse = wire.CanaryLiveRequest.SerializeToString, wire.CanaryLiveReply.FromString
        send: Any = self._channel.unary_stream(f"{_SERVICE}SubscribeToLiveData", serialize, parse)
        return send(request, metadata=self._metadata)

    def close(self) -> None:
        self._release(self.cci)
        self._channel.close()

    def quote(self, text: str) -> str:
        return quotable(redact(text, [self._settings.auth.token]))

    def require_success(self, method: str, reply: Any) -> None:
        if reply.status.status_type == _NO_LICENCE:
            raise Unreachable(f"{self.address} has no free licence", "Close another client of Views, or add a licence.")
        if reply.status.status_type:
            cause = getattr(reply, "extended_status", 0)
            words = self.quote(reply.status.status_error_message) or f"status {cause}"
            raise Refusal(f"Canary refuses {method}: {words}", "Check nodePath, and the log of Views.", cause)

    def fault_of(self, method: str, error: grpc.RpcError) -> Fault:
        code, words = error.code(), self.quote(error.details() or error.code().name)
        if code == _Code.DEADLINE_EXCEEDED:
            return Unreachable(f"{self.address} has not answered {method} within commandTimeout", CHECK_THE_LINK)
        if code in (_Code.UNAVAILABLE, _Code.CANCELLED):
            return Unreachable(f"{self.address} cannot be reached: {words}", CHECK_THE_LINK)
        if code in (_Code.UNAUTHENTICATED, _Code.PERMISSION_DENIED):
            who = "the anonymous user" if self._settings.auth.is_anonymous else "the API token"
            remedy = "Set auth.identityToken to a valid token of a user who may read these views."
            return Refusal(f"Canary denies {method} to {who}: {words}", remedy)
        remedy = {
            _Code.UNIMPLEMENTED: "Check that port is that of the Views service, of version 24 or later.",
            _Code.RESOURCE_EXHAUSTED: "Lower chunkLimit, or read fewer tags with this source.",
        }.get(code, "See the log of Views.")
        return Refusal(f"Canary refuses {method}: {words}", remedy)

    def _new_id(self) -> int:
        user = f"{self._context.site_name}:{self._context.alias}"
        request = wire.CanaryConnectRequest(app=self._settings.client_name, user_id=user)
        cci = self.call("GetClientConnectionId", request, wire.CanaryConnectReply).cci
        try:  # with time extension, Views repeats a tag's last value at instants that were never recorded
            self.call("SetVirtualTimeExtensionFlag", wire.CanaryTimeExtension(flag=False, cci=cci), wire.CanaryReply)
        except Refusal:
            self._release(cci)
            raise
        return cci

    def _release(self, cci: int) -> None:
        with suppress(Fault):  # it then expires
            self.call("ReleaseClientConnectionId", wire.CanaryConnection(cci=cci), wire.CanaryReply, _RELEASE_TIMEOUT)


_NO_DATA = 0x8000
"""Canary's one addition to OPC's codes."""
_YEAR_10000 = 253_402_300_800
_DECIMALS = Trouble("Tags with decimals, which are sent as null", "Canary does not publish their layout. Log doubles.")
_UNDATED = Trouble(
    "Tags with values that have no time from 1970 on, and are left out", "Check their collector's clock."
)


def samples_of(tag: str, tvqs: Iterable[CanaryTvq], troubles: Troubles) -> list[Sample]:
    samples = []
    for tvq in tvqs:
        time, kind = tvq.timestamp, None if tvq.quality & _NO_DATA else tvq.value.WhichOneof("kind")
        if not 0 < time.seconds < _YEAR_10000:
            if kind:
                troubles.update(_UNDATED, {tag: ""})
            continue
        value: Value = None
        if kind == "float_value":
            value = shortest_single(tvq.value.float_value)
        elif kind == "string_value":
            value = tvq.value.string_value.decode(errors="replace")
        elif kind == "decimal_value":
            troubles.update(_DECIMALS, {tag: ""})
        elif kind:
            value = getattr(tvq.value, kind)
        quality = BAD if tvq.quality & _NO_DATA else tvq.quality & 0xFF
        samples.append(Sample(tag, time.seconds * SECOND + time.nanos // 1000, value, quality))
    return samples
