"""What every Kafka client here shares: its properties, the record headers, and errors in a user's terms.

TLS and SASL: the properties for them, and what their failures mean.
"""

import logging
import re
import socket
import ssl
import struct
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

from confluent_kafka import KafkaError, KafkaException

from headrace.base.secrets import redact, secrets_in
from headrace.errors import ConfigError, Fault, Unreachable
from headrace.targets.settings import KafkaTarget

_PROBE_TIMEOUT = 2.0
_ADDRESS = re.compile(r"(?:\w+://)?\[?([^\s/\]]+)\]?:(\d+)/")
_OUT_OF_DATE = (9, 10)
_WRONG_NAME = (62, 64)
"""OpenSSL's X509_V_ERR codes."""
_SASL_HANDSHAKE = struct.pack(">ihhihh5s", 17, 17, 1, 0, -1, 5, b"PLAIN")
"""A Kafka request: size, API key, version, correlation id, no client id, and a mechanism."""
_SASL_ANSWERS = (b"\x00\x00", b"\x00\x21")
"""Its error codes on a port with SASL: none, and UNSUPPORTED_SASL_MECHANISM."""
_TLS_ALERT = b"\x15\x03"


class Refused(Fault):
    """The handshake failed. A new client reads the certificates anew, and so notices when they are mended."""


def security_properties(settings: KafkaTarget) -> dict[str, str | bool]:
    protocol = ("sasl_" if settings.mechanism else "") + ("ssl" if settings.is_encrypted else "plaintext")
    properties = {
        "security.protocol": protocol,
        "sasl.mechanism": settings.mechanism,
        "sasl.username": settings.sasl_username,
        "sasl.password": settings.sasl_password and settings.sasl_password.get_secret_value(),
    }
    given: dict[str, str | bool] = {name: str(value) for name, value in properties.items() if value}
    if not settings.is_encrypted:
        return given
    tls = {
        "ssl.ca.location": _authorities(settings),
        "ssl.certificate.location": settings.tls_cert_file,
        "ssl.key.location": settings.tls_key_file or settings.tls_cert_file,
        "ssl.key.password": settings.tls_key_password and settings.tls_key_password.get_secret_value(),
        "ssl.endpoint.identification.algorithm": "https" if settings.tls_verify in (None, "full") else "none",
    }
    given["enable.ssl.certificate.verification"] = settings.tls_verify != "none"
    return given | {name: str(value) for name, value in tls.items() if value}


def _authorities(settings: KafkaTarget) -> str | None:
    if settings.tls_ca_file:
        return str(settings.tls_ca_file)
    # Given no file, librdkafka reads the Root store on Windows, and elsewhere tries the usual places.
    has_own = sys.platform == "win32" or "ssl.ca.pem" in settings.properties
    return None if has_own else ssl.get_default_verify_paths().cafile


def file_fault(settings: KafkaTarget, error: str = "") -> ConfigError | None:
    """A TLS file that cannot be read, or that librdkafka's `error` is about."""
    files = (
        ("tlsCaFile", "ssl.ca.location", settings.tls_ca_file),
        ("tlsCertFile", "ssl.certificate.location", settings.tls_cert_file),
        ("tlsKeyFile", "ssl.key.location|[Pp]rivate key", settings.tls_key_file or settings.tls_cert_file),
    )
    for setting, mention, file in files:
        if file is None:
            continue
        try:
            file.open("rb").close()
        except OSError as failure:
            reason = f"{setting} names {file}, which cannot be read: {failure.strerror}"
            return ConfigError(reason, "Check the path and its permissions.")
        if re.search(mention, error):
            if setting == "tlsKeyFile":
                return ConfigError(
                    f"{file} holds no private key that can be opened and fits the certificate",
                    "Set tlsKeyFile to the certificate's key, as PEM, and tlsKeyPassword if it has one.",
                )
            return ConfigError(f"{setting} names {file}, which holds no certificate", "Give a PEM file, not a JKS.")
    return None


def describe_security(settings: KafkaTarget) -> str:
    if not settings.is_encrypted:
        exposed = ", and the password can be read on the way" if settings.mechanism == "PLAIN" else ""
        return f"The link is not encrypted{exposed}"
    verified = {"issuer": "the broker's host name is not verified", "none": "the broker is not verified"}
    return f"The link is encrypted, and {verified.get(settings.tls_verify or '', 'the broker is verified')}"


def refusal(settings: KafkaTarget, error: str) -> Refused | None:
    """What librdkafka's words for a failed connection say about the handshake, if anything."""
    kafka = f"Kafka at {settings.brokers}"
    if offered := re.search(r"supported mechanisms: ?([\w,-]*)", error):
        if offered[1] and "not valid" not in error:
            return Refused(f"{kafka} does not offer {settings.mechanism}", f"Set saslMechanism to one of {offered[1]}.")
        return Refused(f"{kafka} takes no SASL on this port", "Name its SASL port, or remove the credentials.")
    if "SASL authentication error" in error:
        return Refused(
            f"{kafka} refused the credentials, given by {settings.mechanism}",
            "Check saslUsername, saslPassword and saslMechanism, or their KAFKA_SASL_ variables.",
        )
    if "certificate verify failed" in error:
        return _distrust(settings, error)
    if re.search(r"alert (bad certificate|certificate|unknown ca)", error):
        if settings.tls_cert_file:
            return Refused(
                f"{kafka} refused the client certificate {settings.tls_cert_file}",
                "Use one that is in date, from an authority that the broker trusts.",
            )
        return Refused(f"{kafka} wants a client certificate", "Set tlsCertFile and tlsKeyFile.")
    if settings.is_encrypted and re.search(r"SSL handshake failed.*(Disconnected|wrong version)|during SSL", error):
        return Refused(
            f"{kafka} hung up on the TLS handshake, as a port without TLS does",
            'Name its TLS port. To send unencrypted, set "tls": false or KAFKA_TLS=false.',
        )
    return _unspoken(settings) if not error or "Disconnected" in error else None


def _unspoken(settings: KafkaTarget) -> Refused | None:
    """A port that wants TLS or SASL hangs up on a client without, and librdkafka says nothing. So the port is asked."""
    address = urlsplit(f"//{settings.brokers.split(',')[0]}")
    answer = b""
    with suppress(OSError), ExitStack() as stack:
        stream = stack.enter_context(socket.create_connection((address.hostname, address.port or 9092), _PROBE_TIMEOUT))
        if settings.is_encrypted:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # nothing secret is sent
            stream = stack.enter_context(context.wrap_socket(stream, server_hostname=address.hostname))
        stream.sendall(_SASL_HANDSHAKE)
        answer = stack.enter_context(stream.makefile("rb")).read(10)
    if answer.startswith(_TLS_ALERT):
        return Refused(
            f"Kafka at {settings.brokers} wants TLS on this port, and TLS is off", 'Set "tls": true or KAFKA_TLS=true.'
        )
    if answer[8:] in _SASL_ANSWERS and not settings.mechanism:
        return Refused(
            f"Kafka at {settings.brokers} wants credentials",
            "Set KAFKA_SASL_USERNAME and KAFKA_SASL_PASSWORD, or the target's saslUsername and saslPassword.",
        )
    return None


def _distrust(settings: KafkaTarget, error: str) -> Refused:
    """librdkafka has the same words for every fault in a certificate, so a handshake of our own asks which it is."""
    code, cause = 0, "it could not be verified"
    if address := _ADDRESS.match(error):
        with suppress(OSError):
            context = ssl.create_default_context(
                cafile=_authorities(settings), cadata=settings.properties.get("ssl.ca.pem")
            )
            try:
                with socket.create_connection((address[1], int(address[2])), _PROBE_TIMEOUT) as connection:
                    context.wrap_socket(connection, server_hostname=address[1]).close()
            except ssl.SSLCertVerificationError as failure:
                code, cause = failure.verify_code, failure.verify_message
    certificate = f"The certificate of Kafka at {settings.brokers}"
    if code in _WRONG_NAME:
        return Refused(
            f"{certificate} is for another host: {cause}",
            "Use a name that it lists, in brokers and in the broker's advertised listeners.",
        )
    if code in _OUT_OF_DATE:
        return Refused(f"{certificate} is out of date: {cause}", "Check this computer's clock, or have it renewed.")
    return Refused(
        f"{certificate} is not from a trusted issuer: {cause}",
        "Set tlsCaFile or KAFKA_TLS_CA_FILE to the PEM file of the authority that signed it.",
    )


FORMAT_HEADER = "headrace-format"
VERSION_HEADER = "headrace-version"
VERSION = b"1"
MISSING_TOPIC = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)
DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
NO_ANSWER = (KafkaError._TIMED_OUT, KafkaError._TIMED_OUT_QUEUE, KafkaError._TRANSPORT)

_TIMINGS = re.compile(r" \(after \d+ms.*")
_HANDSHAKE = re.compile(r"SSL handshake|SSL alert|SASL")

Client = TypeVar("Client")


class Link:
    def __init__(self, settings: KafkaTarget) -> None:
        self.settings = settings
        self._own = {**security_properties(settings), **settings.properties}
        self._secrets = [*secrets_in(self._own), self._own.get("sasl.oauthbearer.config", "")]
        self.last_error = ""
        self.fatal: KafkaError | None = None

    def properties(self) -> dict[str, Any]:
        return {
            "bootstrap.servers": self.settings.brokers,
            "client.id": "headrace",
            "reconnect.backoff.max.ms": 1000,
            "socket.keepalive.enable": True,
            "enable.metrics.push": False,
            "error_cb": self._note,
            # Errors are reported as faults, with a remedy and without repeats.
            "log_level": 0,
            "logger": logging.getLogger("librdkafka"),
            **self._own,
        }

    def open(self, client: Callable[[dict[str, Any]], Client], properties: dict[str, Any]) -> Client:
        if fault := file_fault(self.settings):
            raise fault
        try:
            return client(properties)
        except KafkaException as error:
            cause = redact(error.args[0].str(), self._secrets)
        raise file_fault(self.settings, cause) or ConfigError(
            f"librdkafka refuses the target's properties: {cause}",
            "Correct them by librdkafka's CONFIGURATION.md. Some of its names differ from Java's.",
        )

    def _note(self, error: KafkaError) -> None:
        if error.fatal():
            self.fatal = error
        elif error.code() != KafkaError._ALL_BROKERS_DOWN and (  # which says less than the error before it
            # So does what follows a failed handshake, such as a refusal at the host's other address.
            _HANDSHAKE.search(error.str()) or not _HANDSHAKE.search(self.last_error)
        ):
            self.last_error = _TIMINGS.sub("", error.str())

    def unreachable(self) -> Fault:
        if refused := refusal(self.settings, self.last_error):
            return refused
        cause = f": {redact(self.last_error, self._secrets)}" if self.last_error else ""
        return Unreachable(
            f"Kafka at {self.settings.brokers} does not answer{cause}",
            "Check the address, that the broker runs, and that its advertised listeners can be reached from here.",
        )

    def explain(self, error: KafkaError) -> Fault:
        topic, brokers = self.settings.topic, self.settings.brokers
        if error.code() in MISSING_TOPIC:
            return Fault(
                f'The topic "{topic}" does not exist at {brokers}', "Create it, or correct the target's topic."
            )
        if error.code() in DENIED:
            return Fault(
                f'Kafka at {brokers} denies access to "{topic}"', "Grant Write on the topic, or Read to follow it."
            )
        if error.fatal() or error.code() == KafkaError._FATAL:
            return Fault(
                f"The producer for Kafka at {brokers} failed: {error.str()}",
                "A new one sends the batches again. If this goes on, see the broker's log.",
            )
        remedy = "See the broker's log and the topic's settings."
        if error.code() in (KafkaError.INVALID_RECORD, KafkaError.INVALID_TIMESTAMP):
            remedy = f"Check this machine's clock, as a topic may refuse records stamped far from its own. {remedy}"
        return Fault(f'Kafka at {brokers} refused "{topic}": {error.str()}', remedy)
