CREATE TABLE t (id bigint, part varchar(9), v int, PRIMARY KEY (part, id));
INSERT INTO t VALUES (9007199254740993, 'a', 1);
-- running
UPDATE t SET id = 2;
-- > d {"id":9007199254740993,"part":"a"}
-- > c {"id":2,"part":"a","v":1} old_key={"id":9007199254740993,"part":"a"}
-- stopped
UPDATE t SET part = 'A';
-- > d {"id":2,"part":"a"}
-- > c {"id":2,"part":"A","v":1} old_key={"id":2,"part":"a"}
