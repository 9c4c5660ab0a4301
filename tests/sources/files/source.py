"""A `files` source in this process, and what it has sent."""

import os
import zipfile
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from headrace.connector.contract import Context, Span
from headrace.errors import Fault
from headrace.sources.files.connector import FilesConnector
from headrace.sources.files.settings import FilesSettings
from headrace.timestamps.units import iso
from tests.support.hosted import Hosted

HEADER = "timestamp,kw\n"


def row(minute, *values, day="2024-03-05"):
    return f"{day} 10:{minute:02},{','.join(map(str, values))}\n"


def write(path, text, age=None):
    """With an `age` in days, the file is plainly finished."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    if age:
        os.utime(path, (path.stat().st_mtime - age * 86400,) * 2)


def append(path, text):
    with path.open("ab") as file:
        file.write(text.encode() if isinstance(text, str) else text)


class Source(Hosted):
    def __init__(self, folder, mode="run", address="", **config):
        super().__init__(folder, "files", {"url": "in/*", "pollPeriod": 0.02} | config, mode, address)

    def values(self):
        return sorted((record["value"] for record in self.records), key=str)

    def sent(self):
        return sorted(((r["dataPoint"], iso(r["tsSource"]), r["value"]) for r in self.records), key=str)

    def gets(self, *values):
        """Waits for these values, and asserts that nothing else was ever sent."""
        self.until(lambda: len(self.records) >= len(values))
        self.polls()
        assert self.values() == sorted(values, key=str)

    def polls(self):
        """Until a poll that began after now has looked at the files, and all that it found has been sent."""
        self.turn()
        for _ in range(3):
            table = self.session.scheduler.tables[0]
            table.poll_job.completed = False
            self.until(lambda table=table: table.poll_job.completed and not any(job.running for job in table.jobs))

    def troubles(self):
        return " ".join(str(trouble) for ledger in self.session.ledgers for trouble in ledger.table.troubles)


def once(folder, **config):
    with Source(folder, "once", **{"settleTime": 0.01} | config) as source:
        source.read_all()
        return source


def write_workbook(path, **sheets):
    """The least that ECMA-376 asks of an .xlsx. A tuple is a formula and its value, and a dict places cells.

    In place of a row, a text such as "A2:A4" merges cells.
    """

    def cell(place, value):
        if isinstance(value, datetime):
            return f'<c r="{place}" s="1"><v>{(value - datetime(1899, 12, 30)) / timedelta(days=1)}</v></c>'
        if isinstance(value, timedelta):
            return f'<c r="{place}" s="2"><v>{value / timedelta(days=1)}</v></c>'
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{value}</t></is></c>'
        formula, number = value if isinstance(value, tuple) else ("", value)
        return f'<c r="{place}">{formula and f"<f>{formula}</f>"}<v>{number}</v></c>'

    def line(number, cells):
        placed = (
            cells.items() if isinstance(cells, dict) else ((f"{chr(65 + n)}{number}", c) for n, c in enumerate(cells))
        )
        return f'<row r="{number}">{"".join(cell(place, value) for place, value in placed if value is not None)}</row>'

    schemas = "http://schemas.openxmlformats.org"
    main, related = f'xmlns="{schemas}/spreadsheetml/2006/main"', f"{schemas}/officeDocument/2006/relationships"
    links = f'<Relationships xmlns="{schemas}/package/2006/relationships">{{}}</Relationships>'
    numbers = range(1, len(sheets) + 1)
    listed = "".join(f'<sheet name="{name}" sheetId="{n}" r:id="r{n}"/>' for n, name in enumerate(sheets, 1))
    formats = "".join(f'<xf numFmtId="{number}"/>' for number in (0, 22, 20))
    parts = {
        "_rels/.rels": links.format(f'<Relationship Id="r" Type="{related}/officeDocument" Target="xl/workbook.xml"/>'),
        "xl/workbook.xml": f'<workbook {main} xmlns:r="{related}"><sheets>{listed}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": links.format(
            "".join(
                f'<Relationship Id="r{n}" Type="{related}/worksheet" Target="worksheets/{n}.xml"/>' for n in numbers
            )
        ),
        "xl/styles.xml": f"<styleSheet {main}><cellXfs>{formats}</cellXfs></styleSheet>",
    }
    for n, rows in enumerate(sheets.values(), 1):
        data = "".join(line(number, cells) for number, cells in enumerate(rows, 1) if not isinstance(cells, str))
        merges = "".join(f'<mergeCell ref="{cells}"/>' for cells in rows if isinstance(cells, str))
        merges = merges and f"<mergeCells>{merges}</mergeCells>"
        parts[f"xl/worksheets/{n}.xml"] = f"<worksheet {main}><sheetData>{data}</sheetData>{merges}</worksheet>"
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)


def read(folder, **config):
    """What the connector alone gives: each value as (path, UTC time, value), and its troubles."""
    settings = FilesSettings.model_validate({"url": "in/*", "settleTime": 0.01} | config)
    context = Context("plant", "", folder, folder, mode="answer")
    with context.resources:
        connector = FilesConnector(settings, context)
        connector.connect()
        values = []
        for table in connector.catalog():
            zone = ZoneInfo(table.shape.time.zone or "UTC")
            for chunk in table.read(Span(), [*table.shape.time.columns, "series", "value"]):
                for moment, series, value in zip(*chunk.columns, strict=True):
                    utc = moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
                    values.append((f"{table.shape.name}/{series}".lstrip("/"), f"{utc:%Y-%m-%d %H:%M}", value))
        troubles = " ".join(str(each) if isinstance(each, Fault) else " ".join(each[:2]) for each in context.troubles)
        return sorted(values, key=lambda each: each[:2]), troubles


def held(*sources):
    """What a consumer holds after these runs, as (path, instant, value)."""
    values = {}
    for record in (record for source in sources for record in source.records):
        path, instant = record["path"].removeprefix("plant/"), record["tsSource"]
        if record["kind"] == "retract":
            values = {
                key: it for key, it in values.items() if key[0] != path or not instant <= key[1] <= record["tsEnd"]
            }
        else:
            values[path, instant, record.get("seq", 0)] = record["value"]
    return [(path, iso(instant)[:16].replace("T", " "), value) for (path, instant, _), value in sorted(values.items())]
