import logging

import pytest

from tests.support.small_plant import CONFIG, fill


@pytest.fixture
def plant(agent, sqlite):
    """An agent, not yet started, on a table of three rows."""
    fill(sqlite)
    agent.configure_sql(sqlite, CONFIG)
    return agent


@pytest.fixture(autouse=True)
def _own_output(monkeypatch):
    """Commands that are called in this process leave neither their secrets nor their log behind."""
    monkeypatch.setattr("headrace_launcher.terminal.output._secrets", set())
    monkeypatch.setattr(logging.root, "handlers", list(logging.root.handlers))
    monkeypatch.setattr(logging.root, "level", logging.root.level)
