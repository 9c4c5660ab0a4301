"""Files on an FTP server, over TLS."""

import ftplib
import re
import socket
import ssl
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime

from headrace.clients.settings import TlsSettings
from headrace.clients.tls import tls_context
from headrace.connector.contract import Note
from headrace.connector.csv.reader import PIECE
from headrace.errors import Fault, Unreachable
from headrace.sources.files.settings import FilesSettings
from headrace.sources.files.stores.store import REMOTE_ALLOWANCE, Entry, Missing, refused
from headrace.sources.files.url import Location

_IMPLICIT_PORT = 990
_LONGEST_LISTING = 32_000_000
_DAY = r"(?:\d*[^\s\d]\S* +\d\d?|\d\d? +[^\s\d]+|\d{4}-\d\d-\d\d)"
_UNIX = re.compile(
    rf"(?P<kind>[-dl])\S{{9,10}} +\S+ +\S+ (?:.*? )??(?P<size>\d+) "
    rf"(?P<time>{_DAY} +(?:\d\d?:\d\d|\d{{4}})) (?P<name>.+)"
)
_DOS = re.compile(r"(?P<time>\d[\d/-]+ +\d\d?:\d\d ?(?:[AP]M)?) +(?:(?P<kind><DIR>)|(?P<size>\d+)) +(?P<name>.+)")


class _Client(ftplib.FTP_TLS):
    def open(self, host: str, port: int, name: str, implicit: bool) -> None:
        """`name` is what the certificate must hold."""
        self.sock = socket.create_connection((host, port), self.timeout)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.host, self.af = name, self.sock.family
        if implicit:
            self.sock = self.context.wrap_socket(self.sock, server_hostname=name)
        self.file = self.sock.makefile("r", encoding=self.encoding)
        self.getresp()
        if not implicit:
            self.auth()

    def download(self, command: str, offset: int = 0) -> Generator[bytes, None, None]:
        assert isinstance(self.sock, ssl.SSLSocket)
        plain, _ = ftplib.FTP.ntransfercmd(self, command, offset or None)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Servers ask for the session of the control connection, as proof that both have one client.
        data = self.context.wrap_socket(plain, server_hostname=self.host, session=self.sock.session)
        try:
            with data, data.makefile("rb") as stream:
                while piece := stream.read(PIECE):
                    yield piece
                with suppress(OSError):  # the reply says whether it was all
                    data.unwrap()
        except GeneratorExit:
            with suppress(*ftplib.all_errors):  # the server may call the transfer failed
                self.getresp()
            raise
        self.voidresp()


class FtpsStore:
    allowance = REMOTE_ALLOWANCE

    def __init__(self, location: Location, settings: FilesSettings) -> None:
        self._implicit = settings.tls_mode == "implicit" or (not settings.tls_mode and location.port == _IMPLICIT_PORT)
        port = location.port or (_IMPLICIT_PORT if self._implicit else ftplib.FTP_PORT)
        self._server, self._user = f"{location.host}:{port}", settings.username or location.user
        self._name = settings.expected_tls_hostname or location.host
        context = tls_context(TlsSettings.model_construct(ca_file=settings.ca_file))
        # Latin-1 passes every byte of a name through, and of a greeting in any language.
        self._ftp = ftp = _Client(context=context, timeout=settings.command_timeout, encoding="latin-1")
        with ExitStack() as unless_connected:
            unless_connected.callback(ftp.close)
            try:
                self._open(location.host, port)
                ftp.login(_wire(self._user), _wire(settings.password.get_secret_value() if settings.password else ""))
                ftp.prot_p()
                ftp.voidcmd("TYPE I")
                with suppress(ftplib.error_perm):
                    ftp.sendcmd("OPTS UTF8 ON")
                self._home, self._has_mlsd = ftp.pwd(), True
            except ftplib.error_perm as error:
                reason = f'{self._server} refused the sign-in of "{self._user}" ({str(error)[:3]})'
                raise Fault(reason, "Check username and password, and that the server can encrypt data.") from None
            except ftplib.all_errors as error:
                raise self._lost(error) from None
            unless_connected.pop_all()

    def _open(self, host: str, port: int) -> None:
        try:
            self._ftp.open(host, port, self._name, self._implicit)
        except ssl.SSLCertVerificationError as error:
            is_name = "mismatch" in error.verify_message
            remedy = "Set expectedTlsHostname to the name in it." if is_name else "Name its authority in caFile."
            reason = f"The certificate of {self._server} is not trusted: {error.verify_message}"
            raise Fault(reason, f"{remedy} No credential was sent.") from None
        except (ftplib.error_perm, ssl.SSLError) as error:
            if isinstance(error, ssl.SSLEOFError):
                raise
            reason = f"{self._server} does not speak {self._mode} TLS, so no credential was sent"
            raise Fault(reason, "Check tlsMode and the port, and that the server has TLS turned on.") from None

    @property
    def _mode(self) -> str:
        return "implicit" if self._implicit else "explicit"

    def _lost(self, error: Exception) -> Unreachable:
        cause = getattr(error, "strerror", None) or str(error) or "it closed the connection"
        remedy = "Check url and tlsMode, the server, and that a firewall lets its passive ports through."
        return Unreachable(f"No {self._mode} FTPS from {self._server}: {cause}", remedy)

    @contextmanager
    def _asking(self, path: str) -> Iterator[str]:
        try:
            is_home = f"{path}/".startswith("/~/")
            yield (self._home.rstrip("/") + _wire(path[2:]) or "/") if is_home else _wire(path)
        except ftplib.all_errors as error:
            if isinstance(error, ftplib.error_perm) or str(error).startswith(("450", "451")):
                raise refused(path, error) from None
            raise self._lost(error) from None

    def listing(self, folder: str) -> Iterator[Entry]:
        with self._asking(folder) as remote:
            try:
                self._ftp.cwd(remote)  # given a path, LIST would take its brackets for wildcards
            except ftplib.error_perm:
                raise Missing(folder) from None
            if self._has_mlsd:
                try:
                    return iter([entry for line in self._lines("MLSD", folder) if (entry := from_mlsd(line))])
                except ftplib.error_perm as error:
                    if not str(error).startswith("50"):
                        raise
                    self._has_mlsd = False
            lines = self._lines("LIST", folder)
        return self._from_list(folder, lines)

    def _from_list(self, folder: str, lines: list[str]) -> Iterator[Entry]:
        for line in lines:
            entry = from_list(line)
            if entry and line.startswith("l"):
                name = entry.name.partition(" -> ")[0]
                with suppress(Missing):
                    yield self.entry(f"{folder.rstrip('/')}/{name}")
            elif entry:
                yield entry
            elif not re.match(r"total |[bcps][-r][-w]", line):
                raise Fault(
                    f"The listing of {folder} has an unknown form: {line[:100]!r}", "Turn on the server's MLSD."
                )

    def _lines(self, command: str, folder: str) -> list[str]:
        listed = bytearray()
        with closing(self._ftp.download(command)) as pieces:
            for piece in pieces:
                listed += piece
                if len(listed) > _LONGEST_LISTING:
                    raise Fault(f"The listing of {folder} is over 32 MB", "Move old files to another folder.")
        return [line.decode(errors="surrogateescape") for line in listed.splitlines() if line]

    def entry(self, path: str) -> Entry:
        name, modified = path.rpartition("/")[2], None
        with self._asking(path) as remote:
            try:
                size = self._ftp.size(remote) or 0
            except ftplib.error_perm:
                try:
                    self._ftp.cwd(remote)
                except ftplib.error_perm:
                    raise Missing(path) from None
                return Entry(name, True, 0, "", None)
            with suppress(ftplib.error_perm):
                modified = _moment(self._ftp.sendcmd(f"MDTM {remote}")[4:])
        return Entry(name, False, size, str(modified), modified)

    def pieces(self, path: str, offset: int) -> Generator[bytes, None, None]:
        with self._asking(path) as remote:
            yield from self._ftp.download(f"RETR {remote}", offset)

    def notes(self) -> list[Note]:
        return [Note(f"FTPS ({self._mode}) to {self._server} as {self._user}; certificate verified for {self._name}.")]

    def close(self) -> None:
        self._ftp.close()


def _wire(text: str) -> str:
    return text.encode().decode("latin-1")


def _moment(text: str) -> float | None:
    try:
        return datetime.strptime(text[:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None


def from_mlsd(line: str) -> Entry | None:
    """As in RFC 3659."""
    listed, _, name = line.partition(" ")
    facts = {key: value for key, _, value in (fact.partition("=") for fact in listed.lower().split(";"))}
    if facts.get("type") in ("cdir", "pdir"):
        return None
    size, modified = facts.get("size", ""), facts.get("modify", "")
    return Entry(name, facts.get("type") == "dir", int(size) if size.isdecimal() else 0, modified, _moment(modified))


def from_list(line: str) -> Entry | None:
    """As `ls -l` or Windows' `dir` would print it."""
    found = _UNIX.fullmatch(line[:2000]) or _DOS.fullmatch(line[:2000])
    if not found:
        return None
    return Entry(found["name"], found["kind"] in ("d", "<DIR>"), int(found["size"] or 0), found["time"], None)
