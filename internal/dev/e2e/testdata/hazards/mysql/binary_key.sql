CREATE TABLE t (id binary(4) PRIMARY KEY, v int);
INSERT INTO t VALUES (x'ab000000', 1);
-- running
UPDATE t SET v = 2;
-- > u {"id":"qwAAAA==","v":2}
