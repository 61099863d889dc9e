-- Version 1 of the team archive.
--
-- A writer can insert events, and change nothing. The tables that the ledger and the statistics
-- read are derived here, from those events, so no writer can make them disagree with its chain.

CREATE SCHEMA sayso;

CREATE TABLE sayso.version (version integer NOT NULL);
INSERT INTO sayso.version VALUES (1);

-- What one writer sends must not be able to break a query over everyone's.
CREATE DOMAIN sayso.moment AS timestamptz CHECK (VALUE BETWEEN '1970-01-01Z' AND '9999-01-01Z');

CREATE TABLE sayso.sessions (
    id           integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    session      text COLLATE "C" NOT NULL UNIQUE,
    login        name NOT NULL DEFAULT session_user,
    -- The next three are the pusher's own word.
    machine      text NOT NULL,
    "user"       text NOT NULL,
    folder       text NOT NULL,
    head_seq     integer NOT NULL DEFAULT 0,
    head_hash    text NOT NULL DEFAULT repeat('0', 64),
    content_seq  integer NOT NULL DEFAULT 0,
    started      sayso.moment,
    updated      sayso.moment
);

-- The triggers below stand in for foreign keys, which would be checked row by row.
CREATE TABLE sayso.events (
    session integer NOT NULL,
    seq     integer NOT NULL,
    at      text NOT NULL,
    turn    integer NOT NULL,
    type    text COLLATE "C" NOT NULL,
    body    text NOT NULL,
    digest  text,
    hash    text NOT NULL,
    PRIMARY KEY (session, seq)
);

CREATE TABLE sayso.content (
    session integer NOT NULL,
    seq     integer NOT NULL,
    salt    text NOT NULL,
    text    text NOT NULL,
    PRIMARY KEY (session, seq)
);

CREATE TABLE sayso.pushes (
    session   integer NOT NULL,
    at        timestamptz NOT NULL DEFAULT now(),
    what      text NOT NULL,
    first_seq integer NOT NULL,
    last_seq  integer NOT NULL
);

CREATE TABLE sayso.turns (
    session      integer NOT NULL,
    seq          integer NOT NULL,
    turn         integer NOT NULL,
    at           sayso.moment NOT NULL,
    agents       text[] NOT NULL,
    left_machine boolean NOT NULL,
    outcome      text CHECK (outcome IN ('done', 'declined', 'refused', 'error', 'cancelled')),
    verified     boolean,
    PRIMARY KEY (session, seq)
);
CREATE INDEX ON sayso.turns (at);

-- One row for each attempt, and for each tool call or check that had a network.
CREATE TABLE sayso.attempts (
    session       integer NOT NULL,
    seq           integer NOT NULL,
    turn          integer NOT NULL,
    at            sayso.moment NOT NULL,
    agent         text NOT NULL,
    is_call       boolean NOT NULL,
    outcome       text,
    cause         text,
    egress_seqs   integer[],
    sent_at       sayso.moment,
    destination   text,
    via           text,
    authority     text,
    request       text,
    bytes         bigint NOT NULL CHECK (bytes BETWEEN 0 AND 1e12),
    input_tokens  bigint,
    output_tokens bigint,
    cost_usd      double precision,
    PRIMARY KEY (session, seq),
    CONSTRAINT egress_is_whole CHECK (num_nulls(egress_seqs, sent_at, destination, authority) IN (0, 4))
);
CREATE INDEX ON sayso.attempts (at);
CREATE INDEX ON sayso.attempts (sent_at) WHERE sent_at IS NOT NULL;

CREATE TABLE sayso.approvals (
    session   integer NOT NULL,
    request   text COLLATE "C" NOT NULL,
    surface   text,
    client    text,
    waited_ms bigint,
    PRIMARY KEY (session, request)
);

CREATE VIEW sayso.ledger AS
SELECT s.session, a.egress_seqs[1] AS seq, a.sent_at AS at, a.turn, s.machine, s."user", s.login,
       a.agent, a.destination, coalesce(a.via, 'call') AS via, a.authority, y.surface, y.client,
       y.waited_ms, a.bytes, a.input_tokens, a.output_tokens, a.cost_usd, s.id, a.egress_seqs
FROM sayso.attempts a
JOIN sayso.sessions s ON s.id = a.session
LEFT JOIN sayso.approvals y ON (y.session, y.request) = (a.session, a.request)
WHERE a.sent_at IS NOT NULL;

-- Registers sessions, and locks those that are the caller's until its transaction ends.
CREATE FUNCTION sayso.claim(names text[], machine text, "user" text, folder text)
RETURNS SETOF sayso.sessions
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO sayso.sessions (session, machine, "user", folder)
    SELECT name, machine, "user", folder FROM unnest(names) name ORDER BY name
    ON CONFLICT (session) DO NOTHING;
    SELECT * FROM sayso.sessions
    WHERE session = ANY (names) AND login = session_user ORDER BY session FOR UPDATE;
$$;

-- jsonb cannot hold a NUL, which a name that an editor gave itself can.
CREATE FUNCTION sayso.fields(body text) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$ SELECT replace(body, '\u0000', '\ufffd')::jsonb $$;

-- A sum that any report lacks, or that no honest engine could reach, is unknown.
CREATE FUNCTION sayso.figure(total numeric, has bigint, reports bigint) RETURNS numeric
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN has = reports AND total BETWEEN 0 AND 1e12 THEN round(total, 10) END
$$;

-- Works out the turns and attempts of these sessions again, from the last turn that each had.
CREATE FUNCTION sayso.derive(ids integer[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET work_mem = '64MB' SET jit = off
SET enable_seqscan = off AS $$
DECLARE
    starts integer[] := ARRAY(
        SELECT (SELECT coalesce(max(seq), 0) FROM sayso.turns WHERE session = id)
        FROM unnest(ids) id
    );
BEGIN
    DELETE FROM sayso.turns t USING unnest(ids, starts) n (id, start)
    WHERE t.session = n.id AND t.seq >= n.start;
    DELETE FROM sayso.attempts a USING unnest(ids, starts) n (id, start)
    WHERE a.session = n.id AND a.seq >= n.start;

    WITH steps AS (
        SELECT e.* FROM unnest(ids, starts) n (id, start), LATERAL (
            SELECT session, seq, at, turn, type,
                   CASE WHEN type <> 'route_decided' THEN sayso.fields(body) END AS body,
                   max(seq) FILTER (WHERE type = 'route_decided') OVER so_far AS route,
                   max(seq) FILTER (WHERE type = 'attempt_started') OVER so_far AS attempt
            FROM sayso.events
            WHERE session = n.id AND seq >= n.start AND type IN (
                'route_decided', 'attempt_started', 'permission_approved', 'egress_started',
                'egress_continued', 'usage_reported', 'attempt_finished', 'turn_finished'
            )
            WINDOW so_far AS (ORDER BY seq ROWS UNBOUNDED PRECEDING)
        ) e
    ), approvals AS (
        INSERT INTO sayso.approvals
        SELECT session, body ->> 'request', body ->> 'surface', body ->> 'client',
               (body ->> 'waited_ms')::bigint
        FROM steps WHERE type = 'permission_approved'
        ON CONFLICT DO NOTHING
    ), turns AS (
        INSERT INTO sayso.turns
        SELECT session, route, min(turn) FILTER (WHERE seq = route),
               (min(at) FILTER (WHERE seq = route))::timestamptz,
               coalesce(array_agg(body #>> '{leg,agent}') FILTER (WHERE seq = attempt), '{}'),
               bool_or(type = 'egress_started'),
               min(body ->> 'outcome') FILTER (WHERE type = 'turn_finished'),
               bool_or((body ->> 'verified')::boolean) FILTER (WHERE type = 'turn_finished')
        FROM steps WHERE route IS NOT NULL GROUP BY session, route
    ), parts AS (
        SELECT *, CASE WHEN type = 'egress_started' AND body ->> 'leg' IS NULL THEN seq
                       WHEN attempt > route THEN attempt END AS start,
               CASE WHEN type LIKE 'egress%' THEN (body ->> 'bytes')::bigint ELSE 0 END AS sent,
               (body ->> 'input_tokens')::numeric AS input,
               (body ->> 'output_tokens')::numeric AS output,
               (body ->> 'cost_usd')::numeric AS cost
        FROM steps WHERE type NOT IN ('route_decided', 'permission_approved', 'turn_finished')
    )
    INSERT INTO sayso.attempts
    SELECT session, start, min(turn) FILTER (WHERE seq = start),
           (min(at) FILTER (WHERE seq = start))::timestamptz,
           min(coalesce(body #>> '{leg,agent}', body ->> 'agent')) FILTER (WHERE seq = start),
           bool_or(type = 'egress_started') FILTER (WHERE seq = start),
           min(body ->> 'outcome') FILTER (WHERE type = 'attempt_finished'),
           min(body ->> 'cause') FILTER (WHERE type = 'attempt_finished'),
           array_agg(seq ORDER BY seq) FILTER (WHERE type IN ('egress_started', 'egress_continued')),
           (min(at) FILTER (WHERE type = 'egress_started'))::timestamptz,
           CASE WHEN count(*) FILTER (WHERE type = 'egress_started') = 1
                THEN min(body ->> 'destination') FILTER (WHERE type = 'egress_started') END,
           min(body #>> '{leg,via}') FILTER (WHERE type = 'egress_started'),
           min(body ->> 'authority') FILTER (WHERE type = 'egress_started'),
           min(body ->> 'request') FILTER (WHERE type = 'egress_started'),
           CASE WHEN every(sent IS NOT NULL AND sent >= 0) THEN sum(sent) END,
           sayso.figure(sum(input), count(input), count(*) FILTER (WHERE type = 'usage_reported')),
           sayso.figure(sum(output), count(output), count(*) FILTER (WHERE type = 'usage_reported')),
           sayso.figure(sum(cost), count(cost), count(*) FILTER (WHERE type = 'usage_reported'))
    FROM parts WHERE start IS NOT NULL GROUP BY session, start;
END $$;

CREATE FUNCTION sayso.events_added() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off
SET work_mem = '64MB' AS $$
DECLARE
    ids integer[];
    wanted integer;
BEGIN
    WITH links AS (
        SELECT session, seq, hash = encode(sha256(convert_to(concat_ws(E'\n',
                   coalesce(
                       lag(hash) OVER (PARTITION BY session ORDER BY seq),
                       (SELECT head_hash FROM sayso.sessions WHERE id = added.session)
                   ), seq, at, turn, type, coalesce(digest, ''), body
               ), 'UTF8')), 'hex') AS holds
        FROM added
    ), pieces AS (
        SELECT session, min(seq) AS first, max(seq) AS last, count(*), every(holds) AS holds
        FROM links GROUP BY session
    ), moved AS (
        UPDATE sayso.sessions s
        SET (head_seq, head_hash, updated) = (
                SELECT seq, hash, at::timestamptz FROM sayso.events e
                WHERE (e.session, e.seq) = (p.session, p.last)
            ),
            started = (SELECT at::timestamptz FROM sayso.events e WHERE (e.session, e.seq) = (p.session, 1))
        FROM pieces p
        WHERE s.id = p.session AND s.login = session_user
          AND p.holds AND p.first = s.head_seq + 1 AND p.count = p.last - s.head_seq
        RETURNING s.id, p.first, p.last
    ), recorded AS (
        INSERT INTO sayso.pushes SELECT id, now(), 'events', first, last FROM moved
    )
    SELECT ARRAY(SELECT id FROM moved), (SELECT count(*) FROM pieces) INTO ids, wanted;
    IF cardinality(ids) <> wanted THEN
        RAISE insufficient_privilege USING MESSAGE = 'a writer can only continue the chains of its own sessions';
    END IF;
    PERFORM sayso.derive(ids);
    RETURN NULL;
END $$;

CREATE FUNCTION sayso.content_added() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF EXISTS (
        SELECT FROM added c WHERE (
            SELECT s.login = session_user
               AND e.digest = encode(sha256(convert_to(c.salt || c.text, 'UTF8')), 'hex')
            FROM sayso.events e JOIN sayso.sessions s ON s.id = e.session
            WHERE (e.session, e.seq) = (c.session, c.seq)
        ) IS NOT TRUE
    ) THEN
        RAISE insufficient_privilege USING MESSAGE = 'a writer can only add the content of its own events';
    END IF;
    WITH pieces AS (
        SELECT session, min(seq) AS first, max(seq) AS last FROM added GROUP BY session
    ), recorded AS (
        INSERT INTO sayso.pushes SELECT session, now(), 'content', first, last FROM pieces
    )
    UPDATE sayso.sessions s SET content_seq = greatest(content_seq, p.last)
    FROM pieces p WHERE s.id = p.session;
    RETURN NULL;
END $$;

CREATE TRIGGER added AFTER INSERT ON sayso.events REFERENCING NEW TABLE AS added
FOR EACH STATEMENT EXECUTE FUNCTION sayso.events_added();
CREATE TRIGGER added AFTER INSERT ON sayso.content REFERENCING NEW TABLE AS added
FOR EACH STATEMENT EXECUTE FUNCTION sayso.content_added();

-- Roles belong to the whole server, so another archive may have made them.
DO $$
DECLARE
    role name;
BEGIN
    FOREACH role IN ARRAY ARRAY['sayso_writer', 'sayso_auditor'] LOOP
        IF to_regrole(role) IS NULL THEN
            EXECUTE format('CREATE ROLE %I NOLOGIN', role);
        END IF;
    END LOOP;
END $$;

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA sayso FROM PUBLIC;
GRANT USAGE ON SCHEMA sayso TO sayso_writer, sayso_auditor;
GRANT SELECT ON ALL TABLES IN SCHEMA sayso TO sayso_auditor;
GRANT SELECT ON sayso.version, sayso.sessions TO sayso_writer;
GRANT INSERT ON sayso.events, sayso.content TO sayso_writer;
GRANT EXECUTE ON FUNCTION sayso.claim TO sayso_writer;

ALTER TABLE sayso.sessions ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON sayso.sessions FOR SELECT TO sayso_writer USING (login = session_user);
CREATE POLICY everyone ON sayso.sessions FOR SELECT TO sayso_auditor USING (true);
