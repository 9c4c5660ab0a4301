"""Goes through the tables, and proposes a mapping for each set of like ones."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from headrace.base.names import Pattern, is_exclusion, is_pattern
from headrace.errors import Busy, ConfigError, Fault, Unreachable
from headrace_odbc.client.schema import Entry, Relation
from headrace_odbc.dialects.base import Dialect
from headrace_odbc.init.detect_layout import MappingGuess, guess_mapping
from headrace_odbc.init.products import Product, is_ignitions_own, recognise
from headrace_odbc.init.prompts import Dialogue, listed
from headrace_odbc.init.request import Request
from headrace_odbc.init.time_questions import settle
from headrace_odbc.sql.detect_format import ISO
from headrace_odbc.sql.detect_time import TimeCandidate, Unalike, time_candidates, worth_sampling
from headrace_odbc.sql.name_hints import family, matching, pattern_for, spelling
from headrace_odbc.sql.samples import take_sample

_PERIOD = re.compile(r"(?:19|20)\d\d(?:[_-]?[QqWw]?\d\d?){0,2}")
_NO_TIMESTAMP = TimeCandidate((), [ISO], [])


@dataclass
class Proposal:
    tables: list[str]
    time: TimeCandidate
    guess: MappingGuess
    head: dict[str, Any]
    """The mapping without its `settings`."""

    @property
    def title(self) -> str:
        named = listed(self.head["tables"], 3)
        return named if self.head["tables"] == self.tables else f"{named} ({len(self.tables):,} so far)"

    def settings(self) -> dict[str, Any]:
        names, format = [column.name for column in self.time.columns], self.time.formats[0]
        column = {"timestampColumn": names[0] if len(names) == 1 else names or None}
        return column | ({} if format == ISO else {"timestampFormat": format}) | self.guess.settings

    def mapping(self) -> dict[str, Any]:
        return self.head | {"settings": self.settings()}


class Survey:
    def __init__(self, dialect: Dialect, entries: Sequence[Entry], request: Request, dialogue: Dialogue) -> None:
        self._dialect, self._request, self._dialogue = dialect, request, dialogue
        self._entries = {spelling(entry): entry for entry in entries}
        self._relations: list[Relation] = []
        self.left_out: dict[str, str] = {}
        """The reason, by table."""

    def propose(self, names: Sequence[str]) -> list[Proposal]:
        # A table that was not chosen may still name the tags of one that was.
        for name in dict.fromkeys([*names, *(name for name in self._entries if _may_name_tags(name))]):
            with self._leaving_out([name]):
                self._relations.append(self._dialect.describe(self._entries[name]))
        wanted = set(names)
        chosen = [relation for relation in self._relations if spelling(relation.entry) in wanted]
        self._refuse_unknown_columns(chosen)
        proposals = []
        for product in recognise(chosen, self._relations):
            chosen = [relation for relation in chosen if relation not in product.relations]
            with self._leaving_out(_names(product.relations)):
                proposals.append(self._of_product(product, wanted))
        companions = [proposal.guess.companion for proposal in proposals]
        alike: dict[object, list[Relation]] = {}
        for relation in chosen:
            if is_ignitions_own(relation):
                self.left_out[spelling(relation.entry)] = "Ignition's own bookkeeping"
            elif relation not in companions:
                alike.setdefault((relation.entry.schema, relation.columns, relation.primary_key), []).append(relation)
        proposals += self._merged([proposal for group in alike.values() for proposal in self._of_like_tables(group)])
        used = {spelling(proposal.guess.companion.entry) for proposal in proposals if proposal.guess.companion}
        self.left_out = {name: why for name, why in self.left_out.items() if name in wanted - used}
        return proposals

    @contextmanager
    def _leaving_out(self, names: Sequence[str]) -> Iterator[None]:
        try:
            yield
        except (ConfigError, Unreachable, Busy):
            raise
        except Fault as fault:
            self.left_out |= dict.fromkeys(names, str(fault).rstrip("."))

    def _refuse_unknown_columns(self, chosen: Sequence[Relation]) -> None:
        known = {column.name.casefold() for relation in chosen for column in relation.columns} | {"none"}
        for name in self._request.timestamp_columns:
            if name.strip().casefold() not in known:
                raise ConfigError(f'No table that was chosen has a column "{name}"', "Check --timestamp-column.")

    def _of_product(self, product: Product, wanted: set[str]) -> Proposal:
        names = _names(product.relations)
        column = next(each for each in product.relations[-1].columns if each.name == product.timestamp_column)
        time = TimeCandidate((column,), [product.timestamp_format], [])
        if not product.timestamp_format:
            request = self._request._replace(timestamp_columns=[column.name])
            samples = [take_sample(self._dialect, each, [column], len(names)) for each in product.relations]
            time = settle(
                time_candidates([column], samples, request.time_hints), listed(names, 3), request, self._dialogue
            )
        found = {name for pattern in product.patterns for name in matching(pattern, list(self._entries))}
        patterns = [*product.patterns, *(f"!{name}" for name in sorted(found - set(names)))]
        head = {"tables": patterns if found and found <= wanted else names}
        return Proposal(names, time, product.guess, head | ({"name": product.name} if product.name else {}))

    def _of_like_tables(self, relations: list[Relation]) -> list[Proposal]:
        with self._leaving_out(_names(relations)):
            columns, samples = worth_sampling(relations[0].columns, self._request.time_hints), {}
            for relation in relations:
                with self._leaving_out([name := spelling(relation.entry)]):
                    samples[name] = take_sample(self._dialect, relation, columns, len(relations))
            if not samples:
                return []
            try:
                candidates = time_candidates(columns, list(samples.values()), self._request.time_hints)
            except Unalike:
                return [proposal for relation in relations for proposal in self._of_like_tables([relation])]
            fullest = max(samples.values(), key=lambda sample: len(next(iter(sample.values()), ())))
            if not candidates and [name.casefold() for name in self._request.timestamp_columns] != ["none"]:
                if columns and not any(fullest.values()):
                    raise Fault("no rows yet to tell the time from", "Give --timestamp-column and --timestamp-format.")
                raise Fault("no timestamp was found", "Give --timestamp-column, which may be none.")
            names = list(samples)
            time = settle(candidates, listed(names, 3), self._request, self._dialogue) if candidates else _NO_TIMESTAMP
            other_times = [column for other in candidates for column in other.columns if column not in time.columns]
            guess = guess_mapping(relations[0], time, list(dict.fromkeys(other_times)), fullest, self._relations)
            if guess is None:
                raise Fault("no column but the time and the key")
            return [Proposal(names, time, guess, {})]
        return []

    def _merged(self, proposals: Sequence[Proposal]) -> list[Proposal]:
        """Turbines of two models have other columns, but one mapping."""
        merged: dict[tuple[str, ...], Proposal] = {}
        for proposal in proposals:
            kind = json.dumps([proposal.settings(), [column.kind.name for column in proposal.time.columns]])
            zoned = proposal.time.needs_zone(self._request.locale) if proposal.time.columns else False
            first = merged.setdefault((kind, str(zoned), proposal.guess.label, family(proposal.tables[0])), proposal)
            if first is not proposal:
                first.tables = sorted(first.tables + proposal.tables)
        for proposal in merged.values():
            proposal.head = self._head(proposal)
        return list(merged.values())

    def _head(self, proposal: Proposal) -> dict[str, Any]:
        pattern = pattern_for(proposal.tables, list(self._entries))
        if pattern is None:
            return {"tables": proposal.tables}
        parts = [Pattern(pattern).match(name) or "" for name in proposal.tables]
        if all(map(_PERIOD.fullmatch, parts)):
            return {"tables": [pattern], "name": pattern.replace("*", "").strip("_-. ")}
        # A bare number would be a poor name for a device.
        return {"tables": [pattern], "deviceID": "{table}" if all(map(str.isdigit, parts)) else "{match}"}


def is_writable(name: str) -> bool:
    """Whether a configuration would take a table's name as a name."""
    return not (is_pattern(name) or is_exclusion(name) or "${{" in name)


def _may_name_tags(name: str) -> bool:
    return bool(re.search(r"sqlth_te$|tag|signal|point|sensor|channel|variable|param|metric|item", name, re.IGNORECASE))


def _names(relations: Sequence[Relation]) -> list[str]:
    return [spelling(relation.entry) for relation in relations]
