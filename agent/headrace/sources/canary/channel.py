"""A gRPC channel that trusts what the other clients of Headrace trust.

gRPC knows neither the system's authorities nor a way to verify less than all. So Python's TLS judges the server's
certificate first, and the channel then accepts that one alone.
"""

import socket
import ssl

import grpc
from cryptography import x509

from headrace.clients.settings import Endpoint
from headrace.clients.tls import tls_context, tls_fault
from headrace.errors import Unreachable

_USUAL_PORT = 55251
_OPTIONS = [
    ("grpc.max_receive_message_length", 64 * 2**20),
    ("grpc.enable_http_proxy", 0),
    # Or a new channel would share the connection, and the wait between attempts, of one that has failed.
    ("grpc.use_local_subchannel_pool", 1),
]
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
