-- Larger than a NATS message, and than a packet of the MySQL protocol.
CREATE TABLE t (id int PRIMARY KEY, body longtext);
INSERT INTO t VALUES (1, REPEAT('ż', 1000000));
-- running
INSERT INTO t VALUES (2, REPEAT('x', 17000000)), (3, 'small');
DELETE FROM t WHERE id = 3;
