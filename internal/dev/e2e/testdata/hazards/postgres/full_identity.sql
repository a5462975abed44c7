-- The log then marks every column as part of the key.
CREATE TABLE t (v int, id int PRIMARY KEY);
ALTER TABLE t REPLICA IDENTITY FULL;
INSERT INTO t VALUES (1, 1), (NULL, 2);
-- running
UPDATE t SET v = 2 WHERE id = 1;
-- > u {"v":2,"id":1}
-- stopped
DELETE FROM t WHERE id = 2;
-- > d {"id":2}
ALTER TABLE t RENAME id TO renamed;
ALTER TABLE t RENAME renamed TO id;
