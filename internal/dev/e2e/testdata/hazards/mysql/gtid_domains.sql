-- only: mariadb
CREATE TABLE t (id int PRIMARY KEY);
-- running
SET gtid_domain_id = 7;
INSERT INTO t VALUES (1);
SET gtid_seq_no = 100, server_id = 9;
INSERT INTO t VALUES (2);
-- stopped
SET gtid_domain_id = 8;
INSERT INTO t VALUES (3);
SET gtid_domain_id = 7;
INSERT INTO t VALUES (4);
-- > c {"id":1}
-- > c {"id":2}
-- > c {"id":3}
-- > c {"id":4}
