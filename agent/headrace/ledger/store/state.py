"""What the ledger knows of a table besides its entries: records, each changed only by its own methods.

They are stored as one JSON object. The stored names are part of the file's format, and never change with the code.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Literal, get_type_hints

from pydantic import ConfigDict, TypeAdapter, with_config

from headrace.base.sqlite import as_damage
from headrace.connector.rows import BEGINNING, END
from headrace.connector.time_parser import MAX_LISTED, SetAside
from headrace.errors import Fault
from headrace.timestamps.arrivals import Arrivals
from headrace.timestamps.ranges import Range, covering, without
from headrace.timestamps.units import DAY
from headrace.timestamps.zone_check import ZoneVerdict

MOST_RANGES = 20
_MOST_GAPS_A_SERIES = 8
_MOST_REDELIVERED = 3000
"""Well over the messages that a source has in flight."""
_BEING_RETRACTED = -1
"""Matches no time settings, so that going back to the old ones midway is put right too."""

Cause = Literal["history", "missed", "owed", "discarded", "given up", "gone"]
"""Why a target lacks rows: they were sent before it came, or while it was away; they are to be sent again; they were
released from the spool, perhaps for good; or the source no longer has them. These names are stored."""


def stored_as(name: str, default: Any = MISSING, factory: Any = MISSING) -> Any:
    return field(default=default, default_factory=factory, metadata={"stored": name})


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Stranded:
    """Rows that were sent under earlier time settings and could not be put right. These names are stored."""

    rows: int
    first: int
    last: int
    found: int


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class FormerUnits:
    """Values that were sent with an earlier unit or scale, between two instants. These names are stored."""

    names: list[str]
    """Some of their dataPoints."""
    first: int
    last: int
    found: int


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Unread:
    """What reads have had to leave out of one series. These names are stored."""

    spans: list[Range]
    """Of local times, in rising order."""
    resend: bool = False
    """Even the rows that the ledger knows are wanted."""


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Withdrawal:
    """Paths that a mapping still feeds, and that were retracted by hand. These names are stored."""

    pattern: str
    first: int
    last: int


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class RangeQueue:
    """Half-open ranges that a job works off, newest first. These names are stored."""

    waiting: tuple[Range, ...] = ()
    current: Range | None = None
    """It is apart, so that what is added while it is worked on is not taken for done."""

    def __bool__(self) -> bool:
        return bool(self.waiting or self.current)

    def plus(self, spans: Iterable[Range]) -> "RangeQueue":
        return RangeQueue(tuple(covering([*self.waiting, *spans], MOST_RANGES)), self.current)

    def begun(self) -> "RangeQueue":
        return self if self.current or not self.waiting else RangeQueue(self.waiting[:-1], self.waiting[-1])


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Stretch:
    """A digest of the rows with local times in [low, high). These names are stored."""

    low: int
    high: int
    rows: int = 0
    digest: int = 0

    def plus(self, fingerprints: Sequence[int]) -> "Stretch":
        return Stretch(self.low, self.high, self.rows + len(fingerprints), (self.digest + sum(fingerprints)) % 2**53)


@dataclass(frozen=True)
class _Record:
    _changed: Callable[[bool], None] = field(repr=False, compare=False)

    def _set(self, *, urgent: bool = True, **values: object) -> None:
        """A change that is not `urgent` waits for a commit that writes anyway, so an idle table causes no writes."""
        if any(getattr(self, name) != value for name, value in values.items()):
            vars(self).update(values)
            self._changed(urgent)


@dataclass(frozen=True)
class MappingState(_Record):
    """The settings under which the entries were made."""

    time_settings: int = stored_as("dating", 0)
    layouts: tuple[int, ...] = stored_as("layouts", ())
    """Those of the entries that are not gone, the current one last."""
    series_columns: tuple[str, ...] = stored_as("series_columns", ())
    start: int | None = stored_as("start", None)
    """The oldest local time that is wanted."""
    retracted_from: int = stored_as("retracted_from", END)
    """The oldest local time of a row that was retracted, and so is wanted whatever `startFrom` says."""
    stranded: Stranded | None = stored_as("stranded", None)
    former_series_columns: tuple[tuple[str, ...], ...] = stored_as("former_series_columns", ())
    also_right: tuple[int, ...] = stored_as("also_right", ())
    """The time settings that have been shown to give the same instants, once there have been others."""
    names_moved: bool = stored_as("names_moved", False)
    """An id has got another name, and no full scan has ended since."""
    passed_on: tuple[str, ...] = stored_as("passed_on", ())
    """The names that have meanwhile passed from one id to another."""
    withdrawals: tuple[Withdrawal, ...] = stored_as("withdrawals", ())
    naming: str = stored_as("naming", "")
    """A digest of which series it sends, under which names."""

    def rename(self, naming: str) -> None:
        self._set(naming=naming)

    def adopt(self, time_settings: int, layout: int, series_columns: tuple[str, ...], start: int) -> None:
        """Other time settings than the first take effect only with `end_retraction`."""
        former = dict.fromkeys([*self.former_series_columns, self.series_columns])
        self._set(
            former_series_columns=tuple(columns for columns in former if columns not in ((), series_columns)),
            time_settings=self.time_settings or time_settings,
            layouts=(*(other for other in self.layouts if other != layout), layout),
            series_columns=series_columns,
            start=start,
        )

    def drop_old_layouts(self) -> None:
        self._set(layouts=self.layouts[-1:])

    def begin_retraction(self) -> None:
        self._set(time_settings=_BEING_RETRACTED)

    def want_back(self, local_time: int) -> None:
        self._set(retracted_from=min(local_time, self.retracted_from))

    def end_retraction(self, time_settings: int, stranded: Stranded | None, also_right: Iterable[int]) -> None:
        self._set(time_settings=time_settings, stranded=stranded, also_right=tuple(also_right))

    def move_names(self, passed_on: Iterable[str]) -> None:
        self._set(names_moved=True, passed_on=tuple(sorted({*self.passed_on, *passed_on})))

    def settle_names(self) -> None:
        self._set(names_moved=False, passed_on=())

    def withdrew(self, withdrawal: Withdrawal) -> None:
        self._set(withdrawals=tuple(dict.fromkeys([*self.withdrawals, withdrawal]))[-MOST_RANGES:])

    def resent(self, first: int, last: int) -> None:
        self._set(withdrawals=tuple(each for each in self.withdrawals if each.first < first or each.last > last))


@dataclass(frozen=True)
class UnitHistory(_Record):
    """What has become of the values that were sent with another unit or scale."""

    unlisted: int = stored_as("unlisted_measures", 0)
    """The definition of the measures of the layouts that list none."""
    oldest: int = stored_as("oldest_sent", END)
    """About the oldest instant that has been sent, or END."""
    changing: FormerUnits | None = stored_as("changing_units", None)
    """All that had been sent when a unit changed, until history has been read again."""
    former: FormerUnits | None = stored_as("former_units", None)
    """What could not be corrected."""

    def adopt(self, unlisted: int) -> None:
        self._set(unlisted=unlisted)

    def sent(self, instant: int) -> None:
        self._set(oldest=min(instant, self.oldest), urgent=False)

    def begin(self, changing: FormerUnits | None) -> None:
        self._set(changing=changing)

    def end(self, former: FormerUnits | None) -> None:
        self._set(changing=None, former=former)


@dataclass(frozen=True)
class LiveCursor(_Record):
    """How far the newest rows have been followed."""

    newest: int | None = stored_as("newest", None)
    """The newest local time that was not in the future."""
    newest_instant: int = stored_as("newest_instant", 0)
    recheck_from: int = stored_as("frontier", END)
    """Where the next recheck must begin, however long the agent has been away."""
    last_recheck_at: int = stored_as("looked", 0)
    complete_until: int = stored_as("covered", BEGINNING)
    """Every row up to this instant had been read, so an older one that appears is late."""
    formerly_until: int = stored_as("formerly_until", BEGINNING)
    """The most that `complete_until` has been: before a clock was set back, or under other, equal time settings."""
    change_cursor: str | None = stored_as("mark", None)
    """Up to which the table's own list of changes has been followed."""
    overtaken_messages: Mapping[str, int] = stored_as("overtaken_messages", factory=dict)
    """The ids of stored messages that would be misjudged if they came again, each with the count at which it lapses."""
    messages: int = stored_as("messages", 0)
    """How many have been pushed while any of those was kept."""

    def took_messages(self, count: int, overtaken: Collection[str]) -> None:
        if overtaken or self.overtaken_messages:
            total = self.messages + count
            kept = {name: lapse for name, lapse in self.overtaken_messages.items() if lapse > self.messages}
            self._set(overtaken_messages=kept | dict.fromkeys(overtaken, total + _MOST_REDELIVERED), messages=total)

    def saw(self, local_time: int, instant: int) -> None:
        if self.newest is None or local_time > self.newest:
            self._set(newest=local_time, newest_instant=instant, urgent=False)

    def polled(self) -> None:
        self._complete(self.newest_instant)

    def _complete(self, until: int) -> None:
        if until < self.complete_until:
            self.had_reached(self.complete_until)
        self._set(complete_until=until, urgent=False)

    def had_reached(self, instant: int) -> None:
        self._set(formerly_until=max(instant, self.formerly_until))

    def followed_changes(self, cursor: str | None, urgent: bool = True) -> None:
        self._set(change_cursor=cursor, urgent=urgent)

    def recheck_next_from(self, local_time: int) -> None:
        self._set(recheck_from=local_time)

    def rechecked(self, began: int, newest_instant: int, is_evidence: bool) -> None:
        self._complete(newest_instant or self.complete_until)
        self._set(last_recheck_at=began, urgent=is_evidence)

    def lose_newest(self) -> None:
        self._set(newest=None)

    def reset(self, kept_instants: bool) -> None:
        formerly = max(self.formerly_until, self.complete_until) if kept_instants else BEGINNING
        self._set(newest=None, recheck_from=END, complete_until=BEGINNING, formerly_until=formerly)


@dataclass(frozen=True)
class ScanCursor(_Record):
    """The last full scan, the one under way, and the next."""

    ended_at: int = stored_as("last_pass", 0)
    """0 until all history has been read under the present mapping."""
    reached: int = stored_as("verified_from", BEGINNING)
    """The oldest local time that the last one read."""
    whole_ended_at: int = stored_as("last_whole_pass", 0)
    done_from: int = stored_as("pass_high", END)
    """The one under way has done the local times from here on."""
    wanted: bool = stored_as("pass_wanted", False)
    """Any row may have changed, so one is due now."""
    wanted_whole: bool = stored_as("pass_owed", False)
    """Too many rows changed to list, so that one covers everything, whatever `backFillDepth` says."""
    _wanted_again: bool = False

    def want(self, whole: bool = False) -> None:
        """One that is under way will not do, as it is done with the newest rows."""
        self._set(wanted=True, wanted_whole=self.wanted_whole or whole, _wanted_again=True)

    def begin(self) -> None:
        self._set(_wanted_again=self.wanted and self.done_from < END, urgent=False)

    def advance(self, done_from: int, urgent: bool) -> None:
        self._set(done_from=done_from, urgent=urgent)

    def end(self, now: int, reached: int, was_whole: bool) -> None:
        self._set(ended_at=now, reached=reached, done_from=END, wanted=self._wanted_again)
        self._set(
            wanted_whole=self.wanted_whole and self.wanted, whole_ended_at=now if was_whole else self.whole_ended_at
        )

    def restart(self) -> None:
        self._set(done_from=END)

    def load_again(self) -> None:
        """The next one is a first load: at full speed, and of all history."""
        self._set(ended_at=0, done_from=END)


@dataclass(frozen=True)
class Backlog(_Record):
    """Ranges that have still to be read."""

    lost_ranges: list[Range] = stored_as("owed", factory=list)
    """The instants of batches that the spool lost."""
    unread: Mapping[str, Unread] = stored_as("unread", factory=dict)
    """By series."""
    doubts: RangeQueue = stored_as("doubts", RangeQueue())
    """The instants of rows that cannot be sent until other rows have been read again."""
    survivors: RangeQueue = stored_as("survivors", RangeQueue())
    """The instants of rows that stand, and were retracted with a row beside them."""

    def add_survivors(self, instants: Iterable[Range]) -> None:
        self._set(survivors=self.survivors.plus(instants))

    def next_survivors(self) -> Range | None:
        self._set(survivors=self.survivors.begun(), urgent=False)
        return self.survivors.current

    def sent_survivors(self, instants: Range) -> None:
        if self.survivors.current is instants:  # or a request did them meanwhile, and has gone on to others
            self._set(survivors=RangeQueue(self.survivors.waiting))

    def add_doubts(self, instants: Iterable[Range]) -> None:
        self._set(doubts=self.doubts.plus(instants))

    def next_doubt(self) -> Range | None:
        self._set(doubts=self.doubts.begun(), urgent=False)
        return self.doubts.current

    def resolved_doubt(self) -> None:
        self._set(doubts=RangeQueue(self.doubts.waiting))

    def add_lost(self, instants: Collection[Range]) -> None:
        # A new list even where it is equal, which tells `recovered` that more was lost.
        vars(self)["lost_ranges"] = covering([*self.lost_ranges, *instants], MOST_RANGES)
        self._changed(True)

    def recovered(self, lost_ranges: list[Range]) -> None:
        """The last of these has been sent again. If more was lost meanwhile, it may be of that very range."""
        if self.lost_ranges is lost_ranges:
            self._set(lost_ranges=lost_ranges[:-1])

    def add_gap(self, series: Collection[str], span: Range, resend: bool) -> None:
        unread = dict(self.unread)
        for name in series:
            known = unread.get(name, Unread([]))
            unread[name] = Unread(covering([*known.spans, span], _MOST_GAPS_A_SERIES), known.resend or resend)
        self._set(unread=unread)

    def close_gap(self, series: Collection[str], span: Range) -> None:
        left = (
            (name, Unread(without(unread.spans, span), unread.resend) if name in series else unread)
            for name, unread in self.unread.items()
        )
        self._set(unread={name: unread for name, unread in left if unread.spans})


@dataclass(frozen=True)
class Shortfalls(_Record):
    """The instants that single targets lack and that are not in the spool, as half-open ranges."""

    by_target: Mapping[str, Mapping[Cause, list[Range]]] = stored_as("shortfalls", factory=dict)
    is_unmapped: bool = stored_as("shortfalls_unmapped", False)
    """The table is no longer read, so they cannot be sent."""

    def note_unmapped(self, is_unmapped: bool) -> None:
        self._set(is_unmapped=is_unmapped and bool(self.by_target))

    def __iter__(self) -> Iterator[tuple[str, Cause, list[Range]]]:
        return ((name, cause, spans) for name, own in self.by_target.items() for cause, spans in own.items())

    def of(self, target: str, *causes: Cause) -> list[Range]:
        return [span for cause in causes for span in self.by_target.get(target, {}).get(cause, ())]

    def add(self, target: str, cause: Cause, spans: Iterable[Range]) -> None:
        self._put(target, cause, covering([*self.of(target, cause), *spans], MOST_RANGES))

    def remove(self, target: str, cause: Cause, span: Range) -> None:
        self._put(target, cause, without(self.of(target, cause), span))

    def move(self, target: str, old: Cause, new: Cause) -> None:
        self.add(target, new, self.of(target, old))
        self._put(target, old, [])

    def clear(self, target: str) -> None:
        self._set(by_target={name: own for name, own in self.by_target.items() if name != target})

    def _put(self, target: str, cause: Cause, spans: list[Range]) -> None:
        own = {each: left for each, left in {**self.by_target.get(target, {}), cause: spans}.items() if left}
        self._set(by_target={name: left for name, left in {**self.by_target, target: own}.items() if left})


@dataclass(frozen=True)
class GoneRows(_Record):
    """Where the entries lie whose rows are gone, and with which something has yet to be done."""

    unexplained: RangeQueue = stored_as("unexplained", RangeQueue())
    """Local times of rows that may have been purged, or deleted."""
    deleted: tuple[Range, ...] = stored_as("deleted", ())
    """Local times of deleted rows that consumers still hold."""
    unconfirmed: int = stored_as("unconfirmed", 0)
    """How many those are, if they are too many to be retracted unasked."""
    void: RangeQueue = stored_as("void", RangeQueue())
    """Instants of rows that are to be retracted."""
    knows_arrivals: bool = stored_as("knows_arrivals", False)
    """Format 1 did not store which rows came out of turn, and a full scan has found that out since."""

    def learnt_arrivals(self) -> None:
        self._set(knows_arrivals=True)

    def add_unexplained(self, span: Range) -> None:
        self._set(unexplained=self.unexplained.plus([span]))

    def next_unexplained(self) -> Range | None:
        self._set(unexplained=self.unexplained.begun(), urgent=False)
        return self.unexplained.current

    def explained(self) -> None:
        self._set(unexplained=RangeQueue(self.unexplained.waiting), urgent=False)

    def add_deleted(self, span: Range) -> None:
        self._set(deleted=tuple(covering([*self.deleted, span], MOST_RANGES)))

    def await_confirmation(self, rows: int) -> None:
        self._set(unconfirmed=rows)

    def void_deleted(self, instants: Iterable[Range]) -> None:
        self._set(deleted=(), unconfirmed=0, void=self.void.plus(instants))

    def add_void(self, instants: Range) -> None:
        self._set(void=self.void.plus([instants]))

    def next_void(self) -> Range | None:
        self._set(void=self.void.begun(), urgent=False)
        return self.void.current

    def voided(self) -> None:
        self._set(void=RangeQueue(self.void.waiting))

    def reset(self) -> None:
        self._set(unexplained=RangeQueue(), deleted=(), unconfirmed=0)


@dataclass(frozen=True)
class Retention(_Record):
    forgotten_before: int = stored_as("horizon", BEGINNING)
    """The entries of older local times have been let go, so those are read only on request."""
    missing_since: int = stored_as("missing_since", 0)
    """When the table was first absent from the catalog."""

    def forgot(self, before: int) -> None:
        self._set(forgotten_before=max(before, self.forgotten_before))

    def found(self) -> None:
        self._set(missing_since=0)

    def missed(self, now: int) -> None:
        self._set(missing_since=self.missing_since or now)


@dataclass(frozen=True)
class ProofState(_Record):
    """What has still to be found out before the table's manifests are as exact as they can be."""

    to_restate: RangeQueue = stored_as("to_restate", RangeQueue())
    """The instants of rows whose shares of a digest are not known."""
    unseen: Range | None = stored_as("unseen", None)
    """From a backup to its restore: another box may have sent anything. None once a full scan has caught up."""

    def want_restated(self, instants: Range) -> None:
        self._set(to_restate=self.to_restate.plus([instants]))

    def next_to_restate(self) -> Range | None:
        self._set(to_restate=self.to_restate.begun(), urgent=False)
        return self.to_restate.current

    def restated(self, down_to: int | None = None) -> None:
        """The current range is done from that instant on, or altogether."""
        current = self.to_restate.current
        left = (current[0], min(down_to, current[1])) if current and down_to is not None else None
        self._set(to_restate=RangeQueue(self.to_restate.waiting, left))

    def restored(self, made: int, now: int) -> None:
        self._set(unseen=(min(made, self.unseen[0]) if self.unseen else made, now))

    def caught_up(self) -> None:
        self._set(unseen=None)


@dataclass(frozen=True)
class Stats(_Record):
    """What `status` and the calendar say of the table's rows."""

    rows: int = stored_as("rows", 0)
    none_readable: bool = stored_as("none_readable", False)
    set_aside: Mapping[str, tuple[int, str]] = stored_as("set_aside", factory=dict)
    """A count and an example for each cause."""
    set_aside_rows: list[str] = stored_as("set_aside_rows", factory=list)
    outstanding: Mapping[int, int] = stored_as("outstanding", factory=dict)
    """By day, the rows that `verify` found missing or changed."""
    unretracted: tuple[Range, ...] = stored_as("unretracted", ())
    """The local times in which it found that consumers hold rows that they should not."""
    outstanding_at: int = stored_as("outstanding_at", 0)
    """When it last found either."""

    def verified(self, span: Range, outstanding: Mapping[int, int], has_unretracted: bool, now: int) -> None:
        """Replaces what was known of the whole days in a span of local times."""
        others = {day: rows for day, rows in self.outstanding.items() if not span[0] <= day * DAY <= span[1] - DAY}
        unretracted = covering([*without(self.unretracted, span), *[span] * has_unretracted], MOST_RANGES)
        self._set(outstanding={**others, **outstanding}, unretracted=tuple(unretracted))
        if outstanding or has_unretracted:
            self._set(outstanding_at=now)

    def counted_set_aside(self, aside: SetAside) -> None:
        """A read has seen all the rows that have no readable timestamp."""
        self._set(set_aside=aside.summary(), set_aside_rows=aside.listed)

    def scanned(self, rows: int, aside: SetAside, none_readable: bool) -> None:
        """Only a read of the whole table has the true figures."""
        self._set(rows=rows, none_readable=none_readable)
        self.counted_set_aside(aside)

    def polled(self, aside: SetAside, any_readable: bool) -> None:
        """A poll sees the same rows again and again, so it adds only causes that are new."""
        self._set(
            set_aside={**aside.summary(), **self.set_aside},
            set_aside_rows=self.set_aside_rows or aside.listed,
            none_readable=self.none_readable and not any_readable,
            urgent=False,
        )

    def pushed(self, aside: SetAside) -> None:
        """Each pushed row is seen once, so all of them count."""
        more = {
            cause: (count + self.set_aside.get(cause, (0, ""))[0], example)
            for cause, (count, example) in aside.summary().items()
        }
        listed = [*aside.listed, *self.set_aside_rows][:MAX_LISTED]
        self._set(set_aside={**self.set_aside, **more}, set_aside_rows=listed)


@dataclass(frozen=True)
class ZoneEvidence(_Record):
    """For a table that has no zone set: what its rows say of UTC."""

    time_settings: int = stored_as("zone_dating", 0)
    """Under which it was gathered."""
    arrivals: Arrivals = stored_as("zone_arrivals", Arrivals())
    passed: Stretch | None = stored_as("zone_passed", None)
    """While the table is held: `Arrivals.passed`, as the last look found it."""
    history: ZoneVerdict | None = stored_as("zone_history", None)
    history_wanted: bool = stored_as("zone_history_wanted", False)

    @property
    def verdict(self) -> ZoneVerdict | None:
        return self.history or self.arrivals.verdict

    def adopt(self, time_settings: int) -> None:
        """0 is for a table whose zone is set."""
        if time_settings != self.time_settings:
            self._set(time_settings=time_settings, arrivals=Arrivals(), passed=None, history=None, history_wanted=False)

    def follow(self, arrivals: Arrivals, passed: Stretch | None = None) -> None:
        is_news = (arrivals.verdict, passed) != (self.arrivals.verdict, self.passed)
        self._set(arrivals=arrivals, passed=passed, urgent=is_news or bool(self.verdict and self._has_moved(arrivals)))

    def _has_moved(self, arrivals: Arrivals) -> bool:
        return (arrivals.newest, arrivals.agreed_at) != (self.arrivals.newest, self.arrivals.agreed_at)

    def want_history(self) -> None:
        self._set(history_wanted=True)

    def judged_history(self, verdict: ZoneVerdict | None) -> None:
        self._set(history=verdict, history_wanted=False)


def _stored_fields(kind: type[_Record]) -> list[tuple[str, str, TypeAdapter[Any]]]:
    types = get_type_hints(kind)
    return [
        (each.name, each.metadata["stored"], TypeAdapter(types[each.name])) for each in fields(kind) if each.metadata
    ]


_STORED_FIELDS = {kind: _stored_fields(kind) for kind in _Record.__subclasses__()}


class TableState:
    def __init__(self, number: int, path_set: int, text: str, changed: Callable[["TableState", bool], None]) -> None:
        """`changed` hears of each change, and whether it is urgent."""
        self.id = number
        self.path_set = path_set
        self._changed = lambda urgent: changed(self, urgent)
        self.mapping = MappingState(self._changed)
        self.units = UnitHistory(self._changed)
        self.live = LiveCursor(self._changed)
        self.scan = ScanCursor(self._changed)
        self.backlog = Backlog(self._changed)
        self.shortfalls = Shortfalls(self._changed)
        self.gone = GoneRows(self._changed)
        self.retention = Retention(self._changed)
        self.proof = ProofState(self._changed)
        self.stats = Stats(self._changed)
        self.zone = ZoneEvidence(self._changed)
        self._records = [record for record in vars(self).values() if isinstance(record, _Record)]
        self.load(text)

    def load(self, text: str) -> None:
        with as_damage(ValueError, TypeError):
            stored = dict(json.loads(text))
            for record in self._records:
                found = {
                    name: adapter.validate_python(stored.pop(key))
                    for name, key, adapter in _STORED_FIELDS[type(record)]
                    if key in stored
                }
                vars(record).update(vars(type(record)(self._changed)) | found)
        if stored:
            raise Fault(
                f"The ledger holds state that this Headrace does not know: {', '.join(stored)}",
                "Run the Headrace that wrote it. The file is unchanged.",
            )

    def dump(self) -> str:
        return json.dumps(
            {
                key: adapter.dump_python(getattr(record, name), mode="json")
                for record in self._records
                for name, key, adapter in _STORED_FIELDS[type(record)]
            },
            separators=(",", ":"),
        )
