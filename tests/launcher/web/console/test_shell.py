"""One agent, from an empty folder on: signing in, the overview, the instance and its bundle."""

import io
import json
import zipfile

import pytest
from playwright.sync_api import expect

from headrace_launcher.web.console.app import ROUTES
from tests.support.agent import SITE, Agent
from tests.support.console import PATIENCE, Console, token_in
from tests.support.small_plant import CONFIG, fill
from tests.support.waiting import wait_until

ALIAS = "<b>a&b #1"
SECRET = "s3cret-of-the-plant"


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    with Agent(tmp_path_factory.mktemp("agent")) as agent:
        agent.env |= {"HEADRACE__web__port": str(agent.port), "DB_PASSWORD": SECRET}
        console = Console(agent, "--new", SITE)
        console.first_file = json.loads((agent.folder / "agent.json").read_text())
        console.first_password = console.password
        yield console
        assert "Traceback" not in agent.log()


def test_a_new_site_starts_empty_and_its_log_names_the_password_file_only(console):
    assert console.first_file == {"siteName": SITE, "targets": {}, "sources": {}}
    wait_until(lambda: "console-password" in console.agent.log(), PATIENCE)
    assert console.first_password not in console.agent.log()
    assert (console.agent.folder / "data" / "console-password").stat().st_mode & 0o077 == 0


def test_no_page_opens_without_a_session_even_with_the_web_token(console):
    token = (console.agent.folder / "data" / "web-token").read_text().strip()
    with console.stranger() as http:
        http.headers["Authorization"] = f"Bearer {token}"
        assert http.get("/api/status").status_code == 200
        for method, path in ROUTES:
            if path != "/sign-in":
                assert http.request(method, path).headers["Location"].startswith("/sign-in"), path
        assert http.get("/overview", headers={"X-Console-Fetch": "1"}).status_code == 401
        assert http.get("/log?alias=a%26b").headers["Location"] == "/sign-in?next=%2Flog%3Falias%3Da%2526b"
        page = http.get("/sign-in")
        assert SITE not in page.text
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]


def test_a_session_opens_no_api_and_its_cookie_is_this_ports_alone(console, http):
    assert http.get("/api/status").status_code == 401
    with console.stranger() as other:
        [cookie, _] = console.sign_in(other).headers.get_list("Set-Cookie")
    assert cookie.startswith(f"headrace-session-{console.agent.port}=")
    assert {"HttpOnly", "SameSite=strict"} <= set(cookie.split("; "))


def test_signing_in_leads_only_to_a_page_here(console):
    cases = {"/log?alias=a%26b": "/log?alias=a%26b"}
    cases |= dict.fromkeys(["//x.invalid", "/\\x.invalid", "/\t/x.invalid", "https://x.invalid", "/\r\nA: b", ""], "/")
    for given, expected in cases.items():
        with console.stranger() as http:
            assert console.sign_in(http, next=given).headers["Location"] == expected


def test_a_post_needs_its_token_its_origin_and_a_bounded_form(console, http):
    token = http.headers.pop("X-CSRF-Token")
    refused = [
        http.post("/sign-out"),
        http.post("/sign-out", data={"csrf": "wröng"}),
        http.post("/sign-out", data={"csrf": token}, headers={"Origin": "http://127.0.0.1:1"}),
        http.post("/sign-out", data={"csrf": token}, headers={"Origin": "null"}),
        http.post("/sign-out", data={"csrf": token}, headers={"Sec-Fetch-Site": "same-site"}),
        http.post("/sign-in", data={"password": console.password}),
        http.post("/sign-out", data={"csrf": token, "many": ["1"] * 20_000}),
        http.post("/sign-in", content=b"x" * (128 * 2**10 + 1)),
    ]
    assert [reply.status_code for reply in refused] == [403] * 6 + [413] * 2
    cookies = dict(http.cookies)
    assert http.get("/").status_code == 200
    assert http.post("/sign-out", data={"csrf": token}, headers={"Origin": console.url}).status_code == 303
    http.cookies.update(cookies)
    assert http.get("/").status_code == 303


def test_wrong_passwords_hold_up_neither_a_session_nor_a_known_browser_at_that_address(console):
    with console.stranger("127.0.0.2") as guesser, console.stranger("127.0.0.2") as known:
        console.sign_in(known)
        token = token_in(known.get("/"))
        assert [console.sign_in(guesser, password="wröng").status_code for _ in range(6)] == [403] * 5 + [429]
        assert console.sign_in(guesser).status_code == 429
        assert known.get("/").status_code == 200
        known.post("/sign-out", data={"csrf": token})
        assert console.sign_in(known).status_code == 303


def test_the_command_resets_the_password_and_that_ends_every_session(console, http):
    former = console.password
    shown = console.agent.run("console", "--reset").stdout
    assert console.url in shown
    assert former != console.password in shown
    assert http.get("/").status_code == 303


def test_the_overview_follows_the_agent_and_the_instance_tells_of_it(console, page, sqlite):
    expect(page.get_by_text("No source yet")).to_be_visible()
    fill(sqlite)
    sqlite.execute(f"INSERT INTO m VALUES ('{SECRET}', 1)")
    config = CONFIG | {"driver": sqlite.driver | {"Pwd": "${{ DB_PASSWORD }}"}}
    console.agent.configure({ALIAS: {"type": "sql", "communicationAddress": sqlite.address, "config": config}})
    source = page.get_by_role("row").filter(has=page.get_by_role("link", name=ALIAS, exact=True))
    expect(source).to_contain_text("Running")
    expect(page.get_by_role("row", name="out file").get_by_role("cell", name="3", exact=True)).to_be_visible()
    alerts = page.get_by_role("region", name="Alerts")
    expect(alerts).to_contain_text("1 row set aside")
    assert SECRET not in page.content()

    source.get_by_role("link").focus()
    (console.agent.folder / "agent.json").write_text(f'{{"password": "{SECRET}"')
    expect(alerts.locator(".alert").first).to_contain_text("An edit was refused")
    expect(source.get_by_role("link")).to_be_focused()

    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.context.set_offline(False)

    page.get_by_role("link", name="Instance").click()
    expect(page.get_by_role("row", name="libsqlite3odbc")).to_be_visible()
    expect(page.get_by_role("region", name="Log")).to_contain_text("An edit was refused")
    wait_until(lambda: "set aside" in page.request.get("/log", params={"alias": ALIAS}).text(), PATIENCE)
    own_log = page.request.get("/log", params={"alias": ALIAS}).text()
    assert "An edit was refused" not in own_log
    assert SECRET not in own_log

    with page.expect_download() as download:
        page.get_by_role("link", name="Download the bundle").click()
    with zipfile.ZipFile(io.BytesIO(download.value.path().read_bytes())) as bundle:
        files = {name: bundle.read(name).decode() for name in bundle.namelist()}
    assert json.loads(files["status.json"])["sources"][0]["name"] == ALIAS
    assert "is not JSON" in files["configuration/agent.json"]
    assert "pyodbc" in files["versions.json"]
    assert "set aside" in files["log.txt"]
    assert not [name for name, text in files.items() if SECRET in text or console.password in text]
