"""What a consumer may hold and be sent, by docs/concepts/guarantee.md. It imports nothing of the product.

Nobody knows when the agent reads. So for each tag and instant the model keeps every state that some choice of reads
would have left. A settle is a read that is certain, and the consumer must then be in one of the states that remain.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import permutations
from typing import NamedTuple

STANDS, GONE, DELETED, PURGED, VOIDED = "stands", "gone", "deleted", "purged", "voided"
OVERLOOKED = "overlooked"
"""Deleted, and taken for purged. That may yet be put right."""


class Shown(NamedTuple):
    """A row as its mapping shows it."""

    key: object
    """None in a table without one."""
    version: int
    """Equal only for rows with the same values."""
    values: frozenset
    """Of (path, value)."""
    tables: frozenset = frozenset()


class Reading(NamedTuple):
    """A row as the consumer holds it. Its values include those on paths that are no longer mapped."""

    key: object
    version: int
    values: frozenset
    fate: str = STANDS


@dataclass
class Slot:
    """One tag at one instant."""

    states: set = field(default_factory=lambda: {()})
    arrived_from: int = 0
    arrived_by: int = 0
    """The first and the last round in which the agent may think that it arrived."""
    was_newest: bool = False
    """It came in turn, and has had no other row since."""
    came_late: bool = False
    tables: frozenset = frozenset()
    witnesses: set | None = None
    """The slots that have stood ever since it lost a row, and that prove the loss a delete."""
    had_witness: bool = False
    stranded: frozenset = frozenset()
    """The versions that were gone when the zone was changed. They may be misdated, so no row need correct them."""


class Feed:
    """The paths of one mapping. A view is a dict from (tag, instant) to the list of rows that the source has there."""

    def __init__(self, is_mapped, sends_deletes, is_events):
        self.sends_deletes = sends_deletes
        self.awaits_confirmation = False
        self.may_lose_deletes = False
        """Until the settle: the table is exchanged or gets other time settings, which makes a purge of a delete."""
        self.may_judge_again = False
        """The mapping may go back to a table or to time settings that it had before."""
        self.may_wait = set()
        """Slots whose rows may be held back for evidence."""
        self._is_mapped, self._is_events = is_mapped, is_events
        self._round = 0
        self._view = {}
        self._slots = {}
        self._open = set()
        self._last_open = set()
        self._forgotten = set()
        self._sendable = set()
        self._last_sent = set()
        self._retimed = {}
        self._last_retimed = {}

    def observe(self, view):
        """The source now stands so, and may or may not be read before it changes again."""
        if self.may_judge_again:
            # An overlooked delete may have been retracted since the settle, and the rows beside it sent as they stood.
            for place in self._view.keys() - self._open:
                if view.get(place) != self._view[place]:
                    slot = self._slots[place]
                    slot.states |= self._retract(place, {_with_fate(each, DELETED, OVERLOOKED) for each in slot.states})
        before, self._view = self._view, view
        newest = max((instant for _, instant in before), default=float("-inf"))
        for place in before.keys() | view.keys():
            was, now = before.get(place, []), view.get(place, [])
            if was != now:
                self._open.add(place)
                self._note_arrival(place, was, now, newest)
        for place in self._open:
            slot = self._slots[place]
            if slot.witnesses is not None:
                slot.witnesses &= view.keys()
            elif place in before and len(view.get(place, [])) < len(before[place]):
                slot.witnesses = set(self._older(place))
            if self.may_judge_again:
                judged = {_with_fate(state, DELETED, OVERLOOKED) for state in slot.states}
                slot.states |= self._retract(place, judged, resent=False)
            slot.states |= self._read(place, slot.states)
            if self._may_be_deleted(place):
                slot.states, slot.had_witness = slot.states | set(map(_as_deleted, slot.states)), True
            slot.states |= self._retract(place, slot.states, resent=False)
            slot.states |= self._read(place, slot.states)

    def retimed(self, old, new, is_plain):
        """A keyed row's time is about to be edited. If that `is_plain`, it is a delete even of the oldest row."""
        self._retimed[old] = new, is_plain and old not in self._open

    def redate(self, view):
        """The rows that stand were misdated. Each is retracted if `view` no longer has it where it was."""
        for place, rows in self._view.items():
            if view.get(place) != rows:
                self._void(place)
        for slot in self._slots.values():
            slot.stranded |= {abs(each.version) for state in slot.states for each in state}
        self.rename(view)

    def swap(self, view):
        """Names have passed to other ids. A path loses each instant at which a row of its former id stands."""
        for place, rows in self._view.items():
            if view.get(place) != rows:
                slot = self._slots[place]
                slot.states = {()} | {state for state in slot.states if all(each.fate != STANDS for each in state)}
        self.rename(view)

    def lose_column(self):
        """Nothing shows any longer whether a row that comes back has the values that were sent."""
        for place, slot in self._slots.items():
            if place not in self._view:
                slot.states |= {
                    _ordered(each._replace(version=-abs(each.version)) for each in state) for state in slot.states
                }

    def _void(self, place):
        """All that was sent at an instant is retracted, unless some of it is of a row that is gone."""
        slot, rows, after = self._slots[place], len(self._view[place]), set()
        for state in slot.states:
            fates = [each.fate for each in state if each.fate != VOIDED]
            may_be_retracted = self.sends_deletes and place in self._open
            after |= {()} if len(fates) <= rows or may_be_retracted else set()
            after |= {state} if len(fates) > rows or set(fates) - {STANDS} else set()
        slot.states = after

    def rename(self, view):
        """Rows go to other slots, which is no delete. Their old slots keep what they have."""
        moved = {place for place, rows in self._view.items() if view.get(place) != rows}
        for place in moved | (self._open - self._view.keys()):
            slot = self._slots[place]
            slot.states, slot.witnesses = {_with_fate(state, PURGED, STANDS, GONE) for state in slot.states}, None
        self._open -= moved | (self._open - self._view.keys())
        self._view = {place: rows for place, rows in self._view.items() if place not in moved}
        self.observe(view)

    def withdraw(self, path, first, last):
        """By hand. A row that was gone then, and comes back, is sent whole."""
        for (_, instant), slot in self._slots.items():
            if first <= instant <= last:
                gone = (each for state in slot.states for each in state if each.fate != STANDS)
                self._forgotten |= {(own, instant, value) for each in gone for own, value in each.values}
                slot.states = {
                    _ordered(each._replace(values=frozenset(v for v in each.values if v[0] != path)) for each in state)
                    for state in slot.states
                }

    def resend(self, paths=None):
        """What stands may be sent again, on these paths or on all."""
        self._open |= self._view.keys()
        self._sendable |= {
            (path, instant, value)
            for (_, instant), rows in self._view.items()
            for row in rows
            for path, value in row.values
            if paths is None or path in paths
        }

    def restore(self):
        """The agent has forgotten the last round, or a part of it. It sends those rows again, and judges them anew."""
        self._forgotten |= self._last_sent
        for (_, instant), slot in self._slots.items() if self.sends_deletes else ():
            # The old box may have retracted a row that is gone now.
            gone = (each for state in slot.states for each in state if each.fate != STANDS)
            self._forgotten |= {(path, instant, value) for each in gone for path, value in each.values}
        for place in self._last_open:
            slot = self._slots[place]
            self._forgotten |= {(path, place[1], v) for state in slot.states for path, v in _values(state)}
            slot.states |= {_with_fate(state, GONE, PURGED, DELETED) for state in slot.states}
            if not self.sends_deletes:  # a row may have been put back since the backup, and have gone again
                slot.states |= set(map(_as_deleted, slot.states))
            if slot.arrived_by >= self._round - 1:
                slot.arrived_by, slot.was_newest = self._round, False
        self._open |= self._last_open
        # An edit that the old box took for a purge may be recognised this time.
        self._retimed = {old: (new, False) for old, (new, _) in self._last_retimed.items()}
        self.observe(self._view)

    def settle(self, held, sent):
        """Everything has been read. Returns what is wrong, as (instant, words).

        `held` is the consumer's (path, instant, value), and `sent` is what of that kind came since the last settle.
        """
        if sum(self._slots[place].witnesses is not None for place in self._open) > 1:
            # The look for another row's witnesses may see an edited row go before any read sees it come.
            self._retimed = {old: (new, False) for old, (new, _) in self._retimed.items()}
        for place in self._open:
            slot = self._slots[place]
            states = self._read(place, slot.states) | (slot.states if place in self.may_wait else set())
            if self._must_be_deleted(place) and not self.may_lose_deletes:
                states = set(map(_as_deleted, states))
            fate = OVERLOOKED if self.may_judge_again and slot.had_witness else PURGED
            slot.states = {_with_fate(state, fate, GONE) for state in states}
            slot.witnesses, slot.had_witness = None, False
        for place, slot in self._slots.items():
            slot.states |= {_with_fate(state, DELETED, OVERLOOKED) for state in slot.states if self.may_judge_again}
            slot.states = self._retract(place, slot.states)
        needless = set(sent) - self._sendable - self._forgotten
        wrong = [(instant, f"{path} was sent {value} for no reason") for path, instant, value in needless]
        wrong += self._compare(held)
        self._round += 1
        self._last_sent = set(sent)
        self._forgotten -= self._last_sent
        self._last_open, self._last_retimed, self.may_lose_deletes = self._open, self._retimed, False
        self._open, self._sendable, self._retimed = self.may_wait & self._view.keys(), set(), {}
        return sorted(wrong)

    def deleted(self):
        """The fewest and the most rows that may count as deleted."""
        counts = [[sum(each.fate == DELETED for each in state) for state in s.states] for s in self._slots.values()]
        return sum(map(min, counts)), sum(map(max, counts))

    def _compare(self, held):
        """Each slot keeps the states that the consumer bears out."""
        by_instant, wrong = defaultdict(Counter), []
        for path, instant, value in held:
            by_instant[instant][path, value] += 1
        for (_, instant), slot in self._slots.items():
            paths = {path for state in slot.states for path, _ in _values(state)}
            found = Counter(
                {each: by_instant[instant].pop(each) for each in [*by_instant[instant]] if each[0] in paths}
            )
            if fitting := {state for state in slot.states if _values(state) == found}:
                slot.states = fitting
            else:
                allowed = " or ".join(sorted({_spelled(_values(state)) for state in slot.states}))
                wrong.append((instant, f"the consumer holds {_spelled(found)}, and must hold {allowed}"))
        strays = ((instant, rest) for instant, rest in by_instant.items() if rest)
        return wrong + [(instant, f"the consumer holds {_spelled(rest)}, and must not") for instant, rest in strays]

    def _note_arrival(self, place, was, now, newest):
        tables = frozenset().union(*(row.tables for row in now))
        if (slot := self._slots.get(place)) is None:
            is_late = place[1] <= newest or self._follows_by_key(place, now)
            self._slots[place] = Slot({()}, self._round, self._round, not is_late, is_late, tables)
        elif now:
            known = {abs(each.version) for state in slot.states for each in state}
            is_update = len(was) == len(now) == 1 and was[0].key == now[0].key and was[0].key is not None
            is_back = not was and {row.version for row in now} <= known and () not in slot.states
            if tables != slot.tables or not (is_update or is_back or len(now) < len(was)):
                slot.arrived_by, slot.was_newest = self._round, False
            slot.tables = tables | (slot.tables if slot.arrived_by == self._round else frozenset())

    def _follows_by_key(self, place, rows):
        """Among rows that come together, a newer one with a lower key came first."""
        newer = (row.key for other, own in self._view.items() if other[1] > place[1] for row in own)
        return rows[0].key is not None and min(newer, default=float("inf")) < max(row.key for row in rows)

    def _older(self, place):
        return (other for other in self._view if other[0] == place[0] and other[1] < place[1])

    def _may_be_deleted(self, place):
        """A row was deleted only if an older row of its tag, which arrived no later, still stands in its table."""
        slot = self._slots[place]
        if not any(each.fate == GONE for state in slot.states for each in state):
            return False
        older = (self._slots[other] for other in self._older(place))
        return place in self._retimed or any(
            other.arrived_from <= slot.arrived_by and other.tables & slot.tables for other in older
        )

    def _must_be_deleted(self, place):
        slot = self._slots[place]
        new, is_plain = self._retimed.get(place, (None, False))
        if is_plain and new in self._view and any(instant > new[1] for _, instant in self._view):
            readings = [each for state in slot.states for each in state]
            if any(_is_unchanged(row, each) for row in self._view[new] for each in readings):
                return True
        return any(
            other.tables == slot.tables
            and not other.came_late
            and (other.arrived_by < slot.arrived_from or (other.was_newest and other.arrived_by <= slot.arrived_from))
            for other in map(self._slots.get, slot.witnesses or ())
        )

    def _read(self, place, states):
        after, rows = set(), self._view.get(place, [])
        stranded = self._slots[place].stranded - {row.version for row in rows}
        for state in states | {state[::-1] for state in states}:  # a row may be either of two gone twins
            for apart in {(), tuple(each for each in state if abs(each.version) in stranded and each.fate != STANDS)}:
                for pairs, left in self._pairings([each for each in state if each not in apart], list(rows)):
                    gone = (each._replace(fate=GONE) if each.fate == STANDS else each for each in left)
                    after.add(_ordered([*(self._send(place[1], *pair) for pair in pairs), *gone, *apart]))
        return after

    def _pairings(self, readings, rows):
        """Each way in which the rows may be the readings, as (row, reading or None), with the readings left over."""
        pairs = []
        readings.sort(key=lambda reading: reading.fate != STANDS)
        for is_same in _is_unchanged, _has_its_key, _has_its_values:
            for row in list(rows):
                if reading := next((each for each in readings if is_same(row, each)), None):
                    pairs.append((row, reading))
                    rows.remove(row)
                    readings.remove(reading)
        if self._is_events or not rows or not readings:
            yield [*pairs, *((row, None) for row in rows)], readings
            return
        for order in permutations(readings):
            # A row that changed is a correction of itself, and not of a row that went earlier, unless it has moved.
            ranked = sorted(order, key=lambda reading: reading.fate != STANDS and not self.may_judge_again)
            for chosen in permutations(rows):
                yield [*pairs, *zip(chosen, [*ranked, *[None] * len(rows)], strict=False)], ranked[len(rows) :]

    def _send(self, instant, row, reading):
        had = reading.values if reading else frozenset()
        news = row.values - had if reading and reading.version == row.version else row.values
        if reading and reading.fate != STANDS and dict(had).keys() - dict(row.values).keys():
            news = row.values  # it has come back without a column
        self._sendable |= {(path, instant, value) for path, value in news}
        return Reading(row.key, row.version, frozenset((dict(had) | dict(row.values)).items()))

    def _retract(self, place, states, resent=True):
        """A retraction voids a whole instant: a purged row forbids it, and those that stand must be sent again."""
        if not self.sends_deletes or self.awaits_confirmation:
            return states
        after = set()
        for state in states:
            fates = {each.fate for each in state}
            if DELETED not in fates or fates & {PURGED, OVERLOOKED}:
                after.add(_with_fate(state, PURGED, DELETED))
                continue
            voided = {self._unmapped_part(state) if STANDS in fates else ()}
            after |= self._read(place, voided) if resent else voided
        return after

    def _unmapped_part(self, state):
        """Beside a row that stands, only the paths that it can be sent on again are voided."""
        parts = ((each, frozenset(value for value in each.values if not self._is_mapped(value[0]))) for each in state)
        return _ordered(each._replace(values=part, fate=VOIDED) for each, part in parts if part)


def _is_unchanged(row, reading):
    return row.key == reading.key and row.version == reading.version


def _has_its_key(row, reading):
    return row.key is not None and row.key == reading.key


def _has_its_values(row, reading):
    return row.version == reading.version


def _ordered(readings):
    return tuple(sorted(readings, key=lambda each: (each.version, each.fate, str(each.key), len(each.values))))


def _with_fate(state, fate, *former):
    return _ordered(each._replace(fate=fate) if each.fate in former else each for each in state)


def _as_deleted(state):
    return _with_fate(state, DELETED, GONE)


def _values(state):
    return Counter(value for reading in state for value in reading.values)


def _spelled(values):
    return "{" + ", ".join(sorted(f"{path} = {value}" for path, value in values.elements())) + "}"
