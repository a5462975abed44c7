-- Each table ends with the partitions that it began with.
-- tables: [reattached, emptied, passing]
CREATE TABLE reattached (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE reattached_a PARTITION OF reattached DEFAULT;
CREATE TABLE emptied (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE emptied_a PARTITION OF emptied DEFAULT;
CREATE TABLE passing (id int PRIMARY KEY) PARTITION BY RANGE (id);
INSERT INTO reattached VALUES (1), (2);
-- stopped
ALTER TABLE reattached DETACH PARTITION reattached_a;
DELETE FROM reattached_a WHERE id = 1;
ALTER TABLE reattached ATTACH PARTITION reattached_a DEFAULT;
TRUNCATE emptied;
INSERT INTO emptied VALUES (1);
TRUNCATE emptied_a;
CREATE TABLE passing_a PARTITION OF passing DEFAULT;
INSERT INTO passing VALUES (1);
DROP TABLE passing_a;
