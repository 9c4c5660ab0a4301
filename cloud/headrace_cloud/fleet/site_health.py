"""Judges each site by its heartbeats. Pure: times are seconds since 1970 by PostgreSQL's clock, unless they say not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

State = Literal["pending", "online", "silent", "unknown", "revoked"]

_RANKS = ("online", "unknown", "silent")
_OVERLAP = 3.0
_NOTABLE_CLOCK_ERROR = 60.0
_TEXT_LENGTH = 700
_FAULTS = {
    "connection": "cannot be reached",
    "timeout": "has stopped answering",
    "configuration": "has a fault in its settings, login or tables",
    "spool": "waits for room in the spool",
    "tables": "cannot read some tables",
}


@dataclass(frozen=True)
class Moment:
    now: float
    caught_up: float
    """Ingest has landed all that Kafka held at this time."""
    silent_after: float

    def is_recent(self, instant: float) -> bool:
        return self.now - instant <= self.silent_after

    @property
    def ingest_is_behind(self) -> bool:
        return not self.is_recent(self.caught_up)


@dataclass(frozen=True)
class Beat:
    """The latest heartbeat of one source."""

    source: str
    stamped: float
    """By the edge's clock."""
    landed: float
    clock_error: float
    meta: Mapping[str, Any]

    def made(self, moment: Moment) -> float:
        # An ingest that lags steadily looks just like a slow clock.
        error = min(self.clock_error, 0) if moment.ingest_is_behind else self.clock_error
        return min(self.stamped + error, self.landed)

    def text(self, name: str) -> str:
        return str(self.meta.get(name, ""))[:_TEXT_LENGTH]


@dataclass(frozen=True)
class Agent:
    """One start of one agent."""

    id: str
    state: State
    heard: float
    started_by: float
    version: str
    sources: dict[str, str]
    faults: list[str]
    notes: list[str]

    def ran_beside(self, other: "Agent") -> bool:
        """Each was heard after the other had started, which a restart or a replaced box never shows."""
        running = all(agent.state == "online" and set(agent.sources.values()) != {"Stopped"} for agent in (self, other))
        return running and min(self.heard, other.heard) - max(self.started_by, other.started_by) > _OVERLAP


@dataclass(frozen=True)
class Standing:
    """What enrolment knows of a site."""

    admitted: float | None = None
    revoked: float | None = None
    is_enrolled: bool = False
    open_until: float | None = None


@dataclass(frozen=True)
class Site:
    name: str
    state: State
    is_enrolled: bool
    agents: list[Agent]
    faults: list[str] = field(default_factory=list)
    """Those that are no one agent's."""
    notes: list[str] = field(default_factory=list)

    @property
    def is_duplicated(self) -> bool:
        return len(self.agents) > 1

    @property
    def current_faults(self) -> list[str]:
        of_agents = {fault for agent in self.agents if self.state == "online" for fault in agent.faults}
        return [*self.faults, *sorted(of_agents)]


def judge(name: str, standing: Standing, beats: Mapping[str, Sequence[Beat]], moment: Moment) -> Site:
    """`beats` are by agent id."""
    known = [_agent(agent_id, own, moment) for agent_id, own in beats.items()]
    known.sort(key=lambda agent: (_RANKS.index(agent.state), -agent.heard))
    live = [agent for agent in known if agent.state == "online"]
    agents = [one for one in live if any(one.ran_beside(other) for other in live if other is not one)] or known[:1]
    agents.sort(key=lambda agent: agent.id)
    faults = [_duplication(agents)] if len(agents) > 1 else []
    state = agents[0].state if agents else "pending"
    if standing.revoked is not None:
        if live and live[0].heard > standing.revoked + _OVERLAP:
            faults.append("It has sent heartbeats since it was revoked")
        state = "revoked"
    elif state == "silent" and standing.admitted is not None and agents[0].heard < standing.admitted:
        state = "pending"
    return Site(name, state, standing.is_enrolled, agents, faults, _enrolment_notes(standing, state, moment))


def _duplication(agents: Sequence[Agent]) -> str:
    is_copy = len({agent.id.partition("-")[0] for agent in agents}) < len(agents)
    cause = ", with copies of one data folder, as from a cloned machine" if is_copy else ""
    return f"{len(agents)} agents use this site name{cause}. Stop all but one, or give each a name of its own"


def _enrolment_notes(standing: Standing, state: State, moment: Moment) -> list[str]:
    if standing.open_until is not None:
        return ["Its package has expired unused" if standing.open_until < moment.now else "Its package is not yet used"]
    if state == "pending":
        return ["It has enrolled, and no heartbeat has landed yet"]
    return [] if standing.is_enrolled or state == "revoked" else ["It was never enrolled"]


def _agent(agent_id: str, beats: Sequence[Beat], moment: Moment) -> Agent:
    latest = max(beats, key=lambda beat: beat.made(moment))
    heard, notes = latest.made(moment), []
    state: State = "online"
    if not moment.is_recent(heard):
        state = "unknown"
        if moment.is_recent(max(beat.landed for beat in beats)):
            notes.append("Old heartbeats have just landed: a backlog, or a slow clock")
        elif moment.caught_up - heard > moment.silent_after:
            state = "silent"
    if abs(error := latest.clock_error) > _NOTABLE_CLOCK_ERROR and not moment.ingest_is_behind:
        notes.append(f"Its clock is {'slow' if error > 0 else 'fast'} by {timedelta(seconds=round(abs(error)))}")
    sources, faults = {}, []
    for beat in sorted(beats, key=lambda beat: beat.source):
        said, is_stale = beat.text("state"), latest.landed - beat.landed > moment.silent_after
        if is_stale and said == "Stopped":  # it was taken out of the configuration
            continue
        sources[beat.source] = "Silent" if is_stale else said
        if is_stale:
            faults.append(f'The source "{beat.source}" sends no heartbeat')
        elif fault := _fault(beat):
            (notes if said == "Connecting" else faults).append(fault)  # an outage's first minute is no fault yet
    if set(sources.values()) == {"Stopped"}:
        notes.append("It was stopped")
    return Agent(agent_id, state, heard, min(map(_started_by, beats)), latest.text("version"), sources, faults, notes)


def _started_by(beat: Beat) -> float:
    """No clock enters into it, and a delay on the way can only make it later."""
    uptime = beat.meta.get("uptime")
    return beat.landed - (uptime if isinstance(uptime, int) and 0 < uptime < beat.landed else 0)


def _fault(beat: Beat) -> str:
    if not (code := beat.text("fault")):
        return ""
    tables = f" ({beat.text('faultyTableCount')}: {names})" if (names := beat.text("faultyTables")) else ""
    return f'The source "{beat.source}" {_FAULTS.get(code, "has a fault")}{tables}'
