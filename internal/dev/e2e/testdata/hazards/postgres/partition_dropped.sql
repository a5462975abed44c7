-- The log still has rows of the partition when capture finds it gone.
CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE t_a PARTITION OF t FOR VALUES FROM (0) TO (10);
CREATE TABLE t_b PARTITION OF t DEFAULT;
-- stopped
INSERT INTO t VALUES (1);
INSERT INTO t VALUES (10);
INSERT INTO t VALUES (11);
DROP TABLE t_b;
-- > c {"id":1}
-- > c {"id":10}
-- > c {"id":11}
-- > t t
