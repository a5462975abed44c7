-- The log flags this TRUNCATE as it would one of a temporary table.
CREATE TABLE t (id int PRIMARY KEY);
INSERT INTO t VALUES (1);
CREATE PROCEDURE reload() BEGIN CREATE TEMPORARY TABLE staged SELECT 2 AS id; TRUNCATE t; INSERT INTO t SELECT id FROM staged; END;
-- running
CALL reload();
-- > t t
-- > c {"id":2}
