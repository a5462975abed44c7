CREATE TABLE t (id int PRIMARY KEY);
CREATE TABLE copy (id int PRIMARY KEY AUTO_INCREMENT, v double);
INSERT INTO t VALUES (1);
SET binlog_format = STATEMENT;
-- running
-- Statements that only read a captured table do no harm.
SET @v = 2;
INSERT INTO copy (v) SELECT id * RAND() * @v FROM t;
UPDATE copy SET v = (SELECT MAX(id) FROM t);
-- lost: binlog_format must be ROW
INSERT INTO t VALUES (2);
