CREATE TABLE t (id int PRIMARY KEY, a int, e enum('x', 'y'));
-- stopped
INSERT INTO t VALUES (1, -1, 'y');
-- > c {"id":1,"a":-1,"e":"y"}
ALTER TABLE t DROP a, ADD c int unsigned FIRST, MODIFY e enum('y', 'x');
UPDATE t SET c = 4294967295;
-- > u {"c":4294967295,"id":1,"e":"y"}
