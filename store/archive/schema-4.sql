-- From version 3 to 4: `version` holds the schema's number, so a client that is too old for it stops.

INSERT INTO sayso.version VALUES (4);
DROP TABLE sayso.revision;
