import re
import sys

from tests.support.ledger_rig import at
from tests.support.plant_tables import ago
from tests.support.samples import ROOT, UV
from tests.support.servers import output_of
from tests.support.small_plant import start_healthy
from tests.support.waiting import wait_until


def test_the_documented_connector_is_installed_and_taken_up_by_a_running_agent(agent, tmp_path):
    page = (ROOT / "docs/development/connectors.md").read_text(encoding="utf-8")
    files = dict(re.findall(r"^`(\S+)`\n\n```\w+\n(.*?)```", page, re.MULTILINE | re.DOTALL))
    assert sum(text.count("\n") for text in files.values()) < 60
    for name, text in files.items():
        (tmp_path / "package" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "package" / name).write_text(text, encoding="utf-8")
    site = tmp_path / "site-packages"
    site.mkdir()
    agent.env["PYTHONPATH"] = str(site)
    agent.configure({})
    start_healthy(agent)

    output_of([UV, "pip", "install", "--python", sys.executable, "--target", site, tmp_path / "package"], cwd=tmp_path)
    clocks = ["01:40", "02:10", "02:40", "02:10", "02:40", "03:10"]
    log = agent.folder / "rain.log"
    log.write_text("".join(f"2025-10-26 {clock};{number}\n" for number, clock in enumerate(clocks)))
    agent.configure({"weather": {"type": "gauge", "config": {"log": "rain.log", "timeZone": "Europe/Oslo"}}})

    wait_until(lambda: len(agent.records()) == 6, 90)
    first = at("2025-10-25T23:40Z")
    found = sorted((record["value"], record["tsSource"], record["path"]) for record in agent.records())
    assert found == [(number, first + number * 1_800_000_000, "weather/log/rain") for number in range(6)]
    with log.open("a") as appending:
        appending.write(f"{ago(days=1)};6\n")
    wait_until(lambda: len(agent.records()) == 7, 90)
