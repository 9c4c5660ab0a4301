SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA headrace;
CREATE FUNCTION headrace.double_of(number numeric) RETURNS double precision
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN (abs(number) < 0.000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000005) THEN (0)::double precision WHEN (abs(number) <= '179769313486231570000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000'::numeric) THEN (number)::double precision ELSE NULL::double precision END;
CREATE FUNCTION headrace.five_minutes_start(moment timestamp with time zone) RETURNS timestamp with time zone
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN date_bin('00:05:00'::interval, moment, '1999-12-31 17:00:00-07'::timestamp with time zone);
CREATE FUNCTION headrace.fleet_time_arrival() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'headrace'
    AS $$
DECLARE
    moment float8 := extract(epoch FROM clock_timestamp());
BEGIN
    INSERT INTO fleet_arrivals AS known
    VALUES (NEW.site_name, NEW.source, NEW.agent_id, moment, moment - extract(epoch FROM NEW.last_seen))
    ON CONFLICT (site_name, source, agent_id) DO UPDATE SET
        landed = excluded.landed,
        lateness = excluded.lateness,
        clock_error = CASE WHEN excluded.landed - known.landed > 6 AND abs(excluded.lateness - known.lateness) < 3
            THEN excluded.lateness ELSE known.clock_error END;
    RETURN NULL;
END $$;
CREATE FUNCTION headrace.instant(microseconds bigint) RETURNS timestamp with time zone
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN (to_timestamp(((microseconds / 1000000))::double precision) + (((microseconds % (1000000)::bigint))::double precision * '00:00:00.000001'::interval));
CREATE FUNCTION headrace.number_of(value jsonb) RETURNS numeric
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN CASE jsonb_typeof(value) WHEN 'number'::text THEN (value)::numeric WHEN 'boolean'::text THEN (((value)::boolean)::integer)::numeric ELSE NULL::numeric END;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE headrace.landings (
    id bigint NOT NULL,
    watermark timestamp with time zone NOT NULL
);
CREATE TABLE headrace.points (
    id integer NOT NULL,
    site_name text NOT NULL,
    path text NOT NULL
);
CREATE TABLE headrace.retractions (
    point_id integer NOT NULL,
    revision bigint NOT NULL,
    ts_source timestamp with time zone NOT NULL,
    ts_end timestamp with time zone NOT NULL,
    landing bigint NOT NULL
);
CREATE VIEW headrace.all_retractions AS
 SELECT points.site_name,
    points.path,
    retractions.ts_source,
    retractions.ts_end,
    retractions.revision,
    landings.watermark
   FROM ((headrace.retractions
     JOIN headrace.points ON ((points.id = retractions.point_id)))
     JOIN headrace.landings ON ((landings.id = retractions.landing)));
CREATE TABLE headrace.readings (
    ts_source timestamp with time zone NOT NULL,
    seq bigint NOT NULL,
    revision bigint NOT NULL,
    landing bigint NOT NULL,
    ts_connector timestamp with time zone,
    quality bigint NOT NULL,
    point_id integer NOT NULL,
    value jsonb,
    kind text NOT NULL,
    trigger_type text,
    device_id text,
    device_model text,
    protocol text,
    data_point text,
    unit text,
    description text,
    time_quality text,
    ts_alternative timestamp with time zone,
    meta_data jsonb
)
PARTITION BY RANGE (ts_source);
CREATE VIEW headrace.all_values AS
 SELECT points.site_name,
    points.path,
    readings.ts_source,
    readings.seq,
    readings.value,
    headrace.number_of(readings.value) AS number,
    (readings.value #>> '{}'::text[]) AS text,
    readings.quality,
    readings.kind,
    readings.unit,
    readings.description,
    readings.meta_data,
    readings.time_quality,
    readings.ts_alternative,
    readings.data_point,
    readings.device_id,
    readings.device_model,
    readings.protocol,
    readings.trigger_type,
    readings.ts_connector,
    readings.revision,
    landings.watermark
   FROM ((headrace.readings
     JOIN headrace.points ON ((points.id = readings.point_id)))
     JOIN headrace.landings ON ((landings.id = readings.landing)));
CREATE TABLE headrace.five_minutes (
    ts_start timestamp with time zone NOT NULL,
    landing bigint NOT NULL,
    count bigint NOT NULL,
    quality bigint,
    point_id integer NOT NULL,
    total numeric,
    minimum numeric,
    maximum numeric
);
CREATE VIEW headrace.atlas_five_minutes AS
 SELECT five_minutes.ts_start AS "Timestamp",
    headrace.double_of((five_minutes.total / (NULLIF(five_minutes.count, 0))::numeric)) AS "Value",
    COALESCE(five_minutes.quality, (0)::bigint) AS "Quality",
    landings.watermark AS "Watermark",
    points.site_name AS "Site",
    points.path AS "Path",
    headrace.double_of(five_minutes.minimum) AS "Minimum",
    headrace.double_of(five_minutes.maximum) AS "Maximum",
    five_minutes.count AS "Count"
   FROM ((headrace.five_minutes
     JOIN headrace.points ON ((points.id = five_minutes.point_id)))
     JOIN headrace.landings ON ((landings.id = five_minutes.landing)));
CREATE VIEW headrace.atlas_texts AS
 SELECT all_values.ts_source AS "Timestamp",
    all_values.text AS "Value",
    all_values.quality AS "Quality",
    all_values.watermark AS "Watermark",
    all_values.site_name AS "Site",
    all_values.path AS "Path",
    all_values.unit AS "Unit",
    all_values.description AS "Description"
   FROM headrace.all_values;
CREATE VIEW headrace.atlas_values AS
 SELECT all_values.ts_source AS "Timestamp",
    headrace.double_of(all_values.number) AS "Value",
    all_values.quality AS "Quality",
    all_values.watermark AS "Watermark",
    all_values.site_name AS "Site",
    all_values.path AS "Path",
    all_values.unit AS "Unit",
    all_values.description AS "Description"
   FROM headrace.all_values;
CREATE TABLE headrace.fleet (
    only_row boolean DEFAULT true NOT NULL,
    url text,
    certificate text,
    silent_after double precision DEFAULT 60 NOT NULL,
    caught_up timestamp with time zone,
    marked timestamp with time zone,
    marks jsonb,
    CONSTRAINT fleet_only_row_check CHECK (only_row)
);
CREATE TABLE headrace.fleet_announced (
    site_name text NOT NULL,
    state text NOT NULL,
    faults text[] NOT NULL
);
CREATE TABLE headrace.fleet_arrivals (
    site_name text NOT NULL,
    source text NOT NULL,
    agent_id text NOT NULL,
    landed double precision NOT NULL,
    lateness double precision NOT NULL,
    clock_error double precision DEFAULT 0 NOT NULL
);
CREATE TABLE headrace.fleet_events (
    id bigint NOT NULL,
    body jsonb NOT NULL,
    made timestamp with time zone DEFAULT now() NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    due timestamp with time zone DEFAULT now() NOT NULL
);
ALTER TABLE headrace.fleet_events ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME headrace.fleet_events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE headrace.fleet_packages (
    token_hash text NOT NULL,
    site_name text NOT NULL,
    status text DEFAULT 'open'::text NOT NULL,
    made timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    expires timestamp with time zone NOT NULL,
    used timestamp with time zone,
    proof_hash text,
    login text,
    broker_user text,
    mechanism text,
    CONSTRAINT fleet_packages_login_check CHECK ((login = ANY (ARRAY['own'::text, 'shared'::text, 'none'::text]))),
    CONSTRAINT fleet_packages_status_check CHECK ((status = ANY (ARRAY['open'::text, 'used'::text, 'voided'::text, 'replaced'::text, 'revoked'::text])))
);
CREATE TABLE headrace.fleet_sites (
    site_name text NOT NULL,
    admitted timestamp with time zone DEFAULT now() NOT NULL,
    revoked timestamp with time zone
);
CREATE TABLE headrace.gaps (
    noticed timestamp with time zone DEFAULT now() NOT NULL,
    topic text NOT NULL,
    cause text NOT NULL
);
CREATE TABLE headrace.heartbeats (
    site_name text NOT NULL,
    source text NOT NULL,
    agent_id text NOT NULL,
    first_seen timestamp with time zone NOT NULL,
    last_seen timestamp with time zone NOT NULL,
    received timestamp with time zone NOT NULL,
    running boolean NOT NULL,
    meta jsonb NOT NULL,
    revision bigint DEFAULT 0 NOT NULL
);
CREATE TABLE headrace.installation (
    id text
);
CREATE SEQUENCE headrace.landing_ids
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE headrace.offsets (
    topic text NOT NULL,
    topic_id text NOT NULL,
    partition integer NOT NULL,
    next_offset bigint NOT NULL
);
ALTER TABLE headrace.points ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME headrace.points_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE headrace.readings_2024 (
    ts_source timestamp with time zone NOT NULL,
    seq bigint NOT NULL,
    revision bigint NOT NULL,
    landing bigint NOT NULL,
    ts_connector timestamp with time zone,
    quality bigint NOT NULL,
    point_id integer NOT NULL,
    value jsonb,
    kind text NOT NULL,
    trigger_type text,
    device_id text,
    device_model text,
    protocol text,
    data_point text,
    unit text,
    description text,
    time_quality text,
    ts_alternative timestamp with time zone,
    meta_data jsonb
);
CREATE TABLE headrace.readings_2025_03 (
    ts_source timestamp with time zone NOT NULL,
    seq bigint NOT NULL,
    revision bigint NOT NULL,
    landing bigint NOT NULL,
    ts_connector timestamp with time zone,
    quality bigint NOT NULL,
    point_id integer NOT NULL,
    value jsonb,
    kind text NOT NULL,
    trigger_type text,
    device_id text,
    device_model text,
    protocol text,
    data_point text,
    unit text,
    description text,
    time_quality text,
    ts_alternative timestamp with time zone,
    meta_data jsonb
);
CREATE TABLE headrace.readings_2025_10 (
    ts_source timestamp with time zone NOT NULL,
    seq bigint NOT NULL,
    revision bigint NOT NULL,
    landing bigint NOT NULL,
    ts_connector timestamp with time zone,
    quality bigint NOT NULL,
    point_id integer NOT NULL,
    value jsonb,
    kind text NOT NULL,
    trigger_type text,
    device_id text,
    device_model text,
    protocol text,
    data_point text,
    unit text,
    description text,
    time_quality text,
    ts_alternative timestamp with time zone,
    meta_data jsonb
);
CREATE TABLE headrace.schema_versions (
    component text NOT NULL,
    version integer NOT NULL,
    applied timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE headrace.set_aside (
    topic text NOT NULL,
    topic_id text NOT NULL,
    partition integer NOT NULL,
    record_offset bigint NOT NULL,
    sent timestamp with time zone NOT NULL,
    kept timestamp with time zone DEFAULT now() NOT NULL,
    cause text NOT NULL,
    key bytea,
    value bytea,
    header_names text[] NOT NULL,
    header_values bytea[] NOT NULL
);
ALTER TABLE ONLY headrace.readings ATTACH PARTITION headrace.readings_2024 FOR VALUES FROM ('2023-12-31 17:00:00-07') TO ('2024-12-31 17:00:00-07');
ALTER TABLE ONLY headrace.readings ATTACH PARTITION headrace.readings_2025_03 FOR VALUES FROM ('2025-02-28 17:00:00-07') TO ('2025-03-31 18:00:00-06');
ALTER TABLE ONLY headrace.readings ATTACH PARTITION headrace.readings_2025_10 FOR VALUES FROM ('2025-09-30 18:00:00-06') TO ('2025-10-31 18:00:00-06');
COPY headrace.five_minutes (ts_start, landing, count, quality, point_id, total, minimum, maximum) FROM stdin;
2025-03-29 19:30:00-06	1	1	192	3	-1000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000	-1000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000	-1000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000
2024-10-26 18:30:00-06	1	1	192	3	0.1	0.1	0.1
2025-03-29 19:30:00-06	1	1	192	5	-1	-1	-1
2025-10-01 04:00:00-06	1	1	192	2	4.5	4.5	4.5
2024-10-26 18:30:00-06	1	1	192	5	9007199254740993	9007199254740993	9007199254740993
2025-10-01 04:00:00-06	1	1	192	5	5	5	5
\.
COPY headrace.fleet (only_row, url, certificate, silent_after, caught_up, marked, marks) FROM stdin;
t	https://127.0.0.1:18582	36:21:47:40:47:9F:74:EC:6E:51:07:1F:5C:3C:89:07:92:C2:96:26:71:07:D5:CD:24:C2:ED:BA:36:17:2A:16	60	2026-12-31 05:42:26.326837-07	2026-12-31 05:42:28.349642-07	{"ends": {"0": 12}, "topic_id": "KbV+RvgFTNW1e2fjsD6+IA"}
\.
COPY headrace.fleet_announced (site_name, state, faults) FROM stdin;
north-ridge	online	{}
south-ridge	pending	{}
old-mill	revoked	{}
\.
COPY headrace.fleet_arrivals (site_name, source, agent_id, landed, lateness, clock_error) FROM stdin;
north-ridge	plant	f99064144913-251b4b6a	1798720913.830207	0	0
\.
COPY headrace.fleet_events (id, body, made, attempts, due) FROM stdin;
2	{"at": "2026-12-31T12:42:16Z", "id": "e50a0bb0-dfd5-4688-8d38-329b5d0877ee", "event": "site", "notes": ["Its package is not yet used"], "state": "pending", "agents": [], "faults": [], "enrolled": false, "siteName": "south-ridge", "duplicate": false, "previousState": null}	2026-12-31 05:42:16.156734-07	0	2026-12-31 05:42:16.156734-07
3	{"at": "2026-12-31T12:42:20Z", "id": "1f8957bb-12b4-4f27-977a-67d23c6891ca", "event": "site", "notes": ["Its package is not yet used"], "state": "pending", "agents": [], "faults": [], "enrolled": false, "siteName": "old-mill", "duplicate": false, "previousState": null}	2026-12-31 05:42:20.274386-07	0	2026-12-31 05:42:20.274386-07
1	{"at": "2026-12-31T12:42:03Z", "id": "ec28db6c-3d53-4519-b06b-4f1d08304403", "event": "site", "notes": ["It was never enrolled"], "state": "online", "agents": [{"notes": ["It was stopped"], "faults": [], "agentID": "f99064144913-251b4b6a", "sources": {"plant": "Stopped"}, "version": "0.1.0", "lastHeard": "2026-12-31T12:41:53Z"}], "faults": [], "enrolled": false, "siteName": "north-ridge", "duplicate": false, "previousState": null}	2026-12-31 05:42:03.447105-07	5	2026-12-31 05:42:37.761718-07
4	{"at": "2026-12-31T12:42:22Z", "id": "49f7f3a3-022e-4839-9cf1-a86a850e1bbd", "event": "site", "notes": [], "state": "revoked", "agents": [], "faults": [], "enrolled": false, "siteName": "old-mill", "duplicate": false, "previousState": "pending"}	2026-12-31 05:42:22.30787-07	0	2026-12-31 05:42:22.30787-07
\.
COPY headrace.fleet_packages (token_hash, site_name, status, made, expires, used, proof_hash, login, broker_user, mechanism) FROM stdin;
d1cf328565038a1963582e6853a100e58298fde24d85a3cef9bd142071749e59	south-ridge	open	2026-12-31 05:42:15.370146-07	2027-01-01 05:42:15.359016-07	\N	\N	\N	\N	\N
dc858f8f285a0eed8d7766c0a2dd19b3b8e70b9b79a55b20f76ee90697653126	old-mill	revoked	2026-12-31 05:42:19.555961-07	2027-01-01 05:42:19.554322-07	\N	\N	\N	\N	\N
1e2da297b9ff7d1c45de17ec07deacb647f1e365e14961ad6276d2723b5dacfe	north-ridge	used	2026-12-31 05:42:08.113627-07	2027-01-01 05:42:08.079226-07	2026-12-31 05:42:23.996355-07	026c5bda3baff85eaa188816656e50d7ec7b839099bb05de5e80364ea665e4f2	none	\N	\N
\.
COPY headrace.fleet_sites (site_name, admitted, revoked) FROM stdin;
north-ridge	2026-12-31 05:42:08.079226-07	\N
south-ridge	2026-12-31 05:42:15.359016-07	\N
old-mill	2026-12-31 05:42:19.554322-07	2026-12-31 05:42:21.29447-07
\.
COPY headrace.gaps (noticed, topic, cause) FROM stdin;
\.
COPY headrace.heartbeats (site_name, source, agent_id, first_seen, last_seen, received, running, meta, revision) FROM stdin;
north-ridge	plant	f99064144913-251b4b6a	2026-12-31 05:41:53.267631-07	2026-12-31 05:41:53.830207-07	2026-12-31 05:41:53.839-07	f	{"state": "Stopped", "uptime": 0, "agentID": "f99064144913-251b4b6a", "version": "0.1.0"}	1798720913830255
\.
COPY headrace.installation (id) FROM stdin;
63941658
\.
COPY headrace.landings (id, watermark) FROM stdin;
1	2026-12-31 05:41:57.892142-07
\.
COPY headrace.offsets (topic, topic_id, partition, next_offset) FROM stdin;
test-77a1b6d2	KbV+RvgFTNW1e2fjsD6+IA	0	10
\.
COPY headrace.points (id, site_name, path) FROM stdin;
1	north-ridge	plant/alarms/T1.alarm
2	north-ridge	plant/boiler/bar
3	north-ridge	plant/turbine/kw
4	north-ridge	plant/turbine/mode
5	north-ridge	plant/turbine/wh
\.
COPY headrace.readings_2024 (ts_source, seq, revision, landing, ts_connector, quality, point_id, value, kind, trigger_type, device_id, device_model, protocol, data_point, unit, description, time_quality, ts_alternative, meta_data) FROM stdin;
2024-10-26 18:30:00-06	0	1798720895949002	1	2026-12-31 05:41:35.948877-07	192	3	0.1	timeseries	backfill	scada-1	SCADA	sql	kw	kW	Active power	ambiguous	2024-10-26 19:30:00-06	{"max": 0.2}
2024-10-26 18:30:00-06	0	1798720895949002	1	2026-12-31 05:41:35.948877-07	192	4	"Süd \\"1\\" 風"	timeseries	backfill	scada-1	SCADA	sql	mode	\N	\N	ambiguous	2024-10-26 19:30:00-06	\N
2024-10-26 18:30:00-06	0	1798720895949002	1	2026-12-31 05:41:35.948877-07	192	5	9007199254740993	timeseries	backfill	scada-1	SCADA	sql	wh	\N	\N	ambiguous	2024-10-26 19:30:00-06	\N
\.
COPY headrace.readings_2025_03 (ts_source, seq, revision, landing, ts_connector, quality, point_id, value, kind, trigger_type, device_id, device_model, protocol, data_point, unit, description, time_quality, ts_alternative, meta_data) FROM stdin;
2025-03-29 19:30:00-06	0	1798720895937459	1	2026-12-31 05:41:35.937325-07	192	3	-1000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000	timeseries	backfill	scada-1	SCADA	sql	kw	kW	Active power	nonexistent	\N	{"max": null}
2025-03-29 19:30:00-06	0	1798720895937459	1	2026-12-31 05:41:35.937325-07	192	4	""	timeseries	backfill	scada-1	SCADA	sql	mode	\N	\N	nonexistent	\N	\N
2025-03-29 19:30:00-06	0	1798720895937459	1	2026-12-31 05:41:35.937325-07	192	5	-1	timeseries	backfill	scada-1	SCADA	sql	wh	\N	\N	nonexistent	\N	\N
\.
COPY headrace.readings_2025_10 (ts_source, seq, revision, landing, ts_connector, quality, point_id, value, kind, trigger_type, device_id, device_model, protocol, data_point, unit, description, time_quality, ts_alternative, meta_data) FROM stdin;
2025-10-01 04:00:00-06	0	1798720895987936	1	2026-12-31 05:41:35.987765-07	192	1	{"code": 7, "level": "high"}	event	backfill	scada-1	SCADA	sql	T1.alarm	\N	Overspeed	\N	\N	\N
2025-10-01 04:00:00-06	1	1798720895987936	1	2026-12-31 05:41:35.987765-07	192	1	{"code": 8, "level": null}	event	backfill	scada-1	SCADA	sql	T1.alarm	\N	Brake	\N	\N	\N
2025-10-01 04:00:00-06	0	1798720902972744	1	2026-12-31 05:41:42.97265-07	192	2	4.5	timeseries	backfill	scada-1	SCADA	sql	bar	\N	\N	\N	\N	\N
2025-10-01 04:00:00.123456-06	0	1798720902805341	1	2026-12-31 05:41:42.805192-07	0	3	\N	timeseries	correction	scada-1	SCADA	sql	kw	kW	Active power	\N	\N	{"max": 7.5}
2025-10-01 04:00:00.123456-06	0	1798720902805341	1	2026-12-31 05:41:42.805192-07	0	4	\N	timeseries	correction	scada-1	SCADA	sql	mode	\N	\N	\N	\N	\N
2025-10-01 04:00:00.123456-06	0	1798720902805341	1	2026-12-31 05:41:42.805192-07	192	5	5	timeseries	correction	scada-1	SCADA	sql	wh	\N	\N	\N	\N	\N
\.
COPY headrace.retractions (point_id, revision, ts_source, ts_end, landing) FROM stdin;
2	1798720902914378	2025-10-01 06:00:00-06	2025-10-01 06:00:00-06	1
\.
COPY headrace.schema_versions (component, version, applied) FROM stdin;
heartbeats	1	2026-12-31 05:41:57.262828-07
ingest	1	2026-12-31 05:41:57.262828-07
fleet	1	2026-12-31 05:42:03.275276-07
\.
COPY headrace.set_aside (topic, topic_id, partition, record_offset, sent, kept, cause, key, value, header_names, header_values) FROM stdin;
test-77a1b6d2	KbV+RvgFTNW1e2fjsD6+IA	0	9	2026-12-31 05:41:55.158-07	2026-12-31 05:41:57.86521-07	It is not a Headrace batch	\N	\\x6e6f742061206261746368	{}	{}
\.
SELECT pg_catalog.setval('headrace.fleet_events_id_seq', 4, true);
SELECT pg_catalog.setval('headrace.landing_ids', 1, true);
SELECT pg_catalog.setval('headrace.points_id_seq', 5, true);
ALTER TABLE ONLY headrace.five_minutes
    ADD CONSTRAINT five_minutes_pkey PRIMARY KEY (point_id, ts_start);
ALTER TABLE ONLY headrace.fleet_announced
    ADD CONSTRAINT fleet_announced_pkey PRIMARY KEY (site_name);
ALTER TABLE ONLY headrace.fleet_arrivals
    ADD CONSTRAINT fleet_arrivals_pkey PRIMARY KEY (site_name, source, agent_id);
ALTER TABLE ONLY headrace.fleet_events
    ADD CONSTRAINT fleet_events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY headrace.fleet_packages
    ADD CONSTRAINT fleet_packages_pkey PRIMARY KEY (token_hash);
ALTER TABLE ONLY headrace.fleet
    ADD CONSTRAINT fleet_pkey PRIMARY KEY (only_row);
ALTER TABLE ONLY headrace.fleet_sites
    ADD CONSTRAINT fleet_sites_pkey PRIMARY KEY (site_name);
ALTER TABLE ONLY headrace.heartbeats
    ADD CONSTRAINT heartbeats_pkey PRIMARY KEY (site_name, source, agent_id);
ALTER TABLE ONLY headrace.landings
    ADD CONSTRAINT landings_pkey PRIMARY KEY (id);
ALTER TABLE ONLY headrace.landings
    ADD CONSTRAINT landings_watermark_key UNIQUE (watermark);
ALTER TABLE ONLY headrace.offsets
    ADD CONSTRAINT offsets_pkey PRIMARY KEY (topic, topic_id, partition);
ALTER TABLE ONLY headrace.points
    ADD CONSTRAINT points_pkey PRIMARY KEY (id);
ALTER TABLE ONLY headrace.points
    ADD CONSTRAINT points_site_name_path_key UNIQUE (site_name, path);
ALTER TABLE ONLY headrace.readings
    ADD CONSTRAINT readings_pkey PRIMARY KEY (point_id, ts_source, seq);
ALTER TABLE ONLY headrace.readings_2024
    ADD CONSTRAINT readings_2024_pkey PRIMARY KEY (point_id, ts_source, seq);
ALTER TABLE ONLY headrace.readings_2025_03
    ADD CONSTRAINT readings_2025_03_pkey PRIMARY KEY (point_id, ts_source, seq);
ALTER TABLE ONLY headrace.readings_2025_10
    ADD CONSTRAINT readings_2025_10_pkey PRIMARY KEY (point_id, ts_source, seq);
ALTER TABLE ONLY headrace.retractions
    ADD CONSTRAINT retractions_pkey PRIMARY KEY (point_id, revision, ts_source, ts_end);
ALTER TABLE ONLY headrace.schema_versions
    ADD CONSTRAINT schema_versions_pkey PRIMARY KEY (component, version);
ALTER TABLE ONLY headrace.set_aside
    ADD CONSTRAINT set_aside_pkey PRIMARY KEY (topic, topic_id, partition, record_offset, sent);
CREATE INDEX five_minutes_landing_point_id_idx ON headrace.five_minutes USING btree (landing, point_id);
CREATE INDEX fleet_packages_site_name_idx ON headrace.fleet_packages USING btree (site_name);
CREATE INDEX readings_landing_point_id_idx ON ONLY headrace.readings USING btree (landing, point_id);
CREATE INDEX readings_2024_landing_point_id_idx ON headrace.readings_2024 USING btree (landing, point_id);
CREATE INDEX readings_2025_03_landing_point_id_idx ON headrace.readings_2025_03 USING btree (landing, point_id);
CREATE INDEX readings_2025_10_landing_point_id_idx ON headrace.readings_2025_10 USING btree (landing, point_id);
CREATE INDEX retractions_landing_idx ON headrace.retractions USING btree (landing);
ALTER INDEX headrace.readings_landing_point_id_idx ATTACH PARTITION headrace.readings_2024_landing_point_id_idx;
ALTER INDEX headrace.readings_pkey ATTACH PARTITION headrace.readings_2024_pkey;
ALTER INDEX headrace.readings_landing_point_id_idx ATTACH PARTITION headrace.readings_2025_03_landing_point_id_idx;
ALTER INDEX headrace.readings_pkey ATTACH PARTITION headrace.readings_2025_03_pkey;
ALTER INDEX headrace.readings_landing_point_id_idx ATTACH PARTITION headrace.readings_2025_10_landing_point_id_idx;
ALTER INDEX headrace.readings_pkey ATTACH PARTITION headrace.readings_2025_10_pkey;
CREATE TRIGGER fleet_first_arrival AFTER INSERT ON headrace.heartbeats FOR EACH ROW EXECUTE FUNCTION headrace.fleet_time_arrival();
CREATE TRIGGER fleet_next_arrival AFTER UPDATE ON headrace.heartbeats FOR EACH ROW WHEN ((new.last_seen <> old.last_seen)) EXECUTE FUNCTION headrace.fleet_time_arrival();
ALTER TABLE ONLY headrace.fleet_arrivals
    ADD CONSTRAINT fleet_arrivals_site_name_source_agent_id_fkey FOREIGN KEY (site_name, source, agent_id) REFERENCES headrace.heartbeats(site_name, source, agent_id) ON DELETE CASCADE;
ALTER TABLE ONLY headrace.fleet_packages
    ADD CONSTRAINT fleet_packages_site_name_fkey FOREIGN KEY (site_name) REFERENCES headrace.fleet_sites(site_name) ON DELETE CASCADE;
