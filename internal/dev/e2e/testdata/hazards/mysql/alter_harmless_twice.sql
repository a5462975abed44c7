-- In strict mode the server refuses NOT NULL rather than change a value.
-- reads: 1
CREATE TABLE t (id int PRIMARY KEY, a int, b int);
INSERT INTO t VALUES (1, 1, 1);
-- stopped
ALTER TABLE t ALTER a SET DEFAULT 1;
ALTER TABLE t ALTER a DROP DEFAULT;
ALTER TABLE t MODIFY b int NOT NULL;
