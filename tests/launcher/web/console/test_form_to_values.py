"""Each kind of source, and a secured Kafka, goes from its form to values. One agent serves all the tests."""

import json

import pytest
from playwright.sync_api import expect

from headrace.base.clock import wall_clock
from tests.simulators import pi
from tests.support import file_servers, mosquitto, secured_kafka
from tests.support.console import PATIENCE, box, button, fill
from tests.support.modbus_device import Device
from tests.support.opcua_servers import PythonServer
from tests.support.servers import LOOPBACK
from tests.support.waiting import wait_until


def open_form(page, section, kind, fields):
    page.goto(f"/{section}/new?type={kind}")
    page.get_by_text("More settings", exact=True).click()
    fill(page, fields)


def create(page):
    button(page, "Test").click()
    expect(page.locator("#outcome, #problems")).to_be_visible()
    assert "The test passed" in page.locator("#outcome, #problems").inner_text()
    button(page, "Create").click()
    expect(page.get_by_text('Created "')).to_be_visible()


def arrives(console, page, path, value):
    """On the source's page, and in the file target. The source is then stopped, since its server ends."""
    expect(page.locator("#paths")).to_contain_text(str(value))
    wait_until(lambda: (path, value) in [(each["path"], each["value"]) for each in console.agent.records()], PATIENCE)
    button(page, "Stop").click()
    expect(page.get_by_text('Stopped "')).to_be_visible()


def test_opc_ua(console, page):
    with PythonServer() as server:
        server.variable(server.folder("Line"), "kw", 1234.5)
        open_form(page, "sources", "opcua", {"Alias": "plc", "URL": server.url, "Include": "Line"})
        create(page)
        arrives(console, page, "plc/Line/kw", 1234.5)


def test_mqtt(console, page):
    with mosquitto.Mosquitto() as broker, broker.client() as client:
        mosquitto.publish(client, "line/1", {"timestamp": "2026-01-15T12:00:00Z", "kw": 2345.5}, retain=True)
        place = {"Host": LOOPBACK, "Port": str(broker.tls_port), "CA file": str(broker.folder / "ca.pem")}
        login = {"Username": mosquitto.USER, "Password": mosquitto.PASSWORD}
        open_form(page, "sources", "mqtt", {"Alias": "broker", "Topics": "line/#"} | place | login)
        create(page)
        arrives(console, page, "broker/line/1/kw", 2345.5)


def test_modbus(console, page):
    with Device({0: "0d80"}) as device:
        open_form(page, "sources", "modbus", {"Alias": "meter", "Name": "level", "Address": "40001"})
        page.get_by_label("Addressing").select_option("reference")
        page.get_by_text("Name, targets and more").click()
        box(page, "Communication address").fill(device.address)
        create(page)
        arrives(console, page, "meter/level", 3456)


def test_sftp(console, page):
    with file_servers.Sshd() as server:
        (server.root / "a.csv").write_text("time,kw\n2026-01-15 12:00,4567.5\n")
        place = {"URL": f"sftp://{LOOPBACK}:{server.port}{server.root}/*.csv", "Host key": server.fingerprint}
        login = {"Username": "logger", "Password": file_servers.PASSWORD}
        open_form(page, "sources", "files", {"Alias": "logger"} | place | login)
        create(page)
        arrives(console, page, "logger/kw", 4567.5)


def test_a_historian(console, page, tmp_path):
    with pi.PiWebApi(tmp_path) as server:
        server.add("Plant.Temp")
        server.write("Plant.Temp", wall_clock(), 5678.5)
        place = {"Base URL": f"{server.url}/piwebapi", "CA file": str(server.ca_file), "Name filter": "Plant.*"}
        open_form(page, "sources", "pi", {"Alias": "pi", "Username": pi.USER, "Password": pi.PASSWORD} | place)
        create(page)
        arrives(console, page, "pi/Plant.*/Plant.Temp", 5678.5)


@pytest.fixture
def broker():
    with secured_kafka.SecuredKafka() as server:
        yield server


def test_a_kafka_target_that_signs_in_over_sasl_and_tls(console, page, broker):
    topic = broker.new_topic(1)
    place = {"Brokers": broker.address("LOGIN"), "Topic": topic, "TLS CA file": str(broker.folder / "ca.pem")}
    login = {"SASL username": secured_kafka.USER, "SASL password": secured_kafka.PASSWORD}
    open_form(page, "targets", "kafka", {"Name": "cloud"} | place | login)
    page.get_by_label("Format").select_option("json")
    create(page)

    (console.agent.folder / "b.csv").write_text("time,kw\n2026-01-15 12:00,6789.5\n")
    open_form(page, "sources", "files", {"Alias": "local", "URL": "b.csv"})
    create(page)
    wait_until(lambda: 6789.5 in [json.loads(each.value()).get("value") for each in broker.read(topic)], PATIENCE)
    page.goto("/target/edit?alias=cloud")
    assert secured_kafka.PASSWORD not in page.content() + console.agent.log()
