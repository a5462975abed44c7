-- Both partitions are logged again before capture can see that they were not.
-- tables: [t, born]
CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE t_a PARTITION OF t DEFAULT;
CREATE TABLE born (id int PRIMARY KEY) PARTITION BY RANGE (id);
-- stopped
ALTER TABLE t_a SET UNLOGGED;
INSERT INTO t VALUES (1);
ALTER TABLE t_a SET LOGGED;
CREATE UNLOGGED TABLE born_a PARTITION OF born DEFAULT;
INSERT INTO born VALUES (1);
ALTER TABLE born_a SET LOGGED;
