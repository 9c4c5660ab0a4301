"""Reads the fleet from PostgreSQL, and gives it as JSON."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any

from headrace_cloud.database import Connection
from headrace_cloud.fleet.site_health import Beat, Moment, Site, Standing, judge

_MOMENT = """
SELECT extract(epoch FROM now())::float8, coalesce(extract(epoch FROM caught_up), 0)::float8, silent_after FROM fleet
"""
_BEATS = """
SELECT site_name, agent_id, source, extract(epoch FROM last_seen)::float8, landed, clock_error,
    CASE jsonb_typeof(meta) WHEN 'object' THEN meta ELSE '{}' END
FROM heartbeats JOIN fleet_arrivals USING (site_name, source, agent_id)
"""
_STANDINGS = """
SELECT site_name, extract(epoch FROM admitted)::float8, extract(epoch FROM revoked)::float8,
    coalesce(bool_or(status = 'used'), false), extract(epoch FROM max(expires) FILTER (WHERE status = 'open'))::float8
FROM fleet_sites LEFT JOIN fleet_packages USING (site_name) GROUP BY site_name
"""
_PRUNING = """
WITH starts AS (
    SELECT site_name, agent_id, max(landed) AS landed, max(max(landed)) OVER (PARTITION BY site_name) AS latest
    FROM fleet_arrivals GROUP BY site_name, agent_id
)
DELETE FROM heartbeats USING starts
WHERE (heartbeats.site_name, heartbeats.agent_id) = (starts.site_name, starts.agent_id) AND landed < latest - 86400
"""


def survey(connection: Connection) -> tuple[list[Site], Moment]:
    # In this order, so that the heartbeats include all that ingest had caught up with.
    (times,) = connection.execute(_MOMENT)
    moment = Moment(*times)
    beats: defaultdict[str, defaultdict[str, list[Beat]]] = defaultdict(lambda: defaultdict(list))
    for site, agent_id, *beat in connection.execute(_BEATS):
        beats[site][agent_id].append(Beat(*beat))
    standings = {site: Standing(*standing) for site, *standing in connection.execute(_STANDINGS)}
    names = sorted(beats.keys() | standings.keys())
    return [judge(name, standings.get(name, Standing()), beats[name], moment) for name in names], moment


def prune(connection: Connection) -> None:
    """Each start of an agent has rows of its own. They go a day after another start has taken over."""
    connection.execute(_PRUNING)


def iso(seconds: float) -> str:
    return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=max(seconds, 0)):%Y-%m-%dT%H:%M:%SZ}"


def site_document(site: Site) -> dict[str, Any]:
    agents = [
        {
            "agentID": agent.id,
            "version": agent.version,
            "lastHeard": iso(agent.heard),
            "sources": agent.sources,
            "faults": agent.faults,
            "notes": agent.notes,
        }
        for agent in site.agents
    ]
    return {
        "siteName": site.name,
        "state": site.state,
        "enrolled": site.is_enrolled,
        "duplicate": site.is_duplicated,
        "faults": site.current_faults,
        "notes": site.notes,
        "agents": agents,
    }
