CREATE TABLE t (id int PRIMARY KEY, v varchar(9));
CREATE TABLE other (id int PRIMARY KEY);
INSERT INTO t VALUES (1, 'a');
-- running
BEGIN;
INSERT INTO t VALUES (2, 'b');
INSERT INTO other VALUES (1);
INSERT INTO t VALUES (3, NULL);
COMMIT;
-- > c {"id":2,"v":"b"}
-- > c {"id":3,"v":null}
UPDATE t SET v = 'c' WHERE id = 1;
-- > u {"id":1,"v":"c"}
-- stopped
DELETE FROM t WHERE id = 2;
-- > d {"id":2}
