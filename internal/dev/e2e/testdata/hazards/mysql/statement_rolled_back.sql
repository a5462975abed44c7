-- only: mixed-engines
CREATE TABLE t (id int PRIMARY KEY) ENGINE=MyISAM;
CREATE TABLE checksums (id int PRIMARY KEY);
SET binlog_format = STATEMENT;
-- lost: .t was changed by a session that logs statements
BEGIN;
INSERT INTO checksums VALUES (1);
INSERT INTO t VALUES (1);
ROLLBACK;
