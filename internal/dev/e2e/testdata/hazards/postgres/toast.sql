-- The log does not repeat a large value that stays as it was.
CREATE TABLE t (id int PRIMARY KEY, body text, v int);
ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
INSERT INTO t VALUES (1, repeat('x', 10000), 1);
-- running
UPDATE t SET v = 2;
-- > u {"id":1,"v":2} unchanged=["body"]
UPDATE t SET id = 2;
-- > d {"id":1}
-- > c {"id":2,"v":2} old_key={"id":1} unchanged=["body"]
