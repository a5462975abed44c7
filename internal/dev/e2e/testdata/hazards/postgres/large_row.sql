-- Larger than a NATS message.
CREATE TABLE t (id int PRIMARY KEY, body text, v int);
ALTER TABLE t REPLICA IDENTITY FULL;
INSERT INTO t VALUES (1, repeat('ż', 1000000));
-- running
INSERT INTO t VALUES (2, repeat('x', 600000)), (3, 'small');
UPDATE t SET v = 1;
