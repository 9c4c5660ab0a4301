"""How `check` prints what a host answers."""

import json

from headrace_launcher.cli import check
from headrace_proto.v1.source_pb2 import (
    SEVERITY_FAULT,
    SEVERITY_NOTE,
    CheckResponse,
    Finding,
    LoadEstimate,
    PreviewRow,
    Statement,
    TableCheck,
)


def table(name, column="ts"):
    return TableCheck(
        name=name,
        findings=[Finding(severity=SEVERITY_NOTE, reason="No index", remedy=f"CREATE INDEX {name}_idx ON {name};")],
        rows=[PreviewRow(stored="10:00", utc="09:00Z", values=["kw = 1"])],
        statements=[Statement(how_often="Every 1 s", text=f'SELECT {column} FROM "{name}"')],
        first_load=LoadEstimate(rows=1000, bytes=2**20, seconds=5),
    )


def test_many_tables_are_folded_and_no_fault_is_lost(capsys):
    tables = [*(table(f"wtg{number:02}") for number in range(1, 81)), table("alarms", "raised")]
    for broken in tables[60:70]:
        broken.findings.append(Finding(severity=SEVERITY_FAULT, reason=f"No column in {broken.name}"))
    total = LoadEstimate(rows=81_000, bytes=81 * 2**20, seconds=405)
    check._show({"plant": CheckResponse(tables=tables, first_load=total)}, [], {})
    shown = capsys.readouterr().out
    assert len(shown.splitlines()) < 35
    assert "Table alarms" in shown
    assert shown.count("No index") == 1
    assert "Likewise in 9 more tables: " + ", ".join(each.name for each in tables[61:70]) in shown
    assert "First load in all: about 81,000 rows, 81.0 MiB to send, 6 min to read." in shown
    assert [line.strip() for line in shown.splitlines() if "SELECT" in line] == [
        'SELECT ts FROM "wtg01"',
        'SELECT raised FROM "alarms"',
    ]


def test_the_values_of_a_file_are_not_called_rows(capsys):
    file = TableCheck(name="a.csv", first_load=LoadEstimate(rows=6, values=6))
    check._show({"logger": CheckResponse(tables=[file])}, [], {})
    assert "First load: about 6 values" in capsys.readouterr().out


def test_sql_and_the_first_load_come_from_a_real_host(plant):
    answer = json.loads(plant.run("check", "--sql", "--json").stdout)
    (source,) = answer["sources"]
    assert source["firstLoad"]["rows"] == 3
    assert any("SELECT" in each["text"] and each["howOften"] for each in source["tables"][0]["statements"])
