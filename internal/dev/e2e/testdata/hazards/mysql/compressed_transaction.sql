-- only: mysql
CREATE TABLE t (id int PRIMARY KEY, v text);
SET binlog_transaction_compression = ON;
-- running
INSERT INTO t VALUES (1, REPEAT('a', 1000)), (2, REPEAT('b', 1000));
UPDATE t SET v = REPEAT('c', 1000) WHERE id = 1;
DELETE FROM t WHERE id = 2;
