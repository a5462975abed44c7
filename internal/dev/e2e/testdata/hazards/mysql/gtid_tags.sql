-- only: gtid-tags
CREATE TABLE t (id int PRIMARY KEY);
SET gtid_next = 'AUTOMATIC:batch';
-- running
INSERT INTO t VALUES (1);
-- > c {"id":1}
-- stopped
INSERT INTO t VALUES (2);
-- > c {"id":2}
