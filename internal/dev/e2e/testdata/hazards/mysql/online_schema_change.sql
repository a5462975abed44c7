-- As gh-ost does it.
CREATE TABLE t (id int PRIMARY KEY);
INSERT INTO t VALUES (1);
-- running
CREATE TABLE _t_gho (id int PRIMARY KEY, v int);
INSERT INTO _t_gho (id) SELECT id FROM t;
rename /* gh-ost */ table `t` to `_t_del`, `_t_gho` to `t`;
DROP TABLE _t_del;
UPDATE t SET v = 1;
-- > u {"id":1,"v":1}
