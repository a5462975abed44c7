-- None of this is a reason to read a table again.
-- tables: [{name: t, exclude: [secret]}]
-- reads: 1
CREATE TABLE t (id int PRIMARY KEY, a varchar(9) NOT NULL, b int, e enum('x'), d decimal(5, 2), secret int);
INSERT INTO t VALUES (1, 'a', 1, 'x', 1, 1);
-- running
ALTER TABLE t ADD KEY (id, e), ADD CHECK (id > 0), COMMENT 't', DROP b, ADD c int FIRST;
ALTER TABLE t MODIFY id bigint COMMENT 'id', MODIFY a text, MODIFY e enum('x', 'y'), MODIFY d decimal(9, 2);
-- stopped
ALTER TABLE t MODIFY secret varchar(9) NOT NULL, ALTER c SET DEFAULT 7;
OPTIMIZE TABLE t;
CREATE TABLE _t_gho LIKE t;
ALTER TABLE _t_gho ADD f int;
INSERT INTO _t_gho SELECT *, NULL FROM t;
RENAME TABLE t TO _t_del, _t_gho TO t;
UPDATE t SET c = 1;
