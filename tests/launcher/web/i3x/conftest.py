import pytest

from tests.support.agent import Agent
from tests.support.databases import SqliteServer
from tests.support.served import KW, PATIENCE, SETTINGS, TABLES, Served
from tests.support.waiting import wait_until

LOADED = {KW: 9007199254740993, "plant/wide/two%0Alines.kw": 7, "plant/wide/t999.kw": 999, "plant/hour/kw": 0}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with SqliteServer() as server, Agent(tmp_path_factory.mktemp("agent")) as agent:
        served = Served(agent, server.new_database())
        served.database.execute(TABLES)
        served.configure(SETTINGS)
        with served.http:
            served.start()
            for path, value in LOADED.items():
                served.await_value(path, value)
            wait_until(lambda: len(served.result("/objects/related", "/plant/wide")) == 1001, PATIENCE)
            yield served
        assert "Traceback" not in agent.log()
