-- only: postgres-before-18
CREATE TABLE t (id int PRIMARY KEY, a int GENERATED ALWAYS AS (id + 1) STORED, v int);
INSERT INTO t (id, v) VALUES (1, 1);
-- running
INSERT INTO t (id, v) VALUES (2, 2);
-- > c {"id":2,"v":2}
