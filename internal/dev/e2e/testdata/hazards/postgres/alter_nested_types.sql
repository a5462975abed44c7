-- Each table holds the enum or the composite only inside another type. A new label is no reason to read a table again.
-- tables: [in_domain, in_composite, in_range, deep, composites, checked, growing]
-- reads: 13
CREATE TYPE state AS ENUM ('new', 'sold');
CREATE DOMAIN states AS state[];
CREATE TYPE step AS (n int, s state);
CREATE TYPE span AS RANGE (subtype = state);
CREATE DOMAIN steps AS step[];
CREATE TYPE point2 AS (x int, y int);
CREATE TYPE size AS (w int, h int);
CREATE DOMAIN checked_size AS size;
CREATE TYPE colour AS ENUM ('red');
CREATE TYPE paint AS (c colour, n int);
CREATE TABLE in_domain (id int PRIMARY KEY, v states);
CREATE TABLE in_composite (id int PRIMARY KEY, v step);
CREATE TABLE in_range (id int PRIMARY KEY, v span_multirange);
CREATE TABLE deep (id int PRIMARY KEY, v steps);
CREATE TABLE composites (id int PRIMARY KEY, v point2[]);
CREATE TABLE checked (id int PRIMARY KEY, v checked_size);
CREATE TABLE growing (id int PRIMARY KEY, v paint[]);
INSERT INTO in_domain VALUES (1, '{new}');
INSERT INTO in_composite VALUES (1, '(1,new)');
INSERT INTO in_range VALUES (1, '{[new,sold]}');
INSERT INTO deep VALUES (1, '{"(1,new)"}');
INSERT INTO composites VALUES (1, '{"(1,2)"}');
INSERT INTO checked VALUES (1, '(1,2)');
INSERT INTO growing VALUES (1, '{"(red,1)"}');
-- running
ALTER TYPE state RENAME VALUE 'new' TO 'open';
ALTER TYPE colour ADD VALUE 'blue' BEFORE 'red';
-- stopped
ALTER TYPE point2 ADD ATTRIBUTE z int;
ALTER TYPE size DROP ATTRIBUTE h;
