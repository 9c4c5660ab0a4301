"""The least of each server that a frozen source needs to talk to."""

import asyncio
import getpass
import json
import shutil
from contextlib import contextmanager

from asyncua import ua
from asyncua.crypto.cert_gen import setup_self_signed_certificate
from asyncua.sync import Server as OpcUaServer
from cryptography.x509.oid import ExtendedKeyUsageOID
from paho.mqtt.client import CallbackAPIVersion, Client
from paho.mqtt.publish import single

from headrace_proto.v1.sparkplug_pb2 import SparkplugPayload
from tests.golden.released import micros
from tests.simulators.http import HttpSimulator, Response
from tests.simulators.pi import PiWebApi
from tests.support.servers import LOOPBACK, Server, free_port, is_listening

_DOUBLE = 10


class Broker(Server):
    def _set_up(self):
        lines = f"user {getpass.getuser()}", f"listener {self.port} {LOOPBACK}", "allow_anonymous true", ""
        (self.folder / "broker.conf").write_text("\n".join(lines))

    def _command(self):
        return [shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", "broker.conf"]

    def _is_ready(self):
        return is_listening(self.port)

    def publish(self, topic, payload, retain=False):
        single(topic, payload, 1, retain, LOOPBACK, self.port)

    def open_session(self, client_id, *topics):
        """As a broker has it while the agent is being upgraded."""
        client = Client(CallbackAPIVersion.VERSION2, client_id, clean_session=False)
        client.on_connect = lambda *_: client.subscribe([(topic, 1) for topic in topics])
        client.on_subscribe = lambda *_: client.disconnect()
        client.connect(LOOPBACK, self.port)
        client.loop_forever()


def sparkplug(utc, seq, value, name=None):
    """One metric under the alias 1. With a name it is a birth's."""
    metric = {"alias": 1, "double_value": value} | ({"name": name, "datatype": _DOUBLE} if name else {})
    return SparkplugPayload(timestamp=micros(utc) // 1000, seq=seq, metrics=[metric]).SerializeToString()


class Events(HttpSimulator):
    """Server-Sent Events without timestamps, so that only `Last-Event-ID` keeps one from being sent twice."""

    def __init__(self, *values):
        super().__init__()
        self.values = values

    def handle(self, request):
        first = int(request.headers.get("Last-Event-ID", 0))
        numbered = list(enumerate(self.values, 1))[first:]
        body = "".join(f"id: {number}\ndata: {json.dumps({'wind': value})}\n\n" for number, value in numbered)
        return Response(200, [body.encode()], {"Content-Type": "text/event-stream"})


class Archive(PiWebApi):
    """A historian with two tags. It refuses the history of those in `refused`."""

    def __init__(self, refused=()):
        super().__init__()
        for tag, first in ("flow", 61), ("level", 71):
            self.add(tag)
            for step, utc in enumerate(("2025-10-22 12:00", "2025-10-25 12:00", "2025-10-26 02:00")):
                self.write(tag, micros(utc), first + step + 0.5)
        for tag in refused:
            self.points[tag].error = "No read access"


@contextmanager
def plc(folder):
    """An OPC UA server that wants encryption. Gives its address, and a list of the certificates shown to it."""
    key, certificate, shown = folder / "plc.pem", folder / "plc.der", []
    uri, url = "urn:freeopcua:python:server", f"opc.tcp://{LOOPBACK}:{free_port()}"
    asyncio.run(setup_self_signed_certificate(key, certificate, uri, "plc", [ExtendedKeyUsageOID.SERVER_AUTH], {}))

    async def note(client_certificate, _):
        shown.append(client_certificate)

    server = OpcUaServer()
    server.set_endpoint(url)
    server.load_certificate(str(certificate))
    server.load_private_key(str(key))
    server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])
    server.aio_obj.set_certificate_validator(note)
    server.nodes.objects.add_variable(server.register_namespace("urn:plc"), "Flow", 1.5)
    with server:
        yield url, shown
