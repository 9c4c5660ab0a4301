"""Tells which pushed rows are further readings, in a stream whose repeats are messages and not values. Pure.

A *place* is a local time, a series and a stated offset. What one message says of one local time is a repeat if it is
just what was last said of each of its places. Otherwise all of it is new, and gets the same seq in each series.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace.connector.contract import ENVELOPE, Envelope
from headrace.connector.rows import LOCAL_TIME, STATED_OFFSET, Rows
from headrace.ledger.diff import FINGERPRINT, SERIES_ID
from headrace.ledger.store.entries import UNHEARD, Address, Entry

_LONGEST_OVERLAP = 1000
_LEAST_KEPT = 8


@dataclass
class Triage:
    """Of rows by their indexes."""

    new: dict[int, int] = field(default_factory=dict)
    """Each with the lowest seq that it may have."""
    undecided: list[int] = field(default_factory=list)
    """For the ordinary comparison: they may be of a repeated hour's second occurrence, or have another layout."""
    heard: list[Address] = field(default_factory=list)
    """Entries that a read had sent before the stream brought their rows."""
    surplus: list[Entry] = field(default_factory=list)
    """No later message will be compared with these."""
    overtaken: dict[str, None] = field(default_factory=dict)
    """The ids of messages that a later one has changed. Delivered again, they would look like changes themselves."""


class _Place:
    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries = sorted(entries, key=lambda entry: (entry.waiting, entry.instant, abs(entry.seq)))
        heard = max((count for count, entry in enumerate(entries, 1) if not entry.flags & UNHEARD), default=0)
        self.said = [entry.fingerprint for entry in entries[:heard]]
        self.unheard = entries[heard:]
        self.next_seq = max((entry.seq + 1 for entry in entries if not entry.waiting), default=0)
        self.ids: list[str] = []
        self.kept = _LEAST_KEPT

    def hear(self, fingerprint: int, is_present: bool) -> list[Entry]:
        """The entries that the stream has now caught up with."""
        counts = [count for count, entry in enumerate(self.unheard, 1) if entry.fingerprint == fingerprint]
        count = (max if is_present else min)(counts, default=0)
        heard, self.unheard = self.unheard[:count], self.unheard[count:]
        self.said += [entry.fingerprint for entry in heard]
        return heard


def judge(
    rows: Rows,
    entries: Sequence[tuple[Any, ...]],
    stored_ids: Collection[str],
    layout: int,
    is_repeated: Callable[[int], bool],
) -> Triage:
    """`rows` are described, and those of one local time are in the order in which they came."""
    keys = list(zip(rows[LOCAL_TIME], rows[SERIES_ID], rows[STATED_OFFSET], strict=True))
    if not entries and not stored_ids and len(set(keys)) == len(keys):
        return Triage(dict.fromkeys(range(rows.count), 0))
    known = defaultdict(list)
    for found in entries:
        known[found[:3]].append(Entry._make(found))
    places = {key: _Place(known.get(key, [])) for key in set(keys)}
    messages: dict[tuple[int, int | None, Envelope], dict[_Place, list[int]]] = {}
    for row, (key, envelope) in enumerate(zip(keys, rows[ENVELOPE], strict=True)):
        if envelope.id not in stored_ids:
            messages.setdefault((key[0], key[2], envelope), {}).setdefault(places[key], []).append(row)
    triage = Triage(overtaken={envelope.id: None for envelope in rows[ENVELOPE] if envelope.id in stored_ids})
    for (local_time, stated_offset, envelope), message in messages.items():
        if any(entry.layout != layout for place in message for entry in place.entries[-1:]):
            triage.undecided += [row for own in message.values() for row in own]
            continue
        repeats = _judge_message(message, envelope, rows[FINGERPRINT], triage)
        if repeats and stated_offset is None and is_repeated(local_time):
            triage.undecided += repeats
    triage.surplus = [entry for place in places.values() for entry in place.entries[: -place.kept] if not entry.waiting]
    return triage


def _judge_message(
    message: dict[_Place, list[int]], envelope: Envelope, fingerprints: Sequence[int], triage: Triage
) -> list[int]:
    """Returns the rows that are repeats."""
    overlap = _overlap({place: [fingerprints[row] for row in own] for place, own in message.items()})
    first_seq, repeats = max(place.next_seq for place in message) - overlap, []
    for place, own in message.items():
        is_known, place.kept = bool(place.said), max(_LEAST_KEPT, len(own))
        for turn, row in enumerate(own):
            is_repeat = is_known and turn < overlap
            if (envelope.is_present or not is_repeat) and (heard := place.hear(fingerprints[row], envelope.is_present)):
                triage.heard += [entry.address for entry in heard]
            elif is_repeat:
                repeats.append(row)
            else:
                triage.new[row] = seq = max(place.next_seq, first_seq + turn)
                triage.overtaken |= dict.fromkeys(place.ids)
                place.said.append(fingerprints[row])
                place.next_seq, place.unheard, place.ids = seq + 1, [], []
        place.ids += [envelope.id] if envelope.id else []
    return repeats


def _overlap(message: dict[_Place, list[int]]) -> int:
    """How many of each place's values in a message were said last, as where each message has the newest few."""
    known = [(place.said, values) for place, values in message.items() if place.said]
    most = max((min(len(said), len(values)) for said, values in known), default=0)
    lengths = dict.fromkeys([most, *range(min(most, _LONGEST_OVERLAP), 0, -1)])
    fitting = (n for n in lengths if all(said[-min(n, len(values)) :] == values[:n] for said, values in known))
    return next(fitting, 0)
