-- The catalog shows nothing of the time in between, of which the stream has a row.
-- tables: [t, readded, replaced]
CREATE TABLE t (id int PRIMARY KEY, a int);
CREATE TABLE readded (id int PRIMARY KEY);
CREATE TABLE replaced (id int PRIMARY KEY, a int);
INSERT INTO t VALUES (1, 1);
INSERT INTO replaced VALUES (1, 1);
INSERT INTO readded VALUES (1);
-- stopped
ALTER TABLE t RENAME a TO b;
UPDATE t SET b = 2;
ALTER TABLE t RENAME b TO a;
ALTER TABLE readded ADD a int;
UPDATE readded SET a = 1;
ALTER TABLE readded DROP a;
ALTER TABLE readded ADD a int;
ALTER TABLE replaced RENAME a TO b;
UPDATE replaced SET b = 2;
ALTER TABLE replaced DROP b, ADD b int;
