-- Rows whose value is no longer listed are dropped without an error.
CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id) (PARTITION a VALUES IN (1, 2));
INSERT INTO t VALUES (1), (2);
-- running
ALTER TABLE t REORGANIZE PARTITION a INTO (PARTITION a VALUES IN (1));
