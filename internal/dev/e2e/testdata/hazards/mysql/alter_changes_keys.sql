-- tables: [t, retyped, recreated]
CREATE TABLE t (id int PRIMARY KEY, v int);
CREATE TABLE retyped (id int PRIMARY KEY);
CREATE TABLE recreated (id int PRIMARY KEY);
INSERT INTO t VALUES (1, 2);
INSERT INTO retyped VALUES (1);
-- running
ALTER TABLE t DROP PRIMARY KEY;
ALTER TABLE t ADD PRIMARY KEY (v);
-- > t t
-- stopped
DROP TABLE recreated;
-- > t recreated
CREATE TABLE recreated (id int PRIMARY KEY);
INSERT INTO recreated VALUES (1);
-- > c {"id":1}
ALTER TABLE recreated ADD v int NOT NULL;
ALTER TABLE retyped MODIFY id varchar(9);
-- > t retyped
-- > t recreated
