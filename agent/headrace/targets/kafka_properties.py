"""Which librdkafka properties a user may set. Apart from kafka/, so that settings are read without librdkafka."""

from pathlib import Path
from typing import Any

_UNSAFE = {
    "acks request.required.acks": "a batch leaves the spool only when all in-sync replicas have it",
    "enable.idempotence queuing.strategy": "a retry must neither repeat nor reorder records",
    "message.timeout.ms delivery.timeout.ms": "a record must outlast any outage",
    "retries message.send.max.retries": "a record is tried until it arrives",
    "delivery.report.only.error": "Headrace learns from the delivery reports what has arrived",
    "transactional.id transaction.timeout.ms": "no transaction is committed, so consumers would see nothing",
    "queue.buffering.max.messages queue.buffering.max.kbytes": "the backlog belongs on disk, and memory stays bounded",
    "message.max.bytes enable.gapless.guarantee": "Headrace learns the broker's limit on size, and splits to fit it",
    "statistics.interval.ms": "Headrace counts the bytes on the wire by it",
    "test.mock.num.brokers": "records would go to a broker in memory",
    "logger on_delivery opaque default.topic.config default_topic_conf": "it takes an object of the program",
}
_REASONS = {name: reason for names, reason in _UNSAFE.items() for name in names.split()}
_AS_IT_IS = {"acks": ("all", "-1"), "request.required.acks": ("all", "-1"), "enable.idempotence": ("true", "1")}
_SETTINGS = {
    "bootstrap.servers": "brokers",
    "metadata.broker.list": "brokers",
    "security.protocol": "tls, and saslUsername for SASL",
    "sasl.mechanism": "saslMechanism",
    "sasl.mechanisms": "saslMechanism",
    "sasl.username": "saslUsername",
    "sasl.password": "saslPassword",
    "sasl.jaas.config": "saslUsername and saslPassword",
    "ssl.ca.location": "tlsCaFile",
    "ssl.certificate.location": "tlsCertFile",
    "ssl.key.location": "tlsKeyFile",
    "ssl.key.password": "tlsKeyPassword",
    "enable.ssl.certificate.verification": "tlsVerify",
    "ssl.endpoint.identification.algorithm": "tlsVerify",
}


def permitted(given: dict[str, Any], folder: Path) -> dict[str, str]:
    """The properties as librdkafka spells them. Paths start at `folder`."""
    properties = {}
    for key, value in given.items():
        name = key.strip().lower()
        if not isinstance(value, str | int | float):
            raise ValueError(f'"{key}" is not text, a number, true or false. Give it one such value.')
        text = str(value).lower() if isinstance(value, bool) else str(value)
        bare = name.removeprefix("topic.")  # librdkafka takes a topic's properties with or without it
        if text.strip().lower() in _AS_IT_IS.get(bare, ()):
            continue
        if reason := _REASONS.get(bare) or (bare.endswith("_cb") and _REASONS["logger"]):
            raise ValueError(f'"{key}" cannot be changed, because {reason}. Remove it.')
        if bare in _SETTINGS:
            raise ValueError(f'"{key}" has a setting of its own. Use the target\'s {_SETTINGS[bare]}.')
        if name in properties:
            raise ValueError(f'"{name}" is given twice. Remove one.')
        if "\0" in name + text:
            raise ValueError("a property holds a NUL character. Remove it.")
        is_path = name.endswith((".location", ".file", ".keytab")) and text != "probe"
        properties[name] = str(folder / text) if is_path else text
    return properties
