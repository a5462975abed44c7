-- tables: [t, whole, long_key]
CREATE TABLE t (id int PRIMARY KEY, body text, v int);
CREATE TABLE whole (LIKE t INCLUDING ALL);
CREATE TABLE long_key (id text PRIMARY KEY, v int);
ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
ALTER TABLE whole ALTER body SET STORAGE EXTERNAL, REPLICA IDENTITY FULL;
ALTER TABLE long_key ALTER id SET STORAGE EXTERNAL;
-- running
BEGIN;
INSERT INTO t VALUES (1, repeat('x', 10000), 1);
INSERT INTO whole TABLE t;
INSERT INTO long_key VALUES (repeat('k', 2500), 1);
UPDATE t SET v = 2;
UPDATE whole SET v = 2;
UPDATE long_key SET v = 2;
COMMIT;
