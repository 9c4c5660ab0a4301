"""The target's settings, and a real agent that writes to the simulator."""

import json

import pytest

from headrace.errors import ConfigError
from headrace.site_config.load import load
from headrace_launcher.runtime.restart_rules import spool_basis
from tests.simulators.timebase import Historian, Pulse, address_of
from tests.support.plant_tables import series

PULSE = {"Host": "pulse", "Auth": {"Enabled": True, "ClientId": "Headrace", "ClientSecret": "agent-secret"}}
CUSTOM = {"ClientId": "Own", "ClientSecret": "own-secret", "IdP": {"Host": "other", "UseTls": False}}
AS_AGENT, AS_OWN = ("https://pulse:4542", "Headrace", "agent-secret"), ("http://other:4541", "Own", "own-secret")


def loaded(folder, pulse=PULSE, **more):
    target = {"type": "Timebase", "Host": "historian", "Dataset": "Ridge"} | more
    (folder / "agent.json").write_text(json.dumps({"siteName": "s", "Pulse": pulse, "targets": {"h": target}}))
    return load(folder / "agent.json", {})


@pytest.mark.parametrize(
    ("pulse", "auth", "expected"),
    [
        (PULSE, {}, AS_AGENT),
        (PULSE, {"Mode": "This host"}, AS_AGENT),
        (PULSE, {"MODE": "HOST"} | CUSTOM, AS_AGENT),
        (PULSE, {"Mode": "Custom client"} | CUSTOM, AS_OWN),
        (PULSE, CUSTOM, AS_OWN),
        (PULSE, {"Mode": "None"}, None),
        (None, {}, None),
    ],
)
def test_the_mode_chooses_the_identity(tmp_path, pulse, auth, expected):
    configuration = loaded(tmp_path, pulse, Auth=auth)
    identity = configuration.targets["h"].identity
    assert (identity and (identity[0].url, *identity[1:3])) == expected
    assert not expected or expected[2] in configuration.secrets


@pytest.mark.parametrize(
    ("more", "url"),
    [
        ({"Host": " Historian "}, "https://historian:4512"),
        ({"UseTls": "False"}, "http://historian:4511"),
        ({"Host": "HTTP://historian:80/api/"}, "http://historian:80"),
        ({"Host": "fd00::1", "Port": "443"}, "https://[fd00::1]:443"),
    ],
)
def test_an_address_is_taken_as_people_write_it(tmp_path, more, url):
    assert loaded(tmp_path, **more).targets["h"].url == url


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"pulse": None, "Auth": {"Mode": "Host"}}, "absent or switched off"),
        ({"Auth": {"Mode": "Custom", "ClientId": "Own"}}, "needs clientSecret and idP"),
        ({"Host": "historian:4511", "Port": 4512}, "host and port disagree"),
        ({"Dataset": "a/b"}, "no slash"),
    ],
)
def test_a_mistake_is_named(tmp_path, more, said):
    with pytest.raises(ConfigError, match=said):
        loaded(tmp_path, **more)


def test_a_new_pulse_restarts_delivery_only_where_it_is_used(tmp_path):
    def bases(**more):
        return [spool_basis(loaded(tmp_path, pulse, **more)) for pulse in (PULSE, PULSE | {"Port": 1})]

    assert bases()[0] != bases()[1]
    assert bases(Auth=CUSTOM)[0] == bases(Auth=CUSTOM)[1]


def test_an_agent_signs_in_and_loads_a_table_over_tls(agent, sqlite):
    sqlite.execute("CREATE TABLE m (ts TEXT, kw REAL)")
    sqlite.execute("INSERT INTO m VALUES ('2024-01-01 00:00:00', 1.5), ('2024-01-01 00:00:01', NULL)")
    with Pulse(agent.folder) as pulse, Historian(pulse, agent.folder) as historian:
        target = {"type": "timebase", "dataset": "Ridge", "separator": "."} | address_of(historian)
        identity = pulse.identity() | {"caFile": pulse.ca_file.name}
        agent.configure_sql(sqlite, series(), {"historian": target}, pulse=identity)
        done = agent.run("run", "--once")
    assert done.returncode == 0, done.stdout
    assert "Target historian: 2 values delivered" in done.stdout
    expected = [(1_704_067_200_000_000, 1.5, 192), (1_704_067_201_000_000, None, 0)]
    assert historian.datasets["Ridge"].samples["plant.m.kw"] == expected
