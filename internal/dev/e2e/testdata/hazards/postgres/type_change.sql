CREATE TYPE mood AS ENUM ('sad');
CREATE DOMAIN quantity AS int;
CREATE TABLE t (id int PRIMARY KEY, m mood, v int, q quantity);
-- running
ALTER TYPE mood ADD VALUE 'glad';
INSERT INTO t VALUES (1, 'glad', 1, 1);
-- > c {"id":1,"m":"glad","v":1,"q":1}
-- stopped
UPDATE t SET q = 2;
-- > u {"id":1,"m":"glad","v":1,"q":2}
ALTER TABLE t ALTER v TYPE numeric(3, 1), DROP m, DROP q;
DROP TYPE mood;
DROP DOMAIN quantity;
UPDATE t SET v = 2;
-- > u {"id":1,"v":"2.0"}
