"""OpenSSH and vsftpd on loopback. Neither needs an account of the system's, nor changes a file of it."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from headrace.clients.certificates import self_signed
from tests.support.servers import LOOPBACK, Server, is_listening, output_of

PASSWORD = "Tr0ut;{weir}=7c1e"
PASSPHRASE = "sluice gate 41"


class FileServer(Server):
    """Serves `root`."""

    def _set_up(self):
        self.root = self.folder / "root"
        self.root.mkdir()

    def _is_ready(self):
        return is_listening(self.port)

    def stop(self):
        sessions = psutil.Process(self._process.pid).children(recursive=True) if self._process else []
        super().stop()
        for session in psutil.wait_procs(sessions, timeout=0)[1]:
            with suppress(psutil.NoSuchProcess):
                session.kill()


class Sshd(FileServer):
    """Runs as `logger`, who exists only in its own user and mount namespaces."""

    def _set_up(self):
        super()._set_up()
        folder = self.folder
        for name, kind, passphrase in [
            ("host", "ed25519", ""),
            ("other-host", "ecdsa", ""),
            ("ed25519", "ed25519", PASSPHRASE),
            ("rsa", "rsa", ""),
        ]:
            options = ["-b", "2048", "-m", "PEM"] if kind == "rsa" else []
            output_of(["ssh-keygen", "-q", "-a", "1", "-t", kind, *options, "-N", passphrase, "-f", folder / name])
        self.fingerprint = re.search(r"SHA256:\S+", output_of(["ssh-keygen", "-lf", folder / "host.pub"]))[0]
        (folder / "keys").write_text((folder / "ed25519.pub").read_text() + (folder / "rsa.pub").read_text())
        hashed = output_of(["openssl", "passwd", "-6", PASSWORD]).strip()
        (folder / "passwd").write_text(f"logger:{hashed}:4242:4242::{self.root}:/bin/sh\n")
        (folder / "sshd_config").write_text(
            f"""ListenAddress {LOOPBACK}:{self.port}
            HostKey {folder}/host
            HostKey {folder}/other-host
            AuthorizedKeysFile {folder}/keys
            PidFile none
            StrictModes no
            UsePAM no
            LogLevel VERBOSE
            Subsystem sftp internal-sftp
            """
        )
        self._sshd = shutil.which("sshd", path="/usr/sbin:/usr/bin")
        if b"persourcepenalties" in Path(self._sshd).read_bytes():  # older releases refuse the option
            with (folder / "sshd_config").open("a") as config:
                config.write("PerSourcePenalties no\n")  # the tests fail to sign in on purpose

    def _command(self):
        script = 'mount --bind passwd /etc/passwd && exec unshare --map-user=4242 --map-group=4242 "$@"'
        sshd = [self._sshd, "-D", "-e", "-f", self.folder / "sshd_config"]
        return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *sshd]

    def config(self, path, port=None):
        url = f"sftp://{LOOPBACK}:{port or self.port}{path}"
        return {"url": url, "username": "logger", "password": PASSWORD, "hostKey": self.fingerprint}


class Vsftpd(FileServer):
    """It has no MLSD, and insists on TLS and on the reuse of its session. Its certificate is for files.plant."""

    def __init__(self, implicit=False):
        super().__init__()
        self.implicit = implicit

    def _set_up(self):
        super()._set_up()
        self.pair = self_signed(self.folder / "tls", ["files.plant"])
        (self.folder / "passwords").write_text(f"{PASSWORD}\n")
        settings = {
            "listen_address": LOOPBACK,
            "listen_port": self.port,
            "anon_root": self.root,
            "email_password_file": self.folder / "passwords",
            "rsa_cert_file": self.pair.certificate,
            "rsa_private_key_file": self.pair.key,
            "vsftpd_log_file": self.folder / "ftp.log",
            "implicit_ssl": "YES" if self.implicit else "NO",
            "ssl_ciphers": "HIGH",
            "delay_failed_login": 0,
        }
        on = "listen run_as_launching_user anonymous_enable secure_email_list_enable ssl_enable allow_anon_ssl"
        on += " force_anon_logins_ssl force_anon_data_ssl require_ssl_reuse xferlog_enable log_ftp_protocol"
        settings |= dict.fromkeys(on.split(), "YES")
        settings |= dict.fromkeys(["seccomp_sandbox", "isolate", "isolate_network", "anon_world_readable_only"], "NO")
        (self.folder / "vsftpd.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))

    def _command(self):
        return [shutil.which("vsftpd", path="/usr/sbin:/usr/bin"), self.folder / "vsftpd.conf"]

    def commands(self):
        return (self.folder / "ftp.log").read_text(errors="replace")

    def config(self, path):
        return {
            "url": f"ftps://{LOOPBACK}:{self.port}{path}",
            "username": "ftp",
            "password": PASSWORD,
            "tlsMode": "Implicit" if self.implicit else "",
            "caFile": str(self.pair.certificate),
            "expectedTlsHostname": "files.plant",
        }
