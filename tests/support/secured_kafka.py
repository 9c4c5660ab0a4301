"""One broker with a port for each way of securing a link, and the certificates for it."""

from confluent_kafka.admin import AdminClient, ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from tests.support.kafka import KafkaServer
from tests.support.servers import LOOPBACK, free_port, output_of

USER, PASSWORD, KEY_PASSWORD = "edge", "correct-horse-7", "battery-staple-8"
PROTOCOLS = {"TLS": "SSL", "MUTUAL": "SSL", "LOGIN": "SASL_SSL", "BARE": "SASL_PLAINTEXT"}
MODULES = "org.apache.kafka.common.security"


class SecuredKafka(KafkaServer):
    """Its certificate is for the loopback address alone. BARE offers no SCRAM."""

    def __init__(self):
        self.ports = {name: free_port() for name in PROTOCOLS}
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"} | PROTOCOLS
        plain = f'{MODULES}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        properties = {
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in protocols.items()),
            "num.network.threads": 1,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "broker.both",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": "ca.pem",
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.login.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.login.plain.sasl.jaas.config": plain,
            "listener.name.bare.plain.sasl.jaas.config": plain,
        }
        for bits in (256, 512):
            scram = f"{MODULES}.scram.ScramLoginModule required;"
            properties[f"listener.name.login.scram-sha-{bits}.sasl.jaas.config"] = scram
        super().__init__(properties, self.ports)
        self.ports["PLAINTEXT"] = self.port

    def address(self, listener, host=LOOPBACK):
        return f"{host}:{self.ports[listener]}"

    def set_scram_password(self, user, password):
        admin = AdminClient(self._client())
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            change = UserScramCredentialUpsertion(user, ScramCredentialInfo(mechanism, 4096), password.encode())
            admin.alter_user_scram_credentials([change])[user].result(30)

    def _set_up(self):
        leaf = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        self._certify("ca", "-nodes")
        self._certify("stranger", "-nodes")
        self._certify("broker", "-nodes", *leaf, "-addext", f"subjectAltName=IP:{LOOPBACK}")
        self._certify("client", "-passout", f"pass:{KEY_PASSWORD}", *leaf)
        super()._set_up()

    def _certify(self, name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *options]
        output_of(command, cwd=self.folder)
        both = "".join((self.folder / f"{name}.{part}").read_text() for part in ("key", "pem"))
        (self.folder / f"{name}.both").write_text(both)
