-- From version 1 to 2: rows whose traffic was measured. No stored event is touched.

INSERT INTO sayso.version VALUES (2);

-- `measured` is null until `measure` has seen the row.
ALTER TABLE sayso.attempts
    ADD COLUMN measured boolean, ADD COLUMN requests integer, ADD COLUMN file_count bigint;

CREATE OR REPLACE VIEW sayso.ledger AS
SELECT s.session, a.egress_seqs[1] AS seq, a.sent_at AS at, a.turn, s.machine, s."user", s.login,
       a.agent, a.destination, coalesce(a.via, 'call') AS via, a.authority, y.surface, y.client,
       y.waited_ms, a.bytes, a.input_tokens, a.output_tokens, a.cost_usd, s.id, a.egress_seqs,
       a.measured, a.requests, a.file_count
FROM sayso.attempts a
JOIN sayso.sessions s ON s.id = a.session
LEFT JOIN sayso.approvals y ON (y.session, y.request) = (a.session, a.request)
WHERE a.sent_at IS NOT NULL;

-- Null for what is no count, so that no stored event can stand in the way of an upgrade.
CREATE FUNCTION sayso.count_of(value text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$ SELECT CASE WHEN value ~ '^\d{1,12}$' THEN value::bigint END $$;

CREATE FUNCTION sayso.measure(ids integer[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET work_mem = '64MB' SET jit = off
SET enable_seqscan = off AS $$
    WITH new AS MATERIALIZED (
        SELECT a.session, a.seq, a.egress_seqs[1] AS egress, e.*
        FROM sayso.attempts a, LATERAL (
            SELECT coalesce(bool_or(sayso.fields(body) ->> 'measured' = 'true'), false) AS measured,
                   CASE WHEN every(sayso.fields(body) ->> 'file_count' IS NOT NULL)
                        THEN sum(sayso.count_of(sayso.fields(body) ->> 'file_count')) END AS files
            FROM sayso.events WHERE session = a.session AND seq = ANY (a.egress_seqs)
        ) e
        WHERE a.session = ANY (ids) AND a.sent_at IS NOT NULL AND a.measured IS NULL
    ), traffic AS MATERIALIZED (
        SELECT e.session, e.seq, e.type, sayso.count_of(e.body ->> 'egress') AS egress,
               sayso.count_of(e.body ->> 'tunnel') AS tunnel,
               sayso.count_of(e.body ->> 'bytes') AS bytes
        FROM (SELECT session, min(egress) FROM new WHERE measured GROUP BY 1) n (id, start), LATERAL (
            SELECT session, seq, type, sayso.fields(body) AS body FROM sayso.events
            WHERE session = n.id AND seq > n.start
              AND type IN ('request_sent', 'tunnel_opened', 'tunnel_sent')
        ) e
    ), sums AS (
        SELECT t.session, coalesce(t.egress, opened.egress) AS egress, sum(t.bytes) AS bytes,
               count(*) FILTER (WHERE t.type <> 'tunnel_sent') AS requests
        FROM traffic t LEFT JOIN traffic opened ON (opened.session, opened.seq) = (t.session, t.tunnel)
        GROUP BY 1, 2
    )
    UPDATE sayso.attempts a
    SET measured = n.measured, file_count = n.files,
        requests = CASE WHEN n.measured THEN coalesce(s.requests, 0) END,
        bytes = CASE WHEN n.measured THEN least(coalesce(s.bytes, 0), 1e12) ELSE a.bytes END
    FROM new n LEFT JOIN sums s USING (session, egress)
    WHERE (a.session, a.seq) = (n.session, n.seq);
$$;

ALTER FUNCTION sayso.derive RENAME TO derive_turns;
CREATE FUNCTION sayso.derive(ids integer[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT sayso.derive_turns(ids);
    SELECT sayso.measure(ids);
$$;

REVOKE ALL ON FUNCTION sayso.count_of, sayso.measure, sayso.derive FROM PUBLIC;
SELECT sayso.measure(ARRAY(SELECT id FROM sayso.sessions));
