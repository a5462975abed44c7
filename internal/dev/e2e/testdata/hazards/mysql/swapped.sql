CREATE TABLE t (id int PRIMARY KEY);
CREATE TABLE rebuilt (id int PRIMARY KEY);
INSERT INTO t VALUES (1);
INSERT INTO rebuilt VALUES (2);
-- lost: replaced by renaming
RENAME TABLE t TO old, rebuilt TO t;
