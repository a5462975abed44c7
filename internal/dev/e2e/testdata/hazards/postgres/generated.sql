-- only: postgres-18
CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, a int GENERATED ALWAYS AS (id + 1) STORED,
  b int GENERATED ALWAYS AS (id + 2) VIRTUAL, v int);
INSERT INTO t (v) VALUES (1);
-- running
INSERT INTO t (v) VALUES (2);
-- > c {"id":2,"a":3,"v":2}
