"""The samples in env/ work as they are, once the addresses in them are real."""

import configparser
import json
import shutil

import pyodbc
from dotenv import dotenv_values

from headrace.site_config.load import load
from tests.support.samples import PLANT, PLANT_READINGS, SAMPLES, readings

VARIABLES = dotenv_values(SAMPLES / ".env.example")


def test_the_sample_variables_are_all_that_the_sample_configuration_needs():
    configuration = load(SAMPLES / "agent.json", VARIABLES)
    assert configuration.agent.site_name == VARIABLES["SITE_NAME"]
    assert (list(configuration.sources), list(configuration.targets)) == (["plant"], ["cloud"])


def test_the_samples_carry_a_plant_to_kafka(agent, postgres, kafka):
    postgres.execute(PLANT)
    topic = kafka.new_topic()
    shutil.copy(SAMPLES / "agent.json", agent.folder)
    shutil.copy(SAMPLES / "plant.json", agent.folder)
    agent.env |= VARIABLES | {
        "KAFKA_BROKERS": kafka.brokers,
        "KAFKA_TOPIC": topic,
        "DB_ADDRESS": f"{postgres.address}:{postgres.server.port}",
        "DB_NAME": postgres.name,
        "DB_PASSWORD": postgres.password,
        "HEADRACE__targets__cloud__format": "json",
        "HEADRACE__web__port": str(agent.port),
    }
    done = agent.run("run", "--once")
    assert done.returncode == 0, done.stdout
    assert readings(json.loads(message.value()) for message in kafka.read(topic)) == PLANT_READINGS


def test_the_sample_data_sources_name_four_installed_drivers():
    sources = configparser.ConfigParser()
    sources.read(SAMPLES / "odbc.ini")
    drivers = {sources[name]["Driver"] for name in sources.sections()}
    assert len(drivers) == 4
    assert drivers <= set(pyodbc.drivers())
