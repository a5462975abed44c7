-- The transaction that starts first commits last.
CREATE TABLE t (id int PRIMARY KEY);
-- running
BEGIN;
INSERT INTO t VALUES (1);
-- session: b
INSERT INTO t VALUES (2);
-- > c {"id":2}
-- stopped
-- session:
COMMIT;
-- > c {"id":1}
