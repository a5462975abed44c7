-- tables: [{name: t, exclude: [secret]}, {name: u, include: [id, v]}]
CREATE TABLE t (secret text, id int PRIMARY KEY, v int);
CREATE TABLE u (id int PRIMARY KEY, secret text, v int);
INSERT INTO t VALUES ('s', 1, 1);
INSERT INTO u VALUES (1, 's', 1);
-- running
UPDATE t SET v = 2;
-- > u {"id":1,"v":2}
INSERT INTO t VALUES ('s', 2, 2);
-- > c {"id":2,"v":2}
ALTER TABLE u ADD later int;
INSERT INTO u VALUES (2, 's', 2, 2);
-- > c {"id":2,"v":2}
