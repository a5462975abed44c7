CREATE TABLE t (id int PRIMARY KEY);
CREATE TABLE other (id int PRIMARY KEY);
INSERT INTO t VALUES (1);
-- running
CREATE TEMPORARY TABLE t (id int);
TRUNCATE t;
DROP TABLE t;
DROP TABLE other, t;
-- > t t
CREATE TABLE t (name varchar(9) PRIMARY KEY) SELECT 'a' AS name;
-- > c {"name":"a"}
