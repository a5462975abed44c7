CREATE TABLE t (id int PRIMARY KEY, a int AS (id + 1) VIRTUAL, b int AS (id + 2) STORED, c int INVISIBLE DEFAULT 7, v int);
INSERT INTO t (id) VALUES (1), (2);
-- running
INSERT INTO t (id) VALUES (3);
-- > c {"id":3,"a":4,"b":5,"c":7,"v":null}
UPDATE t SET v = 1 WHERE id = 1;
-- > u {"id":1,"a":2,"b":3,"c":7,"v":1}
DELETE FROM t WHERE id = 2;
-- > d {"id":2}
