"""Calls to the Views service: the token, the client connection id, and what a refusal means."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import grpc
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from headrace.base.secrets import redact
from headrace.clients.http_replies import quotable
from headrace.clients.settings import Endpoint
from headrace.connector.contract import Context
from headrace.errors import Fault, Unreachable
from headrace.sources.canary.channel import CHECK_THE_LINK, address_of, open_channel
from headrace.sources.canary.settings import CanarySettings
from headrace_proto.v1 import canary_pb2 as wire

Reply = TypeVar("Reply", bound=Message)
_SERVICE = "/canary.views.grpc.api.CanaryViewsApiService/"
_NO_LICENCE = 1
_RELEASE_TIMEOUT = 5.0
_Code = grpc.StatusCode


class CanaryError(Fault):
    """Views has declined one request. `cause` is the reply's extended status, or 0."""

    def __init__(self, reason: str, remedy: str, cause: int = 0) -> None:
        super().__init__(reason, remedy)
        self.cause = cause


class CanaryClient:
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
        except CanaryError as refusal:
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
            raise CanaryError(f"Canary refuses {method}: {words}", "Check nodePath, and the log of Views.", cause)

    def fault_of(self, method: str, error: grpc.RpcError) -> Fault:
        code, words = error.code(), self.quote(error.details() or error.code().name)
        if code == _Code.DEADLINE_EXCEEDED:
            return Unreachable(f"{self.address} has not answered {method} within commandTimeout", CHECK_THE_LINK)
        if code in (_Code.UNAVAILABLE, _Code.CANCELLED):
            return Unreachable(f"{self.address} cannot be reached: {words}", CHECK_THE_LINK)
        if code in (_Code.UNAUTHENTICATED, _Code.PERMISSION_DENIED):
            who = "the anonymous user" if self._settings.auth.is_anonymous else "the API token"
            remedy = "Set auth.identityToken to a valid token of a user who may read these views."
            return CanaryError(f"Canary denies {method} to {who}: {words}", remedy)
        remedy = {
            _Code.UNIMPLEMENTED: "Check that port is that of the Views service, of version 24 or later.",
            _Code.RESOURCE_EXHAUSTED: "Lower chunkLimit, or read fewer tags with this source.",
        }.get(code, "See the log of Views.")
        return CanaryError(f"Canary refuses {method}: {words}", remedy)

    def _new_id(self) -> int:
        user = f"{self._context.site_name}:{self._context.alias}"
        request = wire.CanaryConnectRequest(app=self._settings.client_name, user_id=user)
        cci = self.call("GetClientConnectionId", request, wire.CanaryConnectReply).cci
        try:  # with time extension, Views repeats a tag's last value at instants that were never recorded
            self.call("SetVirtualTimeExtensionFlag", wire.CanaryTimeExtension(flag=False, cci=cci), wire.CanaryReply)
        except CanaryError:
            self._release(cci)
            raise
        return cci

    def _release(self, cci: int) -> None:
        with suppress(Fault):  # it then expires
            self.call("ReleaseClientConnectionId", wire.CanaryConnection(cci=cci), wire.CanaryReply, _RELEASE_TIMEOUT)
