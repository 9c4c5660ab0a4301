"""The kinds of table in the plant, each with the maintenance that it gets."""

from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from tests.system.maintenance.log import (
    DAY,
    GROW,
    HOUR,
    MINUTE,
    NO_KEY,
    REST,
    SKIP,
    SURROGATE,
    UNDECLARED,
    UNIQUE,
    Log,
    micros,
)
from tests.system.maintenance.model import Shown
from tests.system.maintenance.writers import INSTANT, LOCAL, TEXT, ZONE

NIGHT_ZONE = ZoneInfo("Europe/Berlin")
NIGHT = datetime(2027, 10, 31, 1)
"""When that zone's clock goes back, in UTC."""


class Replaced(Log):
    keys = (UNIQUE,)
    own_steps = "replace_row", "delete_then_insert", "replace_row"


class Retyped(Log):
    own_steps = "retype", "retype"
    edits = ("retype_at_restart",)

    def retype(self):
        old, self.form = self.form, self.chance.choice([form for form in (LOCAL, TEXT, INSTANT) if form != self.form])
        self.feed.may_lose_deletes = self.feed.may_judge_again = True
        self.counts_deleted = False
        self.commit(self.writer.retype(self.name, old, self.form))

    retype_at_restart = retype


class Reloaded(Log):
    """It is mapped by "*", so it loses a point with a column, and gains one."""

    keys = SURROGATE, UNIQUE, NO_KEY
    own_steps = "reload_without_a_column", "add_column"
    _drops = False

    def mapping(self):
        mapping = super().mapping()
        mapping["settings"]["columns"] = "*"
        return mapping

    def value(self, row, column):
        return super().value(row, column) if column in ("kw", "rpm") else 7

    def reload_without_a_column(self):
        if len(self.columns) < 2 or not self.rows or self.plant.is_backed_up:
            return SKIP
        self._drops = True
        yield from self.reload()
        self._drops = False
        return None

    def while_empty(self):
        if self._drops:
            yield from self.without_backup()
            del self.points[column := self.columns.pop()]
            self.feed.lose_column()
            self.commit(f"ALTER TABLE {self.name} DROP COLUMN {column}")
            yield

    def add_column(self):
        if len(self.columns) > 2 or self.plant.is_backed_up:
            return SKIP
        self.columns.append(column := f"c{next(self._ids)}")
        self.points[column] = column
        self.commit(f"ALTER TABLE {self.name} ADD COLUMN {column} INT DEFAULT 7")
        yield REST  # the agent reads the other columns alone until it lists them again
        return None


class Pruned(Log):
    """Its deletes are sent, from the start or from an edit on."""

    history = 70
    own_steps = ("delete_many",)
    edits = ("send_deletes",)

    def send_deletes(self):
        if self.feed.sends_deletes or self.deletes > 15:
            return SKIP
        self.feed.sends_deletes = True
        return self.note('"deletes": "send"')

    def delete_many(self):
        if not self.feed.sends_deletes:
            return SKIP
        if len(self.rows) < 60:
            self.add(*(self.new_row(self.next_time()) for _ in range(40)))
        yield from self.settled()
        yield from self.without_backup()
        rows = sorted(self.rows, key=lambda row: row.local)
        start = self.chance.choice([len(rows) - 36, len(rows) - 30])
        doomed = [row for row in rows if rows[start].local <= row.local <= rows[start + 29].local]
        self.rows = [row for row in self.rows if row not in doomed]
        self.feed.awaits_confirmation = True
        first, last = self.timestamp(rows[start].local), self.timestamp(rows[start + 29].local)
        self.commit(f"DELETE FROM {self.name} WHERE ts BETWEEN {first} AND {last}")
        yield REST
        yield from self.without_backup()
        if self.variant % 4 == 1:
            self.add(*doomed)
            self.plant.taken["put_many_back"] += 1
        else:
            while self.plant.is_stopped:
                yield
            self.note("retract --deleted")
            self.plant.site.confirm_deletes(self.source, self.plant.by_command())
            self.plant.taken["confirm_deletes"] += 1
        self.variant += 2
        self.feed.awaits_confirmation = False
        yield GROW
        return None


class Remapped(Log):
    """Its zone is corrected while a column is out of the mapping, or after a signal was renamed."""

    steps = (*Log.steps, "retract_old_path", "retract_old_path", "retract_and_resend")

    def create(self):
        super().create()
        self.counts_deleted = False
        self._old_points = []
        firsts = ["unmap_column", "fix_zone", "map_column"], ["rename_point", "fix_zone"]
        self.edits = [*firsts[self.variant % 2], *firsts[1 - self.variant % 2]]

    def unmap_column(self):
        del self.points["rpm"]
        self.feed.lose_column()
        self._remapped("rpm is unmapped")

    def map_column(self):
        self.points["rpm"] = "rpm"
        self._remapped("rpm is mapped again")
        self.feed.resend({self.path(tag, "rpm") for tag in self.tags})
        yield REST

    def rename_point(self):
        self._old_points.append(self.points["kw"])
        self.points["kw"] = f"power{next(self._ids)}"
        self._remapped(f"kw is sent as {self.points['kw']}")
        self._deck[:0] = ["retract_old_path"] * 3

    def _remapped(self, words):
        self.note(words)
        self.feed.observe(self.view())

    def fix_zone(self):
        self.zone = self.chance.choice([zone for zone in (ZONE, "UTC", "Asia/Kolkata") if zone != self.zone])
        self.note(f"timeZone is {self.zone}")
        self.feed.redate(self.view())
        self.removed.clear()
        yield GROW

    def _some_range(self):
        instants = sorted(self.instant(row) for row in self.rows)
        return instants[len(instants) // 3], instants[len(instants) // 2]

    def retract_old_path(self):
        if not self._old_points or not self.rows or self.plant.is_stopped:
            return SKIP
        span = self._some_range() if self.chance.random() < 0.7 else None
        return self._retract(self.path(self.tags[0], self.chance.choice(self._old_points)), span)

    def retract_and_resend(self):
        if self._edits < 2:  # it takes two settles, which a short run needs for the zone
            return SKIP
        yield from self.settled()
        yield from self.without_backup()
        if not self.rows or self.plant.is_stopped:
            return SKIP
        self._retract(self.path(self.tags[0], self.points["kw"]), span := self._some_range())
        yield REST
        yield from self.without_backup()
        while self.plant.is_stopped:
            yield
        self.note(f"resend {span}")
        self.plant.site.resend(self.source, self.name, span)
        self.feed.resend()
        yield GROW
        return None

    def _retract(self, path, span):
        self.note(f"retract {path} {span or ''}")
        self.plant.site.retract(self.source, path, span, self.plant.by_command())
        self.feed.withdraw(path, *(span or (0, float("inf"))))


class Named(Log):
    """Its tags are ids, which a lookup table names."""

    tag_choices = ((1, 2, 3),)
    own_steps = "swap_names", "rename_tag"

    def create(self):
        self.counts_deleted = False
        self._names, self._change = {1: "inlet", 2: "outlet", 3: "bypass"}, None
        rows = ", ".join(map(str, self._names.items()))
        self.commit("CREATE TABLE labels (id INT, label VARCHAR(20))", f"INSERT INTO labels VALUES {rows}")
        super().create()

    def mapping(self):
        mapping = super().mapping()
        mapping["settings"]["lookup"] = {"column": "tag", "table": "labels", "key": "id", "name": "label"}
        return mapping

    def series(self, row):
        return self._names[row.tag]

    def swap_names(self):
        one, other = self.chance.sample(self.tags, 2)
        return self._relabel({one: self._names[other], other: self._names[one]}, self.feed.swap)

    def rename_tag(self):
        return self._relabel({self.chance.choice(self.tags): f"line{next(self._ids)}"}, self.feed.rename)

    def _relabel(self, names, effect):
        yield from self.without_backup()
        self.commit(*(f"UPDATE labels SET label = '{name}' WHERE id = {tag}" for tag, name in names.items()))
        self._change = names, effect
        self.removed.clear()
        yield GROW

    def before_settle(self):
        """Until now, the agent may have gone by the old names."""
        if self._change:
            (names, effect), self._change = self._change, None
            self._names |= names
            effect(self.view())
        return []


class Rotated(Log):
    """A pattern takes in the live table, its archive, and the tables that it has been rotated into."""

    keys = SURROGATE, NO_KEY, UNIQUE
    has_twins = False
    steps = tuple(step for step in Log.steps if step != "reload")
    own_steps = "rotate", "archive", "change_one_copy", "archive", "drop_oldest"

    def create(self):
        self.counts_deleted = False
        self.feed.may_judge_again = True
        self._archive, self._rotated = f"{self.name}_archive", []
        self.commit(*self.definition(self._archive))
        super().create()

    def mapping(self):
        return super().mapping() | {"tables": [f"{self.name}*"]}

    def tie(self):
        """Until a move has been read, a new row where the old one stood may be that row's changed copy."""
        yield from self.settled()
        return super().tie()

    def replace_row(self):
        """The new row goes to the live table. Beside a tied one that has just moved, it is such a copy too."""
        yield from self.settled() if self.tied else ()
        return super().replace_row()

    def while_deleted(self, row):
        if (row.tag, row.local) in self.tied:
            yield REST
        yield from super().while_deleted(row)

    def rotate(self):
        if len(self._rotated) > 1:
            return self.drop_oldest()
        self._rotated.append(table := f"{self.name}_{next(self._ids)}")
        for row in self.rows:
            row.tables = frozenset(table if each == self.name else each for each in row.tables)
        self.commit(f"ALTER TABLE {self.name} RENAME TO {table}")
        return self._make_anew()

    def _make_anew(self):
        yield
        self.commit(*self.definition(self.name))

    def drop_oldest(self):
        if not self._rotated:
            return SKIP
        table = self._rotated.pop(0)
        self.rows = [row for row in self.rows if table not in row.tables]
        return self.commit(f"DROP TABLE {table}")

    def _to_archive(self):
        """The rows of a few instants. Half of the time they are not the oldest, so that they could pass for deleted."""
        live = [row for row in self.rows if row.tables == {self.name}]
        elsewhere = {row.local for row in self.rows if row not in live}
        times = sorted({row.local for row in live} - elsewhere)
        start = self.chance.choice([0, len(times) // 2])
        return [row for row in live if row.local in times[start : start + 3]]

    def _copy(self, rows):
        for row in rows:
            row.tables |= {self._archive}
        return self.insertion(rows, self._archive)

    def _clear(self, rows):
        for row in rows:
            row.tables -= {self.name}
        return [f"DELETE FROM {self.name} WHERE {self.where(row)}" for row in rows]

    def archive(self):
        if not (rows := self._to_archive()):
            return SKIP
        if self.chance.random() < 0.5:
            return self.commit(self._copy(rows), *self._clear(rows))
        self.commit(self._copy(rows))
        yield
        return self.commit(*self._clear(rows))

    def change_one_copy(self):
        if not (rows := self._to_archive()):
            return SKIP
        self.commit(self._copy(rows))
        yield GROW
        yield from self.without_backup()
        stale, (changed, other) = replace(rows[0]), self.chance.sample([self.name, self._archive], 2)
        self.commit(*self.change(rows[0], [changed]))
        yield GROW
        for row in rows:
            row.tables = frozenset([changed])
        return self.commit(*(f"DELETE FROM {other} WHERE {self.where(row)}" for row in [stale, *rows[1:]]))


class Partitioned(Log):
    """A pattern matches each row twice: in a parent and its partition, or else in a table and a view of it."""

    keys = UNDECLARED, NO_KEY
    has_twins = False

    def create(self):
        self.counts_deleted = False
        super().create()

    def definition(self, table):
        create, *index = super().definition(table)
        if self.source != "postgres":
            return [create, *index, f"CREATE VIEW {table}_all AS SELECT * FROM {table}"]
        split = self.timestamp(self.newest + 3 * HOUR)
        return [
            f"{create} PARTITION BY RANGE (ts)",
            f"CREATE TABLE {table}_1 PARTITION OF {table} FOR VALUES FROM (MINVALUE) TO ({split})",
            f"CREATE TABLE {table}_2 PARTITION OF {table} FOR VALUES FROM ({split}) TO (MAXVALUE)",
            *index,
        ]

    def mapping(self):
        return super().mapping() | {"tables": [f"{self.name}*"]}


class Viewed(Log):
    """Its mapping moves to a view, and back."""

    keys = UNDECLARED, NO_KEY
    edits = ("move_to_view",)

    def create(self):
        super().create()
        self.counts_deleted = False
        self.feed.may_judge_again = True
        self._read, self._other = self.name, f"view_of_{self.name}"
        self.commit(f"CREATE VIEW {self._other} AS SELECT * FROM {self.name}")

    def mapping(self):
        return super().mapping() | {"tables": [self._read]}

    def move_to_view(self):
        self._read, self._other = self._other, self._read
        self.feed.may_lose_deletes = True
        self.note(f"{self._read} is mapped")


class Ring(Log):
    """Each new row overwrites the one that came longest ago."""

    keys = (SURROGATE,)
    steps = "overwrite", "overwrite", "overwrite", "update"
    history = 16

    def overwrite(self):
        old = self.rows.pop(0)
        self.rows.append(new := replace(self.new_row(self.next_time(), old.tag), id=old.id))
        cells = f"ts = {self.timestamp(new.local)}, kw = {new.kw}, rpm = {-new.kw}"
        self.commit(f"UPDATE {self.name} SET {cells} WHERE id = {old.id}")


class Lagging(Log):
    """One device's clock is two hours behind, and the table keeps few rows."""

    keys = (SURROGATE,)
    tag_choices = (("a", "b"),)
    steps = "append", "append_behind", "append_behind", "purge_by_arrival"
    history = 12

    def create(self):
        super().create()
        self._fresh = []

    def new_row(self, local, tag=None):
        return super().new_row(local, tag or "a")

    def append_behind(self):
        self._fresh.append(row := self.new_row(self.next_time() - 2 * HOUR, "b"))
        self.add(row)

    def purge_by_arrival(self):
        self.rows = self.rows[-self.history :]
        self.commit(f"DELETE FROM {self.name} WHERE id < {self.rows[0].id}")

    def before_settle(self):
        fresh, self._fresh = [row for row in self._fresh if row in self.rows], []
        return [(path, self.instant(row), value) for row in fresh for path, value in self.values(row)]


class Alarms(Log):
    """Events, of which a new one at an old one's instant is another."""

    section = "events"
    keys = SURROGATE, UNDECLARED
    tag_choices = (("a", "b"),)
    has_twins = False

    def create(self):
        self.points = {"kw": "event"}
        super().create()

    def mapping(self):
        mapping = super().mapping()
        del mapping["settings"]["columns"]
        mapping["settings"] |= {"dataPointSuffix": ".event", "valueColumn": "kw"}
        return mapping

    def successor(self, row):
        self.tied.add((row.tag, row.local))
        return super().successor(row)

    def replace_row(self):
        return SKIP if self.plant.is_backed_up else super().replace_row()

    def while_deleted(self, row):
        yield from self.without_backup()

    def delete_then_insert(self):
        return SKIP if self.plant.is_backed_up else super().delete_then_insert()

    def reload(self):
        return SKIP if self.plant.is_backed_up else super().reload()

    def while_empty(self):
        yield from self.without_backup()


class Hourly(Log):
    """A query sums its rows by the hour."""

    keys = (SURROGATE,)
    may_send_deletes = False
    steps = "append", "append", "update", "late_row", "cut_bucket"
    history = 40

    def create(self):
        self.counts_deleted = False
        self._cut, self._at_settle = {}, {}
        super().create()

    def mapping(self):
        tag = ", tag" if self.tags[0] else ""
        query = f"SELECT {self.writer.hour} AS hour_start{tag}, sum(kw) AS kw FROM {self.name} GROUP BY 1{tag}"
        settings = super().mapping()["settings"] | {"timestampColumn": "hour_start", "columns": ["kw"]}
        return {"name": self.name, "query": query, "settings": settings}

    def _bucket(self, row):
        return self.place(replace(row, local=row.local.replace(minute=0, second=0)))

    def _sums(self):
        sums = defaultdict(int)
        for row in self.rows:
            sums[self._bucket(row)] += row.kw
        return sums

    def view(self):
        sums = {bucket: self._cut.get(bucket, total) for bucket, total in self._sums().items()}
        return {at: [Shown(None, total, frozenset([(self.path(at[0], "kw"), total)]))] for at, total in sums.items()}

    def some_row(self, rows=None):
        return super().some_row([row for row in self.rows if self._bucket(row) not in self._cut])

    def is_taken(self, row):
        return self._bucket(row) in self._cut

    def after_settle(self):
        super().after_settle()
        self._at_settle = self._sums()

    def cut_bucket(self):
        """Only buckets that have been read as they stand: of any other, nobody could say what the purge took."""
        if len(self.rows) < 30:
            return SKIP
        before, sums = sorted(row.local for row in self.rows)[self.chance.randint(1, 8)], self._sums()
        cut = {self._bucket(row) for row in self.rows if row.local < before} - self._cut.keys()
        if self.plant.is_backed_up or any(sums[bucket] != self._at_settle.get(bucket) for bucket in cut):
            return SKIP
        self._cut |= {bucket: sums[bucket] for bucket in cut}
        self.rows = [row for row in self.rows if row.local >= before]
        return self.commit(f"DELETE FROM {self.name} WHERE ts < {self.timestamp(before)}")


class Nights(Log):
    """A logger on local time writes through the night when DST ends, and the nights of earlier years are loaded.

    Here a row's `local` is the UTC time at which it was measured, and `timestamp` gives what the logger wrote.
    """

    keys = (SURROGATE,)
    tag_choices = ((None,),)
    may_send_deletes = False
    steps = "load_autumn_night", "load_spring_night", *["update"] * 6

    def create(self):
        self.zone, self.counts_deleted = NIGHT_ZONE.key, False
        self.newest, self._years = NIGHT - 4 * HOUR, {3: NIGHT.year, 10: NIGHT.year}
        self.commit(*self.definition(self.name))
        self.keep_up()

    def timestamp(self, local):
        return f"'{local.replace(tzinfo=UTC).astimezone(NIGHT_ZONE):%F %T}'"

    def instant(self, row):
        return micros(row.local)

    def keep_up(self):
        """Writes each row that is due. The machine calls it whenever the clock has moved on."""
        due = (self.plant.now - self.newest) // (10 * MINUTE)
        rows = [self.new_row(self.newest + 10 * MINUTE * (n + 1)) for n in range(due)]
        if rows:
            self.newest = rows[-1].local
            self.add(*rows)

    def some_row(self, rows=None):
        """A change in tonight's repeated hour may be taken for its second occurrence, as the guarantee's limits say."""
        return super().some_row([row for row in self.rows if abs(row.local - NIGHT) > HOUR])

    def before_settle(self):
        may_wait = self.plant.agent_now < NIGHT + 3 * HOUR + 5 * MINUTE
        self.feed.may_wait = {self.place(row) for row in self.rows if may_wait and abs(row.local - NIGHT) <= HOUR}
        return []

    def load_autumn_night(self):
        return self._load(10)

    def load_spring_night(self):
        return self._load(3)

    def _load(self, month):
        if self._years[month] < NIGHT.year - 3:
            return SKIP
        self._years[month] -= 1
        last_day = datetime(self._years[month], month, 31, 1)
        change = last_day - DAY * (last_day.isoweekday() % 7)
        period = self.chance.choice([20, 30, 60]) * MINUTE
        start = change - 4 * HOUR + self.chance.choice([0, 7]) * MINUTE
        return self.add(*(self.new_row(start + period * n) for n in range(8 * HOUR // period)))


KINDS = Replaced, Retyped, Reloaded, Pruned, Remapped, Named, Rotated, Partitioned, Viewed, Ring, Lagging, Alarms
KINDS += Hourly, Nights
