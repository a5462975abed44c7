-- The log has every row of a restored dump.
-- reads: 1
CREATE TABLE t (id int PRIMARY KEY);
INSERT INTO t VALUES (1);
-- stopped
DROP TABLE IF EXISTS t;
-- > t t
CREATE TABLE t (id int PRIMARY KEY);
LOCK TABLES t WRITE;
/*!40000 ALTER TABLE t DISABLE KEYS */;
INSERT INTO t VALUES (2);
-- > c {"id":2}
/*!40000 ALTER TABLE t ENABLE KEYS */;
UNLOCK TABLES;
