-- The copies differ from their tables in ways that the log does not show.
-- tables: [t, reborn, renamed]
CREATE TABLE t (id int PRIMARY KEY, v int);
CREATE TABLE reborn (id int PRIMARY KEY, a int);
CREATE TABLE renamed (id int PRIMARY KEY, a int);
INSERT INTO renamed VALUES (1, 1);
INSERT INTO t VALUES (1, 1), (2, 1);
INSERT INTO reborn VALUES (1, 1);
-- running
CREATE TABLE _t_gho LIKE t;
ALTER TABLE _t_gho ADD UNIQUE (v);
INSERT IGNORE INTO _t_gho SELECT * FROM t ORDER BY id;
RENAME TABLE t TO _t_del, _t_gho TO t;
-- stopped
CREATE TABLE _reborn_gho (id int PRIMARY KEY);
INSERT INTO _reborn_gho VALUES (1);
RENAME TABLE reborn TO _reborn_1_del, _reborn_gho TO reborn;
CREATE TABLE _reborn_gho (id int PRIMARY KEY, a int);
INSERT INTO _reborn_gho VALUES (1, NULL);
RENAME TABLE reborn TO _reborn_2_del, _reborn_gho TO reborn;
CREATE TABLE _renamed_gho (id int PRIMARY KEY, b int);
INSERT INTO _renamed_gho VALUES (1, 1);
RENAME TABLE renamed TO _renamed_del, _renamed_gho TO renamed;
ALTER TABLE renamed ADD a int;
ALTER TABLE renamed DROP a;
