-- only: mariadb
CREATE TABLE t (id int PRIMARY KEY, v text UNIQUE);
INSERT INTO t VALUES (1, 'a');
-- running
UPDATE t SET v = 'b';
-- > u {"id":1,"v":"b"}
