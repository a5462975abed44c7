-- For a while the log identifies rows by another index, and so does not show that a key has changed.
-- tables: [t, parted]
CREATE TABLE t (id int PRIMARY KEY, code int NOT NULL UNIQUE);
CREATE TABLE parted (id int PRIMARY KEY, code int NOT NULL) PARTITION BY RANGE (id);
CREATE TABLE parted_a PARTITION OF parted DEFAULT;
CREATE UNIQUE INDEX parted_a_code ON parted_a (code);
INSERT INTO t VALUES (1, 1), (2, 2);
INSERT INTO parted VALUES (1, 1), (2, 2);
-- stopped
ALTER TABLE t REPLICA IDENTITY USING INDEX t_code_key;
ALTER TABLE parted_a REPLICA IDENTITY USING INDEX parted_a_code;
UPDATE t SET id = 3 WHERE id = 1;
UPDATE parted SET id = 3 WHERE id = 1;
DELETE FROM parted WHERE id = 2;
ALTER TABLE t REPLICA IDENTITY DEFAULT;
ALTER TABLE parted_a REPLICA IDENTITY DEFAULT;
