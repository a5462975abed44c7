-- tables: [t, zoned, numbered, labelled, parted]
CREATE TYPE mood AS ENUM ('sad');
CREATE TABLE t (id int PRIMARY KEY, v int);
CREATE TABLE zoned (id int PRIMARY KEY, at timestamp);
CREATE TABLE numbered (id int PRIMARY KEY);
CREATE TABLE labelled (id int PRIMARY KEY, m mood[]);
CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE part PARTITION OF parted DEFAULT;
INSERT INTO t VALUES (1, 1), (2, 2);
INSERT INTO zoned VALUES (1, '2024-02-29 12:00');
INSERT INTO numbered VALUES (1);
INSERT INTO labelled VALUES (1, '{sad}');
INSERT INTO parted VALUES (1);
-- running
-- In UTC this rewrites nothing, and the values still print differently.
SET timezone = 'UTC';
ALTER TABLE zoned ALTER at TYPE timestamptz;
ALTER TABLE numbered ADD n serial;
ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
ALTER TABLE parted ADD v int DEFAULT 7;
-- stopped
UPDATE t SET v = 3 WHERE id = 2;
-- > u {"id":2,"v":3}
ALTER TABLE t ALTER v TYPE int USING v * 100;
