"""`page` and `http` are signed in to `console`. A module that needs sources overrides `console` with its own."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.agent import Agent
from tests.support.console import PATIENCE, Console


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright is open, no other test in the process can run an event loop."""
    program = shutil.which("chromium")
    assert program, "Chromium is missing. Run scripts/install-packages.sh."
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        # No name resolves, so the browser's own background calls stay on this machine.
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=program, args=arguments)


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    with Agent(tmp_path_factory.mktemp("agent")) as agent:
        agent.configure({})
        yield Console(agent)
        assert "Traceback" not in agent.log()


@pytest.fixture
def http(console):
    with console.client() as client:
        yield client


@pytest.fixture
def page(console, browser):
    with console.page(browser) as signed_in:
        yield signed_in
