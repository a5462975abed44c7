CREATE TABLE t (id int PRIMARY KEY);
CREATE TABLE checksums (id int PRIMARY KEY AUTO_INCREMENT, v double);
INSERT INTO t VALUES (1);
SET binlog_format = STATEMENT;
-- running
-- Like pt-table-checksum's, these only read a captured table.
SET @v = 2;
INSERT INTO checksums (v) SELECT id * RAND() * @v FROM t;
UPDATE checksums SET v = (SELECT MAX(id) FROM t);
DELETE FROM checksums WHERE v > 0;
-- lost: .t was changed by a session that logs statements
INSERT INTO t VALUES (2);
