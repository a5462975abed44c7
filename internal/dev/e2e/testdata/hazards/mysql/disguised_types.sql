-- The log calls these text and binary, and the catalog no longer has them.
-- only: mariadb
CREATE TABLE t (id int PRIMARY KEY, j json, u uuid, a inet6);
-- stopped
INSERT INTO t VALUES (1, '[1]', '123e4567-e89b-12d3-a456-426614174000', '::1');
-- > c {"id":1,"j":[1],"u":"123e4567-e89b-12d3-a456-426614174000","a":"::1"}
ALTER TABLE t DROP j, DROP u, RENAME COLUMN a TO b;
