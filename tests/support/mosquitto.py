"""A real broker, with a plain port, a TLS port, and one that asks for a client's certificate."""

import getpass
import json
import shutil
import sysconfig
from contextlib import contextmanager
from pathlib import Path

from paho.mqtt.client import CallbackAPIVersion, Client

from tests.support.certificates import certify
from tests.support.servers import LOOPBACK, Server, free_port, is_listening, output_of
from tests.support.waiting import wait_until

USER, PASSWORD = "edge", "Br0ker;{pw}=71c4"
PROGRAM = shutil.which("mosquitto") or "/usr/sbin/mosquitto"


class Mosquitto(Server):
    def _set_up(self):
        self.tls_port, self.mutual_port = free_port(), free_port()
        certify(self.folder, "ca")
        signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        certify(self.folder, "server", *signed, "-addext", f"subjectAltName=IP:{LOOPBACK}")
        certify(self.folder, "client", *signed)
        output_of(["mosquitto_passwd", "-c", "-b", "passwords", USER, PASSWORD], cwd=self.folder)
        tls = ["cafile ca.pem", "certfile server.pem", "keyfile server.key"]
        self._configure(
            "password_file passwords",
            f"listener {self.tls_port} {LOOPBACK}",
            *tls,
            f"listener {self.mutual_port} {LOOPBACK}",
            *tls,
            "require_certificate true",
            f"listener {self.port} {LOOPBACK}",
        )

    def _configure(self, *lines):
        common = [f"user {getpass.getuser()}", "max_queued_messages 1000000", "set_tcp_nodelay true"]
        (self.folder / "broker.conf").write_text("\n".join([*common, *lines, ""]), encoding="utf-8")

    def _command(self):
        return [PROGRAM, "-c", "broker.conf"]

    def _is_ready(self):
        return is_listening(self.port)

    def config(self, *topics, **more):
        signed_in = {"Username": USER, "Password": PASSWORD}
        return {"Host": f"mqtt://{LOOPBACK}:{self.port}", **signed_in, "Topics": list(topics)} | more

    @contextmanager
    def client(self, client_id=""):
        client = Client(CallbackAPIVersion.VERSION2, client_id, clean_session=not client_id, reconnect_on_failure=False)
        client.username_pw_set(USER, PASSWORD)
        client.connect(LOOPBACK, self.port)
        client.loop_start()
        try:
            wait_until(client.is_connected, 60)
            yield client
        finally:
            client.disconnect()
            client.loop_stop()


class Guarded(Mosquitto):
    """Anyone may connect, and subscribe below open/ alone. It grants only QoS 0."""

    def _set_up(self):
        rules = {
            "defaultACLAccess": {"publishClientSend": True, "publishClientReceive": True, "subscribe": False},
            "roles": [{"rolename": "r", "acls": [{"acltype": "subscribePattern", "topic": "open/#", "allow": True}]}],
            "groups": [{"groupname": "g", "roles": [{"rolename": "r"}]}],
            "clients": [],
            "anonymousGroup": "g",
        }
        (self.folder / "rules.json").write_text(json.dumps(rules), encoding="utf-8")
        plugin = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "mosquitto_dynamic_security.so")
        guard = "allow_anonymous true", f"plugin {plugin}", "plugin_opt_config_file rules.json"
        self._configure(*guard, f"listener {self.port} {LOOPBACK}", "max_qos 0")


def publish(client, topic, payload, retain=False):
    """Returns once the broker has it."""
    sent = client.publish(topic, payload if isinstance(payload, bytes | str) else json.dumps(payload), 1, retain)
    sent.wait_for_publish(60)
    assert sent.is_published()
