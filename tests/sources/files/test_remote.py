"""Against OpenSSH and vsftpd."""

import pytest

from headrace.errors import Fault, Unreachable
from headrace.sources.files.stores.ftps import from_list, from_mlsd
from tests.sources.files.source import HEADER, Source, append, once, row, write
from tests.support.file_servers import PASSPHRASE, Sshd, Vsftpd
from tests.support.proxy import Proxy
from tests.support.servers import output_of


def serving(server):
    with server:
        write(server.root / "a.csv", HEADER + row(0, 1), age=2)
        yield server


@pytest.fixture(scope="module")
def sshd():
    yield from serving(Sshd())


@pytest.fixture(scope="module")
def explicit():
    yield from serving(Vsftpd())


@pytest.fixture(scope="module")
def implicit():
    yield from serving(Vsftpd(implicit=True))


@pytest.mark.parametrize("kind", ["sshd", "explicit", "implicit"])
def test_files_grow_arrive_and_rotate_on_each_server(tmp_path, request, kind):
    server = request.getfixturevalue(kind)
    log = server.root / "Süd [1]/log one.csv"
    write(log, HEADER + (" " * 999 + "\n") * 1200 + row(0, 1))
    with Source(tmp_path, **server.config(f"{server.root}/S*/*.csv")) as source:
        source.gets(1)
        append(log, row(1, 2) + "2024-03-05 10:02,3")
        source.gets(1, 2)
        append(log, "3\n")
        log.rename(log.with_suffix(".csv.1"))
        write(log, HEADER + row(3, 4))
        source.gets(1, 2, 33, 4)
        log.unlink()
        write(log.with_name("old.csv"), HEADER + row(0, 5, day="2020-01-01"))
        source.gets(1, 2, 33, 4, 5)
        assert source.troubles() == ""
    assert once(tmp_path / "home", **server.config("/~/a.csv")).values() == [1]


def test_a_forbidden_file_stops_no_other(tmp_path, sshd):
    for name in "ab":
        write(sshd.root / f"mixed/{name}.csv", HEADER + row(0, name))
    (sshd.root / "mixed/a.csv").chmod(0)
    source = once(tmp_path, **sshd.config("/~/mixed"))
    assert source.values() == ["b"]
    assert "a.csv cannot be read: Permission denied" in source.troubles()


@pytest.mark.parametrize(("key", "passphrase"), [("ed25519", PASSPHRASE), ("rsa", "")])
def test_a_key_signs_in(tmp_path, sshd, key, passphrase):
    config = sshd.config("/~/a.csv") | {
        "password": "",
        "privateKeyFile": str(sshd.folder / key),
        "url": "sftp:///~/a.csv",
    }
    assert once(tmp_path, address=f"127.0.0.1:{sshd.port}", passphrase=passphrase, **config).values() == [1]


def test_a_wrong_passphrase_is_named(tmp_path, sshd):
    with pytest.raises(Fault, match="passphrase does not unlock"):
        once(tmp_path, privateKeyFile=str(sshd.folder / "ed25519"), passphrase="wrong", **sshd.config("/~/a.csv"))


def test_an_unknown_host_is_shown_and_gets_no_credential(tmp_path, sshd):
    known, attempts = tmp_path / "known_hosts", sshd.log().count("password for")
    write(known, "@cert-authority * ssh-ed25519 AAAA\n")
    for trust in ({"hostKey": "", "knownHostsFile": "known_hosts"}, {"hostKey": "SHA256:" + "A" * 43}):
        with pytest.raises(Fault, match="no credential was sent") as refusal:
            once(tmp_path, **sshd.config("/~/a.csv") | trust)
        assert f'"hostKey": "{sshd.fingerprint}"' in refusal.value.remedy
    assert sshd.log().count("password for") == attempts
    write(known, f"[127.0.0.1]:{sshd.port} {(sshd.folder / 'other-host.pub').read_text()}")
    output_of(["ssh-keygen", "-H", "-f", known])
    assert once(tmp_path, **sshd.config("/~/a.csv") | {"hostKey": "", "knownHostsFile": "known_hosts"}).values() == [1]


@pytest.mark.parametrize("scheme", ["sftp", "ftps"])
def test_a_silent_server_is_an_outage(tmp_path, sshd, scheme):
    with Proxy(sshd.port) as link:
        link.hold()
        with pytest.raises(Unreachable):
            once(tmp_path, url=f"{scheme}://me@127.0.0.1:{link.port}/a.csv", password="secret", commandTimeout=0.2)


@pytest.mark.parametrize(("wrong", "words"), [("caFile", "caFile"), ("expectedTlsHostname", "expectedTlsHostname")])
def test_an_untrusted_certificate_gets_no_credential(tmp_path, explicit, wrong, words):
    once(tmp_path, **explicit.config("/~/a.csv"))
    attempts = explicit.commands().count("USER")
    with pytest.raises(Fault, match=words):
        once(tmp_path, **explicit.config("/~/a.csv") | {wrong: ""})
    assert explicit.commands().count("USER") == attempts > 0


@pytest.mark.parametrize(("wrong", "words"), [({"password": "no"}, "password"), ({"tlsMode": "implicit"}, "tlsMode")])
def test_ftps_names_a_wrong_setting(tmp_path, explicit, wrong, words):
    with pytest.raises(Fault, match=words):
        once(tmp_path, **explicit.config("/~/a.csv") | wrong)


def test_the_listings_of_other_servers_are_understood():
    assert from_mlsd("Type=file;Size=12;Modify=19700102000000.5; a b.csv") == (
        "a b.csv",
        False,
        12,
        "19700102000000.5",
        86400,
    )
    assert from_mlsd("type=cdir; /logs") is None
    assert from_list("03-05-24  10:02AM                 1234 a 1.csv")[:3] == ("a 1.csv", False, 1234)
    assert from_list("03-05-2024  10:02       <DIR>          logs")[:2] == ("logs", True)
    assert from_list("-rw-r--r-- 1 0 0 77 Mar  5  2024 1 Mar 2024.csv")[:3] == ("1 Mar 2024.csv", False, 77)
    assert from_list("drwxr-xr-x    2 root     10           4096 Dec 31 07:58 b")[:2] == ("b", True)
