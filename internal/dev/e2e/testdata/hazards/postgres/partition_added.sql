-- A new partition is no rewrite, even beside a new column.
-- reads: 1
CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE t_a PARTITION OF t FOR VALUES FROM (0) TO (10);
INSERT INTO t VALUES (1);
-- stopped
CREATE TABLE t_b PARTITION OF t DEFAULT;
ALTER TABLE t ADD v int;
INSERT INTO t VALUES (10, 1);
UPDATE t SET v = 1;
