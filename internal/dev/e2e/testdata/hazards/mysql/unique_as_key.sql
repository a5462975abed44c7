-- Without a primary key, the server treats the first unique index of NOT NULL columns as one.
CREATE TABLE t (a int UNIQUE, id int NOT NULL UNIQUE);
INSERT INTO t VALUES (NULL, 1);
-- running
DELETE FROM t;
-- > d {"id":1}
