-- The way to update a table while it has no primary key. Meanwhile two rows swap their ids, which no consumer could follow by key.
-- tables: [t, later, inserted]
CREATE TABLE t (id int PRIMARY KEY, v text);
CREATE TABLE later (id int PRIMARY KEY, v text);
CREATE TABLE inserted (id int PRIMARY KEY, v text);
INSERT INTO t VALUES (1, 'a'), (2, 'b');
INSERT INTO later VALUES (1, 'a'), (2, 'b');
-- running
BEGIN;
ALTER TABLE t REPLICA IDENTITY FULL;
ALTER TABLE t DROP CONSTRAINT t_pkey;
UPDATE t SET id = 3 - id;
ALTER TABLE t ADD PRIMARY KEY (id);
ALTER TABLE t REPLICA IDENTITY DEFAULT;
COMMIT;
-- stopped
ALTER TABLE later REPLICA IDENTITY FULL;
ALTER TABLE later DROP CONSTRAINT later_pkey;
UPDATE later SET id = 3 - id;
ALTER TABLE later ADD PRIMARY KEY (id);
ALTER TABLE inserted DROP CONSTRAINT inserted_pkey;
INSERT INTO inserted VALUES (1, 'a');
ALTER TABLE inserted ADD PRIMARY KEY (id);
