"""A table that a plant logs to, with its own copy of the rows, and the steps of everyday life in it."""

import inspect
import random
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import count
from zoneinfo import ZoneInfo

from tests.system.maintenance.model import Feed, Shown
from tests.system.maintenance.writers import LOCAL, ZONE

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
EPOCH = datetime(1970, 1, 1)
REST, GROW = "rest", "grow"
"""What a step yields to wait for the next settle: with its table at rest, or taking new rows."""
SKIP = "skip"
"""What a step returns, before it has done anything, if it does not fit the table as it is."""
SURROGATE, UNIQUE, UNDECLARED, NO_KEY = "surrogate", "surrogate, and unique by time", "keyColumns", "none"


def micros(utc):
    return (utc - EPOCH) // timedelta(microseconds=1)


@dataclass(eq=False)
class Row:
    id: int
    local: datetime
    tag: object
    kw: int
    """No other row, and no other version of this one, has the same, unless it is a twin."""
    tables: frozenset


class Log:
    """A step is a method that `steps` names, as many times as it is to be likely.

    A step that is a generator lets other tables take a turn, and the agent a read, at each `yield`.
    """

    section = "timeseries"
    steps = (
        *["append", "update", "delete", "tie"] * 2,
        *["late_row", "replace_row", "delete_then_insert", "put_back", "edit_time", "purge", "reload"],
    )
    own_steps = ()
    """Those of its kind of table. They come first."""
    edits = ()
    """Steps that change the mapping, in their order."""
    keys = SURROGATE, UNIQUE, UNDECLARED, NO_KEY
    tag_choices = (None,), ("a", "b")
    may_send_deletes = True
    has_twins = True
    history = 24

    def __init__(self, plant, source, name, variant):
        """Tables of one kind and successive variants differ in their key, and in whether they send deletes."""
        self.plant, self.source, self.name = plant, source, name
        self.writer = plant.writers[source]
        self.chance = random.Random(f"{plant.seed} {source} {name}")
        self.variant = variant
        self.key = self.keys[variant // 2 % len(self.keys)]
        self.tags = self.chance.choice(self.tag_choices)
        self.feed = Feed(self.is_mapped, self.may_send_deletes and variant % 2 == 1, self.section == "events")
        self.zone, self.form = ZONE, LOCAL
        self.points = {"kw": "kw", "rpm": "rpm"}
        """From a column that is mapped to its data point."""
        self.columns = ["kw", "rpm"]
        self.rows, self.removed, self.tied = [], [], set()
        self.deletes = 0
        """How many rows may be about to be retracted. Over 20 would wait for confirmation."""
        self.counts_deleted = True
        self.is_settled = False
        self.waits = None
        self._ids, self._versions = count(1), count(1)
        self._script, self._places_at_settle = None, set()
        self._deck = list(self.own_steps)
        self._edits = 0
        self.newest = plant.now - self.chance.choice([-9 * HOUR, HOUR, 3 * DAY]) - 10 * MINUTE * self.history

    # What the machine calls

    def create(self):
        self.commit(*self.definition(self.name))
        self.add(*(self.new_row(self.next_time()) for _ in range(self.history)))

    def mapping(self):
        settings = {"timestampColumn": "ts", "timeZone": self.zone}
        settings["columns"] = [{"dataPoint": point, "column": column} for column, point in self.points.items()]
        settings |= {"dataPointColumns": ["tag"]} if self.tags[0] else {}
        settings |= {"keyColumns": ["id"]} if self.key == UNDECLARED else {}
        settings |= {"deletes": "send"} if self.feed.sends_deletes else {}
        return {"name": self.name, "tables": [self.name], "settings": settings}

    def take_step(self):
        if self.waits == GROW and self.chance.random() < 0.3:
            self.append()
        elif self.waits is None and self._script:
            self._resume()
        elif self.waits is None:
            self._deck = self._deck or self.chance.sample(every := [*self.steps, *self.own_steps], len(every))
            self._begin(self._deck.pop(0))

    def edit_mapping(self):
        """While the agent is stopped, or just before it is given the new mapping."""
        if self.edits and self._script and self.waits is None:
            self._resume()
        if self.edits and not self._script and self._begin(self.edits[self._edits % len(self.edits)]):
            self._edits += 1

    def before_settle(self):
        """Returns the (path, instant, value) that must arrive by polls alone."""
        return []

    def after_settle(self):
        self.is_settled, self.waits = True, None
        self._places_at_settle = set(map(self.place, self.rows))
        self.deletes = 0 if self.feed.sends_deletes else self.deletes

    def _begin(self, name):
        outcome = getattr(self, name)()
        if inspect.isgenerator(outcome):
            self._script = outcome
            outcome = self._resume()
        self.plant.taken[name] += outcome != SKIP
        return outcome != SKIP

    def _resume(self):
        try:
            self.waits = next(self._script)
        except StopIteration as end:
            self._script = None
            return end.value
        return None

    # The rows, and how the mapping shows them

    def definition(self, table):
        key = {UNDECLARED: ["id INT"], NO_KEY: []}.get(self.key, [f"id {self.writer.serial}"])
        tag = {str: ["tag VARCHAR(9)"], int: ["tag INT"]}.get(type(self.tags[0]), [])
        columns = [*key, f"ts {self.writer.local_type}", *tag, *(f"{column} INT" for column in self.columns)]
        columns += ["UNIQUE (ts, tag)" if tag else "UNIQUE (ts)"] if self.key == UNIQUE else []
        index = [f"CREATE INDEX i{next(self._ids)}_{table} ON {table} (ts)"] if self.chance.random() < 0.5 else []
        return [f"CREATE TABLE {table} ({', '.join(columns)})", *index]

    def value(self, row, column):
        return row.kw if column == "kw" else -row.kw

    def series(self, row):
        return row.tag

    def path(self, series, point):
        return f"{self.source}/{self.name}/{f'{series}.' if series else ''}{point}"

    def is_mapped(self, path):
        return re.split("[/.]", path)[-1] in self.points.values()

    def instant(self, row):
        return micros(row.local - ZoneInfo(self.zone).utcoffset(row.local))

    def place(self, row):
        return self.series(row), self.instant(row)

    def values(self, row):
        series = self.series(row)
        return frozenset((self.path(series, point), self.value(row, column)) for column, point in self.points.items())

    def view(self):
        view = defaultdict(list)
        for row in self.rows:
            key = None if self.key == NO_KEY else row.id
            view[self.place(row)].append(Shown(key, row.kw, self.values(row), row.tables))
        return dict(view)

    def note(self, words):
        self.is_settled = False
        self.plant.note(words, self)

    def commit(self, *statements):
        """One transaction, which `rows` already reflects."""
        self.note("; ".join(statements))
        self.writer.commit(statements)
        self.feed.observe(self.view())

    def settled(self):
        if not self.is_settled:
            yield REST

    def without_backup(self):
        """For what a box that is restored to an earlier state cannot be expected to know."""
        while self.plant.is_backed_up:
            yield REST

    def next_time(self):
        self.newest += self.chance.choice([1, 10, 10, 20]) * MINUTE
        return self.newest

    def free_time(self):
        """Among the rows that stand, at an instant that no row has had."""
        oldest = min((row.local for row in self.rows), default=self.newest - HOUR)
        return oldest + (self.newest - oldest) // MINUTE * self.chance.randrange(100) // 100 * MINUTE + self._seconds()

    def _seconds(self):
        return timedelta(seconds=next(self._ids) % 59 + 1)

    def new_row(self, local, tag=None):
        tag = tag or self.chance.choice(self.tags)
        return Row(next(self._ids), local, tag, next(self._versions), frozenset([self.name]))

    def successor(self, row):
        return replace(row, id=next(self._ids), kw=next(self._versions))

    def is_taken(self, row):
        return any((other.tag, other.local) == (row.tag, row.local) for other in self.rows)

    def some_row(self, rows=None):
        """As often one of the newest, which polls see, as any other. Tied rows are the likelier to go wrong."""
        rows = sorted(self.rows if rows is None else rows, key=lambda row: row.local)
        tied = [row for row in rows if (row.tag, row.local) in self.tied]
        if self.plant.is_backed_up:  # docs/operating/backup.md has the limits for tied rows, and for newer ones
            rows, tied = [row for row in rows if row not in tied and self.place(row) in self._places_at_settle], []
        return self.chance.choice(self.chance.choice([rows, rows[-4:], tied or rows])) if rows else None

    def timestamp(self, local):
        return self.writer.timestamp(local, self.form)

    def where(self, row):
        if self.key != NO_KEY:
            return f"id = {row.id}"
        condition = f"kw = {row.kw} AND ts = {self.timestamp(row.local)}"
        return self.writer.one(self.name, condition) if self.has_twins else condition

    def insertion(self, rows, table=None, verb="INSERT"):
        def cells(row):
            key = {} if self.key == NO_KEY else {"id": row.id}
            tag = {"tag": repr(row.tag)} if row.tag else {}
            return key | {"ts": self.timestamp(row.local)} | tag | {c: self.value(row, c) for c in self.columns}

        tuples = ", ".join(f"({', '.join(map(str, cells(row).values()))})" for row in rows)
        return f"{verb} INTO {table or self.name} ({', '.join(cells(rows[0]))}) VALUES {tuples}"

    def add(self, *rows):
        self.rows += rows
        self.commit(self.insertion(rows))

    def deletion(self, row):
        self.rows.remove(row)
        self.deletes += 1
        return [f"DELETE FROM {table} WHERE {self.where(row)}" for table in sorted(row.tables)]

    def change(self, row, tables=None):
        where, row.kw = self.where(row), next(self._versions)
        cells = ", ".join(f"{column} = {self.value(row, column)}" for column in self.columns)
        return [f"UPDATE {table} SET {cells} WHERE {where}" for table in sorted(tables or row.tables)]

    def may_delete(self):
        return len(self.rows) > 6 and (self.deletes < 15 or not self.feed.sends_deletes)

    # Steps

    def append(self):
        self.add(*(self.new_row(self.next_time()) for _ in range(self.chance.randint(1, 3))))

    def late_row(self):
        row = self.new_row(self.free_time())
        return SKIP if self.is_taken(row) else self.add(row)

    def update(self):
        return self.commit(*self.change(row)) if (row := self.some_row()) else SKIP

    def tie(self):
        """Some are twins, with the same values too."""
        row = self.some_row()
        if not row or self.key == UNIQUE or self.plant.is_backed_up or len(self.view()[self.place(row)]) > 2:
            return SKIP
        self.tied.add((row.tag, row.local))
        other = replace(self.successor(row), tables=frozenset([self.name]))
        is_twin = self.chance.random() < 0.4 and self.has_twins
        return self.add(replace(other, kw=row.kw) if is_twin else other)

    def delete(self):
        if not self.may_delete():
            return SKIP
        tied = [row for row in self.rows if (row.tag, row.local) in self.tied and self.is_settled]
        row = self.chance.choice(tied) if tied and self.plant.is_backed_up else self.some_row()
        if not row:
            return SKIP
        self.removed.append(row)
        return self.commit(*self.deletion(row))

    def put_back(self):
        row = self.removed.pop() if self.removed else None
        if not row or self.is_taken(row) or (self.plant.is_backed_up and (row.tag, row.local) in self.tied):
            return SKIP
        row.tables = frozenset([self.name])
        return self.add(row)

    def replace_row(self):
        if not (row := self.some_row()):
            return SKIP
        statements, new = self.deletion(row), replace(self.successor(row), tables=frozenset([self.name]))
        if self.is_taken(new):  # a read by key may pass the place of either row, and find only the tied one
            self.feed.observe(self.view())
        self.rows.append(new)
        if self.key == UNIQUE and self.source != "postgres" and row.tables == new.tables:
            return self.commit(self.insertion([new], verb="REPLACE"))
        return self.commit(*statements, self.insertion([new]))

    def delete_then_insert(self):
        if not self.may_delete() or not (row := self.some_row()):
            return SKIP
        self.commit(*self.deletion(row))
        yield
        yield from self.while_deleted(row)
        return self.add(replace(self.successor(row), tables=frozenset([self.name])))

    def while_deleted(self, row):
        if (row.tag, row.local) in self.tied:
            yield from self.without_backup()

    def edit_time(self):
        if not self.may_delete() or not (row := self.some_row()):
            return SKIP
        if self.chance.random() < 0.3 and not self.plant.is_backed_up:
            row = min(self.rows, key=lambda each: each.local)
        new = replace(row, local=self.free_time())
        if self.is_taken(new):
            return SKIP
        if self.key in (SURROGATE, UNDECLARED):  # deletes may be turned on before it is judged
            # A scan that is under way may see it go before it sees it come.
            past = (at for _, at in self._places_at_settle if at < micros(self.plant.agent_now - 2 * HOUR))
            is_late, is_one_table = self.instant(new) < max(past, default=0), not self.feed.may_judge_again
            is_plain = self.feed.sends_deletes and is_late and is_one_table and not self.plant.is_scanning
            self.feed.retimed(self.place(row), self.place(new), is_plain)
        where = self.where(row)
        self.rows[self.rows.index(row)] = new
        self.deletes += 1
        return self.commit(
            *(f"UPDATE {t} SET ts = {self.timestamp(new.local)} WHERE {where}" for t in sorted(row.tables))
        )

    def purge(self):
        if len(self.rows) < 16:
            return SKIP
        before = sorted(row.local for row in self.rows)[self.chance.randint(1, len(self.rows) // 3)]
        tables = sorted({table for row in self.rows for table in row.tables})
        self.rows = [row for row in self.rows if row.local >= before]
        self.removed.clear()
        return self.commit(*(f"DELETE FROM {table} WHERE ts < {self.timestamp(before)}" for table in tables))

    def reload(self):
        rows = self.rows
        if not rows or (self.plant.is_backed_up and set(map(self.place, rows)) - self._places_at_settle):
            return SKIP
        self.rows = []
        self.commit(f"DELETE FROM {self.name}")
        yield REST if self.chance.random() < 0.2 else None
        yield from self.while_empty()
        if self.chance.random() < 0.5:
            rows = [replace(row, id=next(self._ids)) for row in rows]
        return self.add(*rows)

    def while_empty(self):
        yield from ()
