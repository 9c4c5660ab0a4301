"""The statements that merge a load's values and retractions into `readings` and `five_minutes`.

They run in one transaction, which holds the locks of all the load's points. So nobody else changes those points
between one statement and the next, and a value cannot slip past a retraction that another worker is landing.

One worker's side of PostgreSQL: a load and its offsets land together, or not at all.

- An offset moves only from the place where the worker began to read. So whoever writes, and whether or not it still
  owns the partition, the stored offset never goes back and never passes a record that has not landed.
- Locks are taken in one order, so workers cannot deadlock: offsets, points, heartbeats, each sorted; the watermark.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING
from psycopg import errors

from headrace_cloud.database import HEARTBEATS, LOCK_SPACE, Connection, migrate
from headrace_cloud.ingest import store
from headrace_cloud.ingest.copy_rows import DAY, Load, Point, sent_at
from headrace_cloud.ingest.decode import Unstorable
from headrace_cloud.ingest.schema import INGEST, make_partitions

WORK_TABLES = """
SET temp_buffers = '64MB';
SET work_mem = '64MB';
CREATE TEMPORARY TABLE staged (
    point_id integer, ts_source bigint, seq bigint, revision bigint, ts_connector bigint, quality bigint, value jsonb,
    kind text, trigger_type text, device_id text, device_model text, protocol text, data_point text, unit text,
    description text, time_quality text, ts_alternative bigint, meta_data jsonb
) ON COMMIT DELETE ROWS;
CREATE TEMPORARY TABLE spans (
    point_id integer, day bigint, first timestamptz, last timestamptz, revision bigint
) ON COMMIT DELETE ROWS;
CREATE TEMPORARY TABLE outdated (point_id integer, ts_start timestamptz) ON COMMIT DELETE ROWS
"""

# A subquery with LIMIT or OFFSET is not merged into a join. That keeps each look at a large table to an index probe,
# whatever the planner guesses of the work tables, which have no statistics.
_RETRACT = """
WITH kept AS (
    INSERT INTO retractions
    SELECT point_id, revision, instant(first), instant(last), %(landing)s
    FROM unnest(%(points)s::integer[], %(revisions)s::bigint[], %(starts)s::bigint[], %(ends)s::bigint[])
        AS given (point_id, revision, first, last)
    ON CONFLICT DO NOTHING
    RETURNING *
), voided AS (
    DELETE FROM readings USING kept
    WHERE readings.point_id = kept.point_id AND readings.ts_source BETWEEN kept.ts_source AND kept.ts_end
        AND readings.revision < kept.revision
    RETURNING readings.point_id, readings.ts_source
)
INSERT INTO outdated SELECT DISTINCT point_id, five_minutes_start(ts_source) FROM voided
"""
_BY_INDEX = "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off"
_BY_ANY_MEANS = "SET LOCAL enable_hashjoin = on; SET LOCAL enable_mergejoin = on"

_FIND_SPANS = f"""
INSERT INTO spans
SELECT point_id, ts_source / {DAY}, instant(min(ts_source)), instant(max(ts_source)), min(revision)
FROM staged GROUP BY 1, 2
"""

_DROP_RETRACTED = f"""
WITH ranges AS MATERIALIZED (
    SELECT point_id, day, newer.* FROM spans, LATERAL (
        SELECT ts_source, ts_end, revision FROM retractions
        WHERE point_id = spans.point_id AND revision > spans.revision AND ts_source <= last AND ts_end >= first
        OFFSET 0
    ) AS newer
)
DELETE FROM staged USING ranges
WHERE staged.point_id = ranges.point_id AND staged.ts_source / {DAY} = day AND staged.revision < ranges.revision
    AND instant(staged.ts_source) BETWEEN ranges.ts_source AND ranges.ts_end
"""

_KEEP_CONTESTED_SPANS = """
DELETE FROM spans
WHERE (SELECT 1 FROM readings WHERE point_id = spans.point_id AND ts_source BETWEEN first AND last LIMIT 1) IS NULL
"""

_PLAIN = "revision, quality, kind, trigger_type, device_id, device_model, protocol, data_point, unit, description, "
_PLAIN += "time_quality, meta_data"
_REPLACED = f"landing, ts_connector, ts_alternative, value, {_PLAIN}"


def _insert_from(table: str) -> str:
    return f"""
    INSERT INTO readings (point_id, ts_source, seq, {_REPLACED})
    SELECT point_id, instant(ts_source), seq, %(landing)s, instant(ts_connector), instant(ts_alternative),
        nullif(value, 'null'), {_PLAIN}
    FROM (
        SELECT DISTINCT ON (point_id, ts_source, seq) * FROM {table} ORDER BY point_id, ts_source, seq, revision DESC
    ) AS highest
    """


_UPSERT_CONTESTED = f"""
WITH contested AS (
    DELETE FROM staged USING spans WHERE staged.point_id = spans.point_id AND ts_source / {DAY} = day RETURNING staged.*
), written AS (
    {_insert_from("contested")}
    ON CONFLICT (point_id, ts_source, seq) DO UPDATE
    SET ({_REPLACED}) = ({", ".join(f"excluded.{column}" for column in _REPLACED.split(", "))})
    WHERE readings.revision < excluded.revision
    RETURNING point_id, ts_source
)
INSERT INTO outdated SELECT DISTINCT point_id, five_minutes_start(ts_source) FROM written
"""

_SUMMARY = "INSERT INTO five_minutes AS held (point_id, ts_start, landing, count, quality, total, minimum, maximum)"
_FIGURES = "count(*), min(quality), sum(number), min(number), max(number)"

_INSERT_NEW = f"""
WITH written AS (
    {_insert_from("staged")}
    RETURNING point_id, ts_source, quality, CASE WHEN kind = 'timeseries' THEN number_of(value) END AS number
)
{_SUMMARY}
SELECT point_id, five_minutes_start(ts_source), %(landing)s, {_FIGURES}
FROM written WHERE number IS NOT NULL GROUP BY 1, 2
ON CONFLICT (point_id, ts_start) DO UPDATE
SET landing = excluded.landing, count = held.count + excluded.count, quality = least(held.quality, excluded.quality),
    total = coalesce(held.total, 0) + excluded.total, minimum = least(held.minimum, excluded.minimum),
    maximum = greatest(held.maximum, excluded.maximum)
"""

# An interval that has lost all its numbers stays, with a count of 0, so that a poller learns of it.
_SUM_UP_AGAIN = f"""
{_SUMMARY}
SELECT point_id, ts_start, %(landing)s, figures.*
FROM (SELECT DISTINCT * FROM outdated) AS due, LATERAL (
    SELECT {_FIGURES} FROM readings, number_of(value) AS number
    WHERE point_id = due.point_id AND ts_source >= ts_start AND ts_source < ts_start + interval '5 minutes'
        AND kind = 'timeseries' AND number IS NOT NULL
) AS figures
WHERE figures.count > 0
    OR (SELECT true FROM five_minutes WHERE point_id = due.point_id AND ts_start = due.ts_start)
ON CONFLICT (point_id, ts_start) DO UPDATE
SET (landing, count, quality, total, minimum, maximum)
    = (excluded.landing, excluded.count, excluded.quality, excluded.total, excluded.minimum, excluded.maximum)
"""


def stage(connection: Connection, load: Load, ids: Mapping[Point, int]) -> None:
    with connection.cursor().copy("COPY staged FROM STDIN") as copy:
        for point in sorted(load.rows, key=ids.__getitem__):
            start = b"%d\t" % ids[point]
            copy.write(start + (b"\n" + start).join(load.rows[point]) + b"\n")


def merge(connection: Connection, load: Load, ids: Mapping[Point, int], landing: int) -> None:
    given = {"landing": landing}
    outdated = 0
    if load.retractions:
        points, revisions, starts, ends = map(list, zip(*load.retractions, strict=True))
        ranges = {"points": [ids[point] for point in points], "revisions": revisions, "starts": starts, "ends": ends}
        connection.execute(_BY_INDEX)
        outdated += connection.execute(_RETRACT, {**given, **ranges}).rowcount
        connection.execute(_BY_ANY_MEANS)
    if load.rows:
        spans = connection.execute(_FIND_SPANS).rowcount
        connection.execute(_DROP_RETRACTED)
        # Most values fall where nothing is stored yet. Those need no upsert, and simply add to their 5 minutes.
        if connection.execute(_KEEP_CONTESTED_SPANS).rowcount < spans:
            outdated += connection.execute(_UPSERT_CONTESTED, given).rowcount
        connection.execute(_INSERT_NEW, given)
    if outdated:
        connection.execute(_SUM_UP_AGAIN, given)


_WATERMARK_LOCK = 2
_MAX_REMEMBERED_POINTS = 500_000
_NAMED = "unnest(%s::text[], %s::text[]) AS named (site_name, path)"
_ADD_POINTS = f"""
INSERT INTO points (site_name, path)
SELECT * FROM {_NAMED} WHERE NOT EXISTS (SELECT FROM points WHERE (site_name, path) = (named.site_name, named.path))
ORDER BY 1, 2 ON CONFLICT DO NOTHING
"""
_MOVE_OFFSET = "UPDATE offsets SET next_offset = %s WHERE (topic, topic_id, partition, next_offset) = (%s, %s, %s, %s)"
_SET_ASIDE = """
INSERT INTO set_aside (topic, topic_id, partition, record_offset, sent, cause, key, value, header_names, header_values)
VALUES (%s, %s, %s, %s, instant(%s), %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING
"""
_KEEP_HEARTBEAT = """
INSERT INTO heartbeats AS held (site_name, source, agent_id, revision, first_seen, last_seen, received, running, meta)
VALUES (%(site_name)s, %(source)s, %(agent_id)s, %(revision)s, instant(%(first_seen)s), instant(%(seen)s),
    instant(%(received)s), %(running)s, %(meta)s)
ON CONFLICT (site_name, source, agent_id) DO UPDATE
SET first_seen = least(held.first_seen, excluded.first_seen), (revision, last_seen, received, running, meta) = (
    SELECT revision, last_seen, received, running, meta FROM (SELECT held.* UNION ALL SELECT excluded.*) AS pair
    ORDER BY revision DESC, last_seen DESC, received LIMIT 1
)
"""
_TAKE_WATERMARK = """
INSERT INTO landings SELECT %s, greatest(clock_timestamp(), max(watermark) + interval '1 microsecond') FROM landings
"""


class Topic(NamedTuple):
    name: str
    id: str
    """Kafka's own, which is new when a topic is deleted and made again."""


class Overtaken(Exception):
    """The stored offsets are not those that the load began at."""


class Store:
    def __init__(self, connection: Connection) -> None:
        migrate(connection, HEARTBEATS, INGEST)
        connection.prepare_threshold = None  # a plan for a load of ten rows does not suit one of 50,000
        connection.execute(store.WORK_TABLES)
        self._connection = connection
        self._ids: dict[Point, int] = {}

    def default_group(self) -> str:
        ((installation,),) = self._connection.execute("SELECT id FROM installation")
        return f"headrace-ingest-{installation}"

    def is_successor(self, topic: Topic) -> bool:
        """Whether it is new here, and takes the name of one that was read before."""
        known = {own for (own,) in self._connection.execute("SELECT topic_id FROM offsets WHERE topic = %s", topic[:1])}
        return bool(known) and topic.id not in known

    def offsets(self, topic: Topic, partitions: Collection[int]) -> dict[int, int]:
        add = "INSERT INTO offsets SELECT %s, %s, unnest(%s::integer[]), %s ON CONFLICT DO NOTHING"
        find = "SELECT partition, next_offset FROM offsets WHERE (topic, topic_id) = (%s, %s) AND partition = ANY(%s)"
        while True:
            found: dict[int, int] = dict(self._connection.execute(find, (*topic, list(partitions))))
            if not (missing := set(partitions) - found.keys()):
                return found
            self._connection.execute(add, (*topic, sorted(missing), OFFSET_BEGINNING))

    def has_reached(self, topic: Topic, goals: Mapping[int, int]) -> bool:
        return all(offset >= goals[partition] for partition, offset in self.offsets(topic, goals).items())

    def note_gap(self, topic: Topic, cause: str) -> None:
        self._connection.execute("INSERT INTO gaps (topic, cause) VALUES (%s, %s)", (topic.name, cause))

    def jump(self, topic: Topic, partition: int, start: int, end: int, cause: str) -> None:
        with self._connection.transaction():
            self._move_offsets(topic, {partition: start}, {partition: end})
            self.note_gap(topic, cause)

    def land(self, topic: Topic, starts: Mapping[int, int], load: Load) -> None:
        """Raises Overtaken, or Unstorable if PostgreSQL refuses something in the load. Then nothing has landed."""
        try:
            ids = self._point_ids(load.rows.keys() | {retraction.point for retraction in load.retractions})
            make_partitions(self._connection, load.days)
            with self._connection.transaction():
                self._write(topic, starts, load, ids)
        except (errors.DataError, errors.ProgramLimitExceeded) as error:
            raise Unstorable(f"PostgreSQL refuses it: {error.diag.message_primary or error}") from None

    def _write(self, topic: Topic, starts: Mapping[int, int], load: Load, ids: Mapping[Point, int]) -> None:
        execute = self._connection.execute
        if load.rows:
            store.stage(self._connection, load, ids)  # before any lock, since no time-out ends a stalled COPY
        self._move_offsets(topic, starts, load.ends)
        self._set_aside(topic, load)
        if ids:
            execute("SELECT FROM points WHERE id = ANY(%s::integer[]) ORDER BY id FOR UPDATE", [list(ids.values())])
            ((landing,),) = execute("SELECT nextval('landing_ids')")
            store.merge(self._connection, load, ids, landing)
        self._keep_heartbeats(load)
        if ids:
            # The lock lasts until the commit is visible, so no later watermark can be seen before this one.
            execute("SELECT pg_advisory_xact_lock(%s, %s)", (LOCK_SPACE, _WATERMARK_LOCK))
            execute(_TAKE_WATERMARK, [landing])

    def _point_ids(self, points: set[Point]) -> dict[Point, int]:
        if len(self._ids) > _MAX_REMEMBERED_POINTS:
            self._ids.clear()
        if new := [point for point in points if point not in self._ids]:
            names = [[site for site, _ in new], [path for _, path in new]]
            self._connection.execute(_ADD_POINTS, names)
            found = self._connection.execute(f"SELECT site_name, path, id FROM {_NAMED} NATURAL JOIN points", names)
            self._ids.update(((site, path), number) for site, path, number in found)
        return {point: self._ids[point] for point in points}

    def _move_offsets(self, topic: Topic, starts: Mapping[int, int], ends: Mapping[int, int]) -> None:
        for partition, end in sorted(ends.items()):
            if not self._connection.execute(_MOVE_OFFSET, (end, *topic, partition, starts[partition])).rowcount:
                raise Overtaken

    def _set_aside(self, topic: Topic, load: Load) -> None:
        rows = []
        for record, cause in load.set_aside:
            headers = list(record.headers() or ())
            names, values = [header[0] for header in headers], [header[1] for header in headers]
            place = *topic, record.partition(), record.offset(), sent_at(record)
            rows.append((*place, cause, record.key(), record.value(), names, values))
        if rows:
            self._connection.cursor().executemany(_SET_ASIDE, rows)

    def _keep_heartbeats(self, load: Load) -> None:
        latest: dict[tuple[str, ...], dict[str, object]] = {}
        first_seen: dict[tuple[str, ...], int] = {}
        for beat in sorted(load.heartbeats):
            agent = beat[:3]
            first_seen[agent] = min(beat.seen, first_seen.get(agent, beat.seen))
            latest[agent] = {**beat._asdict(), "first_seen": first_seen[agent]}
        if latest:
            self._connection.cursor().executemany(_KEEP_HEARTBEAT, latest.values())
