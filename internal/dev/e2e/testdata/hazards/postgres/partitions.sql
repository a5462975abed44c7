CREATE TABLE t (id int, v text, PRIMARY KEY (id)) PARTITION BY RANGE (id);
CREATE TABLE t_a PARTITION OF t FOR VALUES FROM (0) TO (10);
INSERT INTO t VALUES (1, 'a');
-- running
CREATE TABLE t_b (v text, id int NOT NULL);
ALTER TABLE t ATTACH PARTITION t_b FOR VALUES FROM (10) TO (20);
INSERT INTO t_b VALUES ('b', 11);
-- > c {"id":11,"v":"b"}
UPDATE t SET id = 12 WHERE id = 1;
-- > d {"id":1}
-- > c {"id":12,"v":"a"}
-- stopped
CREATE TABLE t_c PARTITION OF t DEFAULT;
TRUNCATE t;
-- > t t
INSERT INTO t VALUES (21, 'c');
-- > c {"id":21,"v":"c"}
