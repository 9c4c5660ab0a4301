"""The state machine: rounds of steps in the plant and of mishaps to the agent, each round ended by a settle."""

import random
from collections import Counter

from tests.system.maintenance.log import DAY, HOUR, MINUTE, REST
from tests.system.maintenance.site import LAUNCHER, SPOOL, faults, iso
from tests.system.maintenance.tables import KINDS, NIGHT, Nights

SETTINGS = {"pollPeriod": 0.5, "chunkLimit": 20, "dbTimeZone": "UTC"}
MISHAPS = (
    ("edit_mappings", "kill_host", "kill_spool", "set_clock_wrong"),
    ("stop_and_edit", "kill_packing"),
    ("back_up",),
)
"""Those of one round, so that three rounds have them all. Every round has full scans while the tables change."""
CALM = [("kill_host",), ("kill_packing",)]
"""The rounds that follow those."""


class Machine:
    """The steps follow from the seed alone. Where the agent's reads fall among them is up to the site."""

    def __init__(self, site, writers, seed, kinds=KINDS, round_steps=250):
        self.site, self.writers, self.seed = site, writers, seed
        self.consumer = site.consumer
        self._round = round_steps
        self.chance = random.Random(seed)
        self.now = self.agent_now = NIGHT + self.chance.randint(-9, 3) * 10 * MINUTE
        """The plant's true time and the agent's, in UTC."""
        self.is_stopped = self.is_backed_up = self.is_scanning = False
        self.taken = Counter()
        self.steps = 0
        self._journal = []
        self._mishaps = []
        self._restart_at = None
        self._kills = Counter()
        self._commands = 0
        first = self.chance.randrange(24)
        self.tables = [
            kind(self, source, kind.__name__.lower(), first + place + number)
            for place, source in enumerate(writers)
            for number, kind in enumerate(kinds)
        ]

    def note(self, words, table=None):
        self.steps += 1
        self._journal.append((table, f"{self.steps:5} {words}"))

    def by_command(self):
        """Whether to start the real command this time, and not just make its call."""
        self._commands += 1
        return self._commands % 5 == 1

    def run(self, steps):
        for table in self.tables:
            table.create()
        self.steps = 0
        self.site.set_clock(self.now)
        self._map()
        self.site.launch()
        self._settle()
        while self.steps < steps:
            self._play_round()
            self._settle()
            if self.is_backed_up:
                self._restore()
                self._settle()

    def _play_round(self):
        self._mishaps = self._mishaps or [*CALM, *self.chance.sample(MISHAPS, len(MISHAPS))]
        mishaps = self._mishaps.pop()
        self.is_backed_up = "back_up" in mishaps
        self.is_scanning = "set_clock_wrong" in mishaps or self.agent_now != self.now  # a jump may make one due
        self._move_clock(is_wrong="set_clock_wrong" in mishaps)
        names = [*(name for name in mishaps if name != "set_clock_wrong"), *["start_scan"] * 4]
        latest = self._round // 2 if self.is_backed_up else self._round
        due = sorted((self.steps + self.chance.randrange(latest), name) for name in names)
        end = self.steps + self._round
        while self.steps < end or due:
            if (is_idle := all(table.waits == REST for table in self.tables)) and not due:
                break
            if self.is_stopped and (is_idle or self.steps >= self._restart_at):
                self._launch()
            if due and (is_idle or self.steps >= due[0][0]) and not self.is_stopped:
                self.taken[name := due.pop(0)[1]] += 1
                getattr(self, f"_{name}")()
            before = self.steps
            self.chance.choice(self.tables).take_step()
            if self.steps > before and not self.is_stopped:
                self.site.let_read()
        if self.is_stopped:
            self._launch()

    # Mishaps

    def _move_clock(self, is_wrong):
        """The agent's clock runs ahead only once no row can be waiting for the end of the repeated hour."""
        is_over = self.now > NIGHT + 4 * HOUR
        if is_wrong:
            self.taken["set_clock_wrong"] += 1
            self.agent_now = self.now + self.chance.choice([-3 * HOUR, -2 * DAY, *[45 * MINUTE, 2 * DAY] * is_over])
        else:
            self.now = self.agent_now = self.now + (20 * MINUTE if self.now < NIGHT + HOUR else 70 * MINUTE)
        self.note(f"the agent's clock is set to {self.agent_now}, and the plant's is {self.now}")
        self.site.set_clock(self.agent_now)
        for table in self.tables:
            if isinstance(table, Nights):
                table.keep_up()

    def _start_scan(self, source=None):
        source = source or self.chance.choice(list(self.writers))
        self.note(f"a full scan of {source} begins")
        self.is_scanning = True
        self.site.start_scan(source)

    def _kill(self, name, source):
        """In the middle of a scan, when there is most to lose."""
        self._start_scan(source)
        self.site.pause(self.chance.uniform(0, 0.3))
        self._kills[name] += 1
        name = name if self._kills[name] < 4 else LAUNCHER  # which would wait ever longer to start it again
        self.note(f"kill -9 {name}")
        self.site.kill(name)
        if name == LAUNCHER:
            self.is_stopped, self._restart_at = True, self.steps + self._round // 10

    def _kill_host(self):
        source = self.chance.choice(list(self.writers))
        self._kill(source, source)

    def _kill_packing(self):
        """Whichever host next writes while it packs dies in the middle of that."""
        self.note("kill -9 of a host that is packing")
        self.site.kill_while_packing(self.chance.randint(1, 6))

    def _kill_spool(self):
        self._kill(SPOOL, None)

    def _launch(self):
        self.note("the agent starts")
        self.is_stopped = False
        self._kills.clear()
        self.site.launch()

    def _map(self):
        configs = {source: SETTINGS | {"timeseries": [], "events": []} for source in self.writers}
        for table in self.tables:
            configs[table.source][table.section].append(table.mapping())
        self.site.map(configs)

    def _edit_mappings(self):
        self.is_scanning = True
        for table in self.tables:
            table.edit_mapping()
        self._map()

    def _stop_and_edit(self):
        if self.taken["stop_and_edit"] % 2:
            self._kill(LAUNCHER, None)
        else:
            self.note("the agent stops")
            self.site.stop()
        self.is_stopped, self._restart_at = True, self.steps + self._round // 4
        self._edit_mappings()

    def _back_up(self):
        self.note("headrace backup")
        self._backup = f"backup-{self.steps}"
        self.site.back_up(self._backup)

    def _restore(self):
        self.note("the data folder is lost, and restored")
        self.taken["restore"] += 1
        self.site.stop()
        self.site.restore(self._backup)
        for table in self.tables:
            table.feed.restore()
        self.is_backed_up = False
        self._launch()

    # The judgement

    def _settle(self):
        for table in self.tables:
            self._await_polls(table, set(table.before_settle()))
        self._journal.append((None, "      settle"))
        self.taken["settle"] += 1
        self.site.scan(by_command=self.taken["settle"] % 8 == 2 and self.chance.choice(list(self.writers)))
        reports, untrue = [], self.consumer.audit()
        for table in self.tables:
            folder = _folder(table)
            if own := [f"The manifest of {day} {words}" for name, day, words in untrue if name == folder]:
                reports.append("\n".join([*own, self._report(table, [])]))
            if wrong := table.feed.settle(self.consumer.held(folder), self.consumer.take_sent(folder)):
                reports.append(self._report(table, wrong))
            table.after_settle()
        assert not reports, "\n\n".join(reports)
        assert not untrue
        for source in self.writers:
            self._verify(source)

    def _await_polls(self, table, readings):
        def missing():
            self.site.consume()
            return readings - set(self.consumer.held(_folder(table)))

        try:
            self.site.wait_until(lambda: not readings or not missing())
        except TimeoutError:
            wrong = [(instant, f"no poll found {path} = {value}") for path, instant, value in missing()]
            raise AssertionError(self._report(table, wrong)) from None

    def _verify(self, source):
        tallies = self.site.verify(source)
        if by_digest := sum(tally.by_digest for tally in tallies):
            self.taken[f"rows of {source} verified by digest"] += by_digest
            assert _counts(tallies) == _counts(self.site.verify(source, every_row=True))
        for table in (table for table in self.tables if table.source == source):
            own = [tally for tally in tallies if table.name in tally.name]
            fails = any(faults(tally) or tally.missing or tally.changed or tally.unretracted for tally in own)
            fewest, most = table.feed.deleted()
            counts = table.counts_deleted and not table.feed.sends_deletes
            if not own or fails != table.feed.awaits_confirmation:
                raise AssertionError(self._report(table, []) + f"\nverify {'fails' if fails else 'passes'}: {own}")
            if counts and not fewest <= own[0].deleted <= most:
                raise AssertionError(self._report(table, []) + f"\n{fewest} to {most} rows were deleted: {own}")

    def _report(self, table, wrong):
        folder, instants = _folder(table), [instant for instant, _ in wrong[:3]]
        lines = [f"{folder} (key: {table.key}) differs from the model after {self.steps} steps of seed {self.seed}."]
        lines += [f"  At {iso(instant)} {words}" for instant, words in wrong[:8]]
        lines += [f"  and {len(wrong) - 8} more"] if len(wrong) > 8 else []
        lines += [f"Its mapping: {table.mapping()}", "The records at the first of those instants:"]
        for record in self.consumer.history(folder):
            if any(record["tsSource"] <= instant <= record.get("tsEnd", record["tsSource"]) for instant in instants):
                what = f"retracted to {iso(record['tsEnd'])}" if "tsEnd" in record else f"= {record['value']}"
                where = f"{record['dataPoint']} {iso(record['tsSource'])} seq {record.get('seq', 0)}"
                lines.append(f"  {where} {what}, revision {record['revision']}, {record.get('triggerType')}")
        return "\n".join([*lines, "Its steps:", *(words for whose, words in self._journal if whose in (table, None))])


def _counts(tallies):
    names = "name", "in_source", "sent", "missing", "changed", "flagged", "set_aside", "deleted", "unretracted"
    return [{name: getattr(tally, name) for name in names} for tally in tallies]


def _folder(table):
    return f"{table.source}/{table.name}"
