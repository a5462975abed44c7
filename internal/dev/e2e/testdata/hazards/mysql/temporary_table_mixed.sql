-- A session that logs statements has a temporary table with the captured one's name.
-- only: mariadb
-- reads: 1
CREATE TABLE t (id int PRIMARY KEY);
INSERT INTO t VALUES (1);
SET binlog_format = MIXED;
-- running
CREATE TEMPORARY TABLE t (id int);
INSERT INTO t VALUES (7), (8);
TRUNCATE t;
-- session: other
INSERT INTO t VALUES (2);
-- > c {"id":2}
-- stopped
-- session:
TRUNCATE t;
ALTER TABLE t ADD v int NOT NULL DEFAULT 1;
RENAME TABLE t TO u;
ALTER TABLE u RENAME t;
DELETE FROM t WHERE id IN (1, 2);
DROP TABLE t;
TRUNCATE t;
-- > t t
