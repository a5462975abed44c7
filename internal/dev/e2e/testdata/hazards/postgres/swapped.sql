-- The first two tables swap names for good, the next two only for a while. The last one is away from its name for a while.
-- tables: [a, b, c, d, away]
CREATE TABLE a (id int PRIMARY KEY);
CREATE TABLE b (id int PRIMARY KEY);
CREATE TABLE c (id int PRIMARY KEY);
CREATE TABLE d (id int PRIMARY KEY);
CREATE TABLE away (id int PRIMARY KEY);
INSERT INTO a VALUES (1);
INSERT INTO b VALUES (2);
-- running
ALTER TABLE a RENAME TO x; ALTER TABLE b RENAME TO a; ALTER TABLE x RENAME TO b;
INSERT INTO a VALUES (3);
-- stopped
ALTER TABLE c RENAME TO x; ALTER TABLE d RENAME TO c; ALTER TABLE x RENAME TO d;
INSERT INTO c VALUES (4);
ALTER TABLE c RENAME TO x; ALTER TABLE d RENAME TO c; ALTER TABLE x RENAME TO d;
ALTER TABLE away RENAME TO x;
INSERT INTO x VALUES (5);
ALTER TABLE x RENAME TO away;
