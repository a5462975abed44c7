-- None of this is a reason to read a table again.
-- tables: [{name: t, exclude: [secret, later]}]
-- reads: 1
CREATE TYPE mood AS ENUM ('sad');
CREATE TABLE t (id int PRIMARY KEY, a varchar(9), b int, m mood, secret int, later int);
INSERT INTO t VALUES (1, 'a', 1, 'sad', 1);
-- running
CREATE INDEX ON t (a);
COMMENT ON COLUMN t.a IS 'a';
ALTER TABLE t ADD CHECK (id > 0), ALTER a SET NOT NULL, ALTER a TYPE text, DROP b, ADD c int;
ALTER TABLE t ALTER c SET DEFAULT 7;
ALTER TYPE mood ADD VALUE 'glad' BEFORE 'sad';
UPDATE t SET c = 1;
-- stopped
ALTER TABLE t ALTER secret TYPE text, DROP later, ADD later int DEFAULT 7;
VACUUM FULL t;
