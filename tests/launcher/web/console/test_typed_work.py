"""In a browser, a form keeps what was typed, and says what is true of it. One agent serves all the tests."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.agent import Agent
from tests.support.console import PATIENCE, Console, box, button, fill
from tests.support.waiting import wait_until

SECRET = "hunter2-of-the-plant"


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    with Agent(tmp_path_factory.mktemp("agent")) as agent:
        stopped = {"type": "reference", "enabled": False}
        agent.configure({"spare": stopped, "other": stopped})
        yield Console(agent)
        assert "Traceback" not in agent.log()


def stored(page):
    return page.evaluate("JSON.stringify([sessionStorage, localStorage, history.state, document.cookie])")


def wait_until_kept(page, text):
    wait_until(lambda: text in stored(page), PATIENCE, "the browser to keep the form")


def create_anyway(page):
    button(page, "Create").click()
    button(page, "Create anyway").click()
    expect(page.get_by_text('Created "')).to_be_visible()


def end_session(page):
    page.context.clear_cookies(name=re.compile("session"))


def test_a_form_outlasts_a_restart_both_open_and_reloaded(console, page):
    second = page.context.new_page()
    for tab, name in (page, "open"), (second, "reloaded"):
        tab.goto("/targets/new?type=file")
        fill(tab, {"Name": name, "Path": f"{name}.jsonl"})
        wait_until_kept(tab, f"{name}.jsonl")
    console.restart()

    second.reload()
    button(page, "Create").click()
    with page.expect_popup() as popup:
        page.get_by_role("link", name="Sign in again").click()
    console.sign_in_on(popup.value)
    popup.value.wait_for_url("/")
    button(page, "Create").click()
    expect(page.locator("#problems")).to_contain_text("Your changes are kept")
    create_anyway(page)
    assert console.configured("targets")["open"] == {"type": "file", "path": "open.jsonl"}

    console.sign_in_on(second)
    expect(box(second, "Path")).to_have_value("reloaded.jsonl")
    assert "open.jsonl" not in stored(page)


def test_leaving_asks_first_and_the_form_comes_back_with_no_secret_kept_in_the_browser(page):
    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    page.goto("/sources")
    page.goto("/sources/new?type=sql")
    button(page, "Add ODBC keyword to Database").click()
    fill(page, {"Value": SECRET, "Password": SECRET, "Server": f"scott/{SECRET}@db", "Database name": "scada"})
    wait_until_kept(page, "scada")
    assert SECRET not in stored(page)

    page.reload()
    expect(box(page, "Database name")).to_have_value("scada")
    page.get_by_role("link", name="Instance").click()
    page.wait_for_url("/instance")
    page.go_back()
    expect(box(page, "Database name")).to_have_value("scada")
    expect(box(page, "Value")).to_be_visible()
    assert asked == ["beforeunload"] * 2

    page.get_by_role("link", name="Discard the changes").click()
    expect(box(page, "Database name")).to_have_value("")
    assert (len(asked), "scada" in stored(page)) == (2, False)


def test_ticked_columns_are_saved_and_a_column_with_details_shows_its_name(console, page, sqlite):
    sqlite.execute("CREATE TABLE m (ts TEXT, kw REAL, wind REAL, rpm REAL)")
    page.goto("/sources/new?type=sql")
    page.get_by_label("Kind", exact=True).select_option(label="SQLite")
    fill(page, {"Alias": "picked", "Server": sqlite.address, "Tables": "m", "Timestamp column": "ts", "Columns": "rpm"})
    button(page, "Add column with details to Columns").click()
    box(page.get_by_role("group", name="Column 1"), "Column").fill("wind")
    button(page, "Pick Columns").click()
    page.get_by_role("checkbox", name="kw").check()
    page.get_by_role("checkbox", name="rpm").uncheck()
    create_anyway(page)
    [mapping] = console.configured("sources")["picked"]["config"]["timeseries"]
    assert mapping["settings"]["columns"] == ["kw", {"column": "wind"}]


def test_a_save_in_a_network_cut_says_to_repeat_it_and_can_be_repeated(console, page):
    page.goto("/source/edit?alias=other")
    page.get_by_text("Name, targets and more").click()
    page.context.set_offline(True)
    fill(page, {"Display name": "Other"})
    button(page, "Save").click()
    expect(page.locator("#contact")).to_contain_text("may not have been done. Repeat it")
    page.context.set_offline(False)
    button(page, "Save").click()
    expect(page.get_by_text('Saved "other"')).to_be_visible()
    assert console.configured("sources")["other"]["name"] == "Other"


def test_deleting_twice_is_no_failure(console, page, http):
    page.goto("/source/delete?alias=spare")
    button(page, "Delete spare").dblclick(delay=20)
    expect(page.get_by_text('Deleted "spare"')).to_have_count(1)
    assert "spare" not in console.configured("sources")
    assert http.post("/source/delete?alias=spare").headers["Location"] == "/sources"


def test_a_verdict_ends_with_its_settings_and_no_file_of_the_agent_passes(console, page):
    page.goto("/targets/new?type=file")
    fill(page, {"Path": "copy.jsonl"})
    button(page, "Test").click()
    expect(page.locator("#verdict")).to_have_text("The test passed")
    fill(page, {"Name": "copy"})
    expect(page.locator("#verdict")).to_have_text("The test passed")
    fill(page, {"Path": "agent.json"})
    expect(page.locator("#outcome")).not_to_contain_text(re.compile("passed", re.IGNORECASE))
    button(page, "Test").click()
    expect(page.locator("#h-path")).to_contain_text("one of the agent's own files")
    fill(page, {"Path": "data/spool.db"})
    button(page, "Create").click()
    expect(page.locator("#h-path")).to_contain_text("is in the data folder")
    assert "copy" not in console.configured("targets")


def test_signing_in_from_a_download_or_a_test_leads_back_to_its_page(console, page):
    page.goto("/instance")
    older = page.context.new_page()
    older.goto("/sources/new")
    end_session(page)
    page.get_by_role("link", name="Download the bundle").click()
    console.sign_in_on(page)
    expect(page.get_by_role("heading", name="Support bundle")).to_be_visible()

    page.goto("/targets")
    button(page, "Test out").click()
    expect(page.locator("#verdict")).to_have_text("The test passed")
    end_session(page)
    button(page, "Test").click()
    page.get_by_role("link", name="Sign in again").click()
    console.sign_in_on(page)
    expect(page.get_by_role("heading", name="Edit out")).to_be_visible()

    button(older, "Sign out").click()
    expect(older.get_by_role("heading", name="Sign in")).to_be_visible()
    page.reload()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_errors_and_help_speak_of_the_form(page):
    page.goto("/targets/new?type=kafka")
    fill(page, {"Name": "cloud", "Brokers": "127.0.0.1:1", "Topic": "values", "SASL username": "edge"})
    button(page, "Create").click()
    expect(page.locator("#problems")).to_contain_text('Set "SASL password" or')
    page.goto("/sources/new?type=files")
    fill(page, {"URL": "sftp://me@127.0.0.1:1/a.csv"})
    button(page, "Test").click()
    expect(page.locator("#problems")).to_contain_text('Add "Password" or "Private key file".')
    fill(page, {"URL": "absent/a.csv"})
    button(page, "Test").click()
    expect(page.locator("#outcome")).to_contain_text('Check "URL".')
    page.goto("/sources/new?type=sql")
    fill(page, {"Tables": "m", "Timestamp column": "ts"})
    button(page, "Test").click()
    expect(page.locator("#problems")).to_contain_text('List some in "Columns"')
    page.goto("/sources/new?type=http")
    expect(page.locator("#h-alias")).to_contain_text("not added to the paths")
    expect(page.locator("[id='h-config.baseUrl']")).to_contain_text('"Communication address"')


def test_a_topic_can_be_auto_where_its_source_is_not(console, page):
    page.goto("/sources/new?type=mqtt")
    fill(page, {"Alias": "broker", "Host": "127.0.0.1", "Port": "1"})
    button(page, "Add topic with details to Topics").click()
    topic = page.get_by_role("group", name="Topic 1")
    box(topic, "Topic").fill("line/#")
    topic.get_by_text("More topic settings").click()
    topic.get_by_label("Format", exact=True).select_option("auto")
    page.get_by_text("More settings").click()
    page.locator("[name='config.format']").select_option("json")
    create_anyway(page)
    config = console.configured("sources")["broker"]["config"]
    assert json.dumps([config["format"], config["topics"]]) == '["json", [{"format": "auto", "topic": "line/#"}]]'


def test_a_preview_counts_the_values_of_a_file_as_values(console, page):
    (console.agent.folder / "a.csv").write_text("time,kw,wind,rpm\n2026-01-15 12:00,1,2,3\n2026-01-15 12:10,4,5,6\n")
    page.goto("/sources/new?type=files")
    fill(page, {"URL": "a.csv"})
    button(page, "Preview").click()
    expect(page.locator("#outcome")).to_contain_text("with 2 rows")
    expect(page.locator("#outcome")).to_contain_text("The first load is about 6 values.")
