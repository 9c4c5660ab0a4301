import pytest

from tests.launcher.cli.importer.import_rig import run_import, save
from tests.support.hosted import Hosted

SECRET = "s3cr3t-tide"
SQL = {
    "driver": {"DRIVER": "${{ drivers }}/lib/libsqlite3odbc.so", "Timeout": "200"},
    "deviceModel": "Sqlite1",
    "dbTimeZone": "Europe/Oslo",
    "localRecords": {"Database": "./offsets.db"},
    "timeseries": [{"tables": ["t"], "settings": {"timestampColumn": "ts", "columns": [{"dataPoint": "kw", "x": 1}]}}],
}
PRODUCER = {
    "topicName": "plant",
    "brokers": "a:9194,b:9194",
    "buffer": {"bufferStoragePath": "./b", "max_MB_buffer_size": "500", "max_kBs_unbuffering_speed": "100"},
    "compression_type": "zstd",
}


def device(name, file, address="plc:502", site="North"):
    return {"deviceModel": file, "communicationAddress": address, "siteName": site, "deviceID": name}


def imported(folder, launcher, **files):
    save(folder / "old/config.json", launcher)
    for name, document in files.items():
        save(folder / "old" / f"{name}.json", document)
    result = run_import(folder / "old", folder / "new")
    assert result.status == 0, result.report
    return result


def test_a_sql_device_with_windows_paths_reads_its_database(tmp_path, sqlite):
    sqlite.execute("CREATE TABLE t (ts text, kw integer); INSERT INTO t VALUES ('2025-07-15 12:00:00', 320)")
    save(tmp_path / "old/sql_connector/device_models/turbine.json", SQL)
    launcher = {
        "SQL_Connector": [device("plant", r"C:\Nexalis\sql_connector\Device_Models\Turbine.json", sqlite.address)]
    }
    result = imported(tmp_path, launcher)
    configuration = result.load()
    entry = configuration.sources["plant"].entry
    with Hosted(tmp_path, "sql", entry.config, address=entry.communication_address) as source:
        found = [(each["path"], each["tsSource"], each["value"]) for each in source.read_all()]
    assert found == [("plant/t/kw", 1752573600_000000, 320)]
    assert (configuration.agent.site_name, entry.device_id) == ("North", "plant")
    for words in "localRecords", "timeseries.settings.columns.x", "was read from":
        assert words in result.report


def test_kafka_with_sasl(tmp_path):
    producer = PRODUCER | {"SASL": {"ssl_ca_location": "/usr/lib/ssl/certs"}}
    result = imported(tmp_path, {}, config_gRPC_kafka={"logger": {}, "kafka_producer": producer})
    configuration = result.load(KAFKA_SASL_USERNAME="me", KAFKA_SASL_PASSWORD=SECRET)
    target = configuration.targets["kafka"]
    assert (target.brokers, target.topic, target.sasl_username) == ("a:9194,b:9194", "plant", "me")
    assert (target.is_encrypted, target.backfill_bandwidth) == (True, 100_000)
    assert configuration.agent.spool.max_size == 500_000_000
    for words in "kafka_producer.compression_type", "buffer.bufferStoragePath", "set: KAFKA_SASL_USERNAME", "logger":
        assert words in result.report


def test_a_target_whose_certificate_is_missing_is_kept_aside(tmp_path):
    producer = PRODUCER | {"sslConfig": {"caLocation": "./ca.pem", "certificateLocation": "./c", "keyPassword": SECRET}}
    result = imported(tmp_path, {}, config_gRPC_kafka={"kafka_producer": producer})
    assert result.load().targets == {}
    assert result.json("unused-targets")["targets"]["kafka"]["tlsCaFile"] == "./ca.pem"
    assert '"./ca.pem" was not found' in result.report
    assert SECRET not in result.shown()


@pytest.mark.parametrize("is_bare_list", [False, True])
def test_modbus_points_are_kept_but_their_addressing_is_not_guessed(tmp_path, is_bare_list):
    tags = [{"protocol": "modbus_rtu", "dataPoint": "32-0", "triggerType": "cyclic-5", "commParams": {"a": 1}}]
    model = tags if is_bare_list else {"msDelay": 5, "tagConfiguration": tags}
    result = imported(tmp_path, {"modbus_connector": [device("inverter", "./m.json")]}, m=model)
    assert result.load().disabled == ["inverter"]
    points = [{"name": "32-0", "address": "32", "bit": "0", "triggerType": "cyclic-5"}]
    assert result.json("inverter") == {"transport": "rtu", "requestDelay": 0.01, "points": points}
    assert "commParams cannot be converted" in result.report


def test_what_cannot_be_carried_over_is_listed(tmp_path):
    opcua = {"ignorePaths": ["Server*"], "securitySettings": {"opcuaUser": "me", "opcuaPassword": SECRET}}
    launcher = {
        "opcua_connector": [device("solar", "o.json", "opc.tcp://plc:4840")],
        "sql_connector": [device("zoned", "z.json", site="South"), device("lost", "./gone.json")],
        "dnp3_connector": [device("outstation", "d.json")],
    }
    zoned = {"driver": {"DSN": "Plant", "Pwd": SECRET, "Uid": "${{ DB_USER }}"}, "dbTimeZone": "Mars/Olympus"}
    result = imported(tmp_path, launcher, o=opcua, z=zoned)
    assert result.load().disabled == ["solar", "zoned", "lost"]
    assert result.json("solar") == {"Username": "me", "Password": "${{ SOLAR_PASSWORD }}"}
    for words in "ignorePaths", "unknown time zone", '"South"', "./gone.json", "no dnp3 source", "set: DB_USER":
        assert words in result.report
    assert SECRET not in result.shown()
