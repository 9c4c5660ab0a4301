"""Sources and targets are added, tried, stopped and deleted in a running agent's console."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from playwright.sync_api import expect

from tests.support.agent import Agent
from tests.support.console import PATIENCE, Console
from tests.support.databases import READER, PostgresServer
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    with Agent(tmp_path_factory.mktemp("agent")) as agent:
        agent.configure({}, targets={})
        yield Console(agent)
        assert "Traceback" not in agent.log()


def tab_to(page, control):
    expect(control).to_be_visible()
    control.evaluate("element => { window.wanted = element }")
    for _ in range(80):
        if page.evaluate("document.activeElement === window.wanted"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {control}")


def press(page, name, role="button", key="Enter"):
    tab_to(page, page.get_by_role(role, name=name, exact=role != "checkbox"))
    page.keyboard.press(key)


def type_in(page, label, text):
    tab_to(page, page.get_by_role("textbox", name=label, exact=True))
    page.keyboard.insert_text(text)


def pick(page, label, *choices):
    press(page, f"Pick {label}")
    for choice in choices:
        press(page, choice, "checkbox", "Space")
    page.keyboard.press("Enter")
    expect(page.get_by_role("textbox", name=label, exact=True)).to_have_value("\n".join(choices))


def test_a_postgresql_source_is_added_by_keyboard_and_its_outage_is_shown(console, page):
    with PostgresServer() as server:
        database = server.new_database()
        database.execute(
            "CREATE TABLE turbine (kw numeric, wind numeric, measured timestamp);"
            "INSERT INTO turbine VALUES (1234.5, 7, '2026-01-15 12:00')"
        )
        page.goto("/sources")
        press(page, "Add a source", "link")
        tab_to(page, page.get_by_role("link", name="SQL database"))
        page.keyboard.press("Enter")
        type_in(page, "Alias", "plant")
        type_in(page, "Server", f"127.0.0.1:{server.port}")
        type_in(page, "Database name", database.name)
        type_in(page, "User", READER)
        type_in(page, "Password", "not-the-password")
        type_in(page, "Time zone", "Europe/Oslo")
        press(page, "Pick Tables")
        expect(page.locator("#picker")).to_contain_text("password authentication failed")
        page.get_by_role("textbox", name="Password").fill(database.password)
        page.get_by_role("button", name="Close").press("Enter")
        expect(page.locator("#picker")).to_have_count(0)
        page.get_by_role("textbox", name="Tables").focus()
        pick(page, "Tables", "turbine")
        pick(page, "Timestamp column", "measured")
        pick(page, "Columns", "kw")

        press(page, "Create")
        expect(page.locator("#outcome")).to_contain_text("The test has not passed")
        press(page, "Preview")
        expect(page.get_by_role("row", name="kw = 1234.5")).to_contain_text("2026-01-15T11:00:00Z")
        assert "t1de" not in page.content()
        assert not console.configured("sources")
        press(page, "Create")
        page.wait_for_url("/source?alias=plant")
        expect(page.locator("#paths")).to_contain_text("1234.5")

        press(page, "Add a target", "link")
        tab_to(page, page.get_by_role("link", name="JSON Lines"))
        page.keyboard.press("Enter")
        type_in(page, "Name", "out")
        type_in(page, "Path", "values.jsonl")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="The test passed")).to_be_visible()
        press(page, "Create")
        expect(page.locator("#target-out")).to_contain_text("Working")
        database.execute("INSERT INTO turbine VALUES (2345.25, 8, '2026-01-15 12:10')")
        wait_until(lambda: any(record["value"] == 2345.25 for record in console.agent.records()), PATIENCE)
        expect(page.locator("#target-out")).to_contain_text("ago")
        page.goto("/source?alias=plant")
        expect(page.locator("#paths")).to_contain_text("2345.25")

        server.stop()
        page.goto("/sources")
        expect(page.locator("#source-plant .alert")).to_contain_text("Connection refused")

    page.get_by_role("button", name="Stop plant").click()
    expect(page.locator("#source-plant .badge")).to_have_text("Stopped")
    page.get_by_role("button", name="Start plant").click()
    expect(page.get_by_role("button", name="Stop plant")).to_be_visible()
    assert "enabled" not in console.configured("sources")["plant"]
    page.get_by_role("link", name="Delete plant").click()
    expect(page.get_by_text("Its settings in plant.json")).to_be_visible()
    page.get_by_role("button", name="Delete plant").click()
    expect(page.get_by_text("No source yet")).to_be_visible()
    assert "t1de" not in console.agent.log()


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"page": {"<b>rows</b>": [{"at": "2026-01-15T12:00:00Z", "kw": 5}]}}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_the_records_of_an_api_are_picked(page):
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.goto("/sources/new?type=http")
        page.get_by_label("Base URL").fill(f"http://127.0.0.1:{server.server_port}")
        page.get_by_label("Binding path").fill("plant/meter")
        page.get_by_role("button", name="Pick Records path").click()
        page.get_by_role("button", name="<b>rows</b>'] 1 record").click()
        expect(page.get_by_role("textbox", name="Records path")).to_have_value("$.page['<b>rows</b>']")
        page.get_by_role("button", name="Pick Timestamp path").click()
        expect(page.get_by_role("button", name="at such as 2026-01-15T12:00:00Z")).to_be_visible()
        server.shutdown()


@pytest.mark.parametrize(
    "path",
    [
        *("/sources/new", "/source/edit", "/source/delete", "/source/start", "/source/stop"),
        *("/targets/new", "/target/edit", "/target/delete", "/target/test"),
    ],
)
def test_a_change_needs_the_token_and_this_site(http, path):
    assert http.post(path, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert http.post(path, headers={"X-CSRF-Token": "guessed"}).status_code == 403


def test_a_broken_file_shows_as_such(console, http):
    file = console.agent.folder / "agent.json"
    whole = file.read_text()
    file.write_text(whole[:-3])
    try:
        for path in ("/sources", "/targets", "/sources/new?type=sql"):
            assert "is not JSON" in http.get(path).text
    finally:
        file.write_text(whole)
    assert http.get("/source/edit?alias=none").status_code == 404
