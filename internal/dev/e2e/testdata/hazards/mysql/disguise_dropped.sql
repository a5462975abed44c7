-- The log describes the column in the same way before and after.
-- only: mariadb
CREATE TABLE t (id int PRIMARY KEY, j json);
-- stopped
CREATE TABLE _t_gho (id int PRIMARY KEY, j longtext COLLATE utf8mb4_bin);
RENAME TABLE t TO _t_del, _t_gho TO t;
INSERT INTO t VALUES (1, '[1]');
-- > c {"id":1,"j":"[1]"}
