"""One worker's side of PostgreSQL: a load and its offsets land together, or not at all.

- An offset moves only from the place where the worker began to read. So whoever writes, and whether or not it still
  owns the partition, the stored offset never goes back and never passes a record that has not landed.
- Locks are taken in one order, so workers cannot deadlock: offsets, points, heartbeats, each sorted; the watermark.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING
from psycopg import errors

from headrace_cloud.database import LOCK_SPACE, Connection, migrate
from headrace_cloud.heartbeats import HEARTBEATS
from headrace_cloud.ingest.copy_rows import Point
from headrace_cloud.ingest.decode import Unstorable
from headrace_cloud.ingest.load import Load, sent_at
from headrace_cloud.ingest.merge import WORK_TABLES, merge, stage
from headrace_cloud.ingest.partitions import make_partitions
from headrace_cloud.ingest.schema import INGEST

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
        connection.execute(WORK_TABLES)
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
            stage(self._connection, load, ids)  # before any lock, since no time-out ends a stalled COPY
        self._move_offsets(topic, starts, load.ends)
        self._set_aside(topic, load)
        if ids:
            execute("SELECT FROM points WHERE id = ANY(%s::integer[]) ORDER BY id FOR UPDATE", [list(ids.values())])
            ((landing,),) = execute("SELECT nextval('landing_ids')")
            merge(self._connection, load, ids, landing)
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
