-- From version 2 to 3: pruning, chats, and egress with no end. No stored event is touched.

CREATE TABLE sayso.revision (revision integer NOT NULL);
INSERT INTO sayso.revision VALUES (3);
DELETE FROM sayso.version WHERE version > 1;

-- A pruned session keeps its head, by which every client knows not to send those events again.
ALTER TABLE sayso.sessions ADD COLUMN pruned_seq integer NOT NULL DEFAULT 0;

CREATE INDEX ON sayso.events (session, seq) WHERE type = 'chat_sent';

CREATE VIEW sayso.unfinished AS
SELECT l.* FROM sayso.ledger l
JOIN sayso.attempts a ON (a.session, a.egress_seqs[1]) = (l.id, l.seq)
WHERE a.outcome IS NULL AND NOT EXISTS (
    SELECT FROM sayso.turns t WHERE (t.session, t.turn) = (a.session, a.turn) AND t.outcome IS NOT NULL
);

GRANT SELECT ON sayso.revision TO sayso_writer, sayso_auditor;
GRANT SELECT ON sayso.unfinished TO sayso_auditor;
