"""Files on an SFTP server."""

import logging
import socket
import stat
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import paramiko
from paramiko.hostkeys import HostKeyEntry, HostKeys, InvalidHostKey

from headrace.connector.contract import Note
from headrace.connector.csv.reader import PIECE
from headrace.errors import Fault, Unreachable
from headrace.sources.files.settings import FilesSettings
from headrace.sources.files.stores.store import REMOTE_ALLOWANCE, Entry, Missing, refused
from headrace.sources.files.url import Location

logging.getLogger("paramiko").setLevel(logging.CRITICAL)  # it logs a traceback for each lost link
_LINK_ERRORS = (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError)


class SftpStore:
    allowance = REMOTE_ALLOWANCE

    def __init__(self, location: Location, settings: FilesSettings) -> None:
        self._settings, self._user = settings, settings.username or location.user
        host, port, timeout = location.host, location.port or 22, settings.command_timeout
        self._server = f"{host}:{port}"
        key = _private_key(settings)
        known = [] if settings.host_key else _known_keys(settings, host if port == 22 else f"[{host}]:{port}")
        try:
            with ExitStack() as unless_connected:
                link = unless_connected.enter_context(socket.create_connection((host, port), timeout))
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._transport = unless_connected.enter_context(paramiko.Transport(link))
                self._verify(known)
                self._sign_in(key)
                self._channel = self._transport.open_session(timeout=timeout)
                self._channel.settimeout(timeout)
                self._channel.invoke_subsystem("sftp")
                self._client = paramiko.SFTPClient(self._channel)
                unless_connected.pop_all()
        except _LINK_ERRORS as error:
            raise self._lost(error) from None

    def _lost(self, error: Exception) -> Unreachable:
        cause = getattr(error, "strerror", None) or str(error) or "no answer"
        return Unreachable(f"No SFTP from {self._server}: {cause}", "Check url, the server and the network.")

    def _verify(self, known: list[paramiko.PKey]) -> None:
        transport, options = self._transport, self._transport.get_security_options()
        kinds = {"rsa" if "rsa" in key.get_name() else key.get_name() for key in known}
        options.key_types = sorted(options.key_types, key=lambda kind: not any(each in kind for each in kinds))
        transport.banner_timeout = transport.auth_timeout = self._settings.command_timeout
        transport.start_client(timeout=self._settings.command_timeout)
        self._host_key = key = transport.get_remote_server_key()
        if key.fingerprint == self._settings.host_key or key in known:
            return
        state = "is not the trusted one" if known or self._settings.host_key else "is not trusted yet"
        raise Fault(
            f"The {key.get_name()} host key of {self._server} {state}, so no credential was sent",
            f'If its administrator confirms the fingerprint, set "hostKey": "{key.fingerprint}".',
        )

    def _sign_in(self, key: paramiko.PKey | None) -> None:
        transport, password = self._transport, self._settings.password
        with suppress(paramiko.AuthenticationException):
            if key:
                transport.auth_publickey(self._user, key)
        try:
            if password and not transport.is_authenticated():  # a server may want both
                transport.auth_password(self._user, password.get_secret_value())
        except paramiko.AuthenticationException as error:
            if not transport.is_active() or "timeout" in str(error):
                raise
        if not transport.is_authenticated():
            given = " and ".join(["privateKeyFile"] * bool(key) + ["password"] * bool(password))
            raise Fault(f'{self._server} refused the sign-in of "{self._user}"', f"Check username and {given}.")

    @contextmanager
    def _asking(self, path: str) -> Iterator[str]:
        try:
            yield "." + path[2:] if f"{path}/".startswith("/~/") else path
        except FileNotFoundError:
            raise Missing(path) from None
        except UnicodeDecodeError:
            raise Fault(f"{path} holds a file whose name is not UTF-8", "Rename that file.") from None
        except _LINK_ERRORS as error:
            is_answer = isinstance(error, OSError) and not isinstance(error, TimeoutError | ConnectionError)
            if is_answer and self._transport.is_active() and not self._channel.closed:
                raise refused(path, getattr(error, "strerror", None) or error) from None
            raise self._lost(error) from None

    def listing(self, folder: str) -> Iterator[Entry]:
        with self._asking(folder) as remote:
            listed = self._client.listdir_attr(remote)
        for found in listed:
            if stat.S_ISLNK(found.st_mode or 0):
                with suppress(Missing):
                    yield self.entry(f"{folder.rstrip('/')}/{found.filename}")
            else:
                yield _entry(found.filename, found)

    def entry(self, path: str) -> Entry:
        with self._asking(path) as remote:
            return _entry(path.rpartition("/")[2], self._client.stat(remote))

    def pieces(self, path: str, offset: int) -> Generator[bytes, None, None]:
        with self._asking(path) as remote, self._client.open(remote, "rb") as file:
            size = file.stat().st_size or 0
            # `prefetch` would hold the whole file in memory, and `read` waits for each 32 KB in turn.
            while offset < size and (piece := b"".join(file.readv([(offset, min(PIECE, size - offset))]))):
                offset += len(piece)
                yield piece

    def notes(self) -> list[Note]:
        key = self._host_key
        return [Note(f"SFTP to {self._server} as {self._user}; trusted {key.get_name()} host key {key.fingerprint}.")]

    def close(self) -> None:
        self._transport.close()


def _entry(name: str, found: paramiko.SFTPAttributes) -> Entry:
    return Entry(name, stat.S_ISDIR(found.st_mode or 0), found.st_size or 0, str(found.st_mtime), found.st_mtime)


def _private_key(settings: FilesSettings) -> paramiko.PKey | None:
    file = settings.private_key_file
    if file is None:
        return None
    passphrase = settings.passphrase.get_secret_value() if settings.passphrase else None
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        try:
            return kind.from_private_key_file(str(file), passphrase)
        except OSError as error:
            raise Fault(f"The privateKeyFile {file} cannot be read: {error.strerror}", "Check its path.") from None
        except (paramiko.SSHException, ValueError):
            continue
    raise Fault(
        f"The privateKeyFile {file} is no private key, or passphrase does not unlock it",
        "Check passphrase. A PuTTY key must first be exported in OpenSSH form.",
    )


def _known_keys(settings: FilesSettings, host: str) -> list[paramiko.PKey]:
    """`HostKeys.load` gives up at the first line that it does not know, and takes no notice of @revoked."""
    file = settings.known_hosts_file or Path("~/.ssh/known_hosts").expanduser()
    try:
        lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        if settings.known_hosts_file:
            raise Fault(f"The knownHostsFile {file} cannot be read: {error.strerror}", "Check its path.") from None
        return []
    keys, revoked = [], {word for line in lines if line.startswith("@revoked") for word in line.split()}
    for line in lines:
        with suppress(InvalidHostKey, paramiko.SSHException, ValueError, IndexError):
            names = line.split()[0].split(",")
            if any(
                name == HostKeys.hash_host(host.lower(), name)
                if name.startswith("|1|")
                else name.lower() == host.lower()
                for name in names
            ):
                entry = HostKeyEntry.from_line(line.strip())
                keys += [entry.key] if entry and entry.key.get_base64() not in revoked else []
    return keys
