-- The catalog ends as it began, but the stream has a row from in between.
-- tables: [t, readded]
CREATE TABLE t (id int PRIMARY KEY, a int);
CREATE TABLE readded (id int PRIMARY KEY);
INSERT INTO t VALUES (1, 1);
INSERT INTO readded VALUES (1);
-- stopped
ALTER TABLE t RENAME a TO b;
UPDATE t SET b = 2;
ALTER TABLE t RENAME b TO a;
ALTER TABLE readded ADD a int;
UPDATE readded SET a = 1;
ALTER TABLE readded DROP a;
ALTER TABLE readded ADD a int;
