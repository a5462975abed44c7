-- The server is not in UTC, so the day of some of these times depends on the zone.
CREATE TABLE t (at timestamp(3), id int, seen timestamp NULL, day date AS (DATE(at)) VIRTUAL, PRIMARY KEY (at, id));
CREATE TABLE n (n int) WITH RECURSIVE s (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n < 199) SELECT n FROM s;
SET sql_mode = '';
INSERT INTO t (at, id, seen) SELECT FROM_UNIXTIME(1700000000.5 + n DIV 2 * 3600), n, IF(n % 2, 0, NULL) FROM n;
-- running
INSERT INTO t (at, id, seen) SELECT FROM_UNIXTIME(1800000000 + n * 3600), n, FROM_UNIXTIME(1 + n) FROM n;
UPDATE t SET seen = 0 WHERE id = 4;
