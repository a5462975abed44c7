-- only: mariadb
CREATE TABLE t (id int PRIMARY KEY);
INSERT INTO t VALUES (1);
-- running
CREATE OR REPLACE TABLE t (id int PRIMARY KEY) SELECT 2 AS id;
-- > t t
-- > c {"id":2}
SET STATEMENT lock_wait_timeout = 50 FOR TRUNCATE t;
-- > t t
