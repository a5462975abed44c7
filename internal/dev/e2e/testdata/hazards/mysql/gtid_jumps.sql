-- Transactions of several origins, out of order, on both sides of a restart.
-- only: gtid
CREATE TABLE t (id int PRIMARY KEY);
-- running
SET gtid_next = 'aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:1';
INSERT INTO t VALUES (1);
SET gtid_next = 'aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:3';
INSERT INTO t VALUES (3);
-- stopped
SET gtid_next = 'aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:2';
INSERT INTO t VALUES (2);
SET gtid_next = 'AUTOMATIC';
-- > c {"id":1}
-- > c {"id":3}
-- > c {"id":2}
