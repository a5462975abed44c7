CREATE TABLE t (id int PRIMARY KEY, a int, b int);
INSERT INTO t VALUES (1, 1, 1);
-- lost: binlog_row_image must be FULL
SET binlog_row_image = MINIMAL;
UPDATE t SET a = 2;
