-- The log has none of these rows' new values. Their keys stay, so nothing is cleared.
-- tables: [filled, once_filled, renamed, exchanged, reborn, backfilled]
CREATE TABLE filled (id int PRIMARY KEY);
CREATE TABLE once_filled (id int PRIMARY KEY);
CREATE TABLE renamed (id int PRIMARY KEY, a int);
CREATE TABLE exchanged (id int PRIMARY KEY, a int, b int);
CREATE TABLE reborn (id int PRIMARY KEY, a int);
CREATE TABLE backfilled (id int PRIMARY KEY);
INSERT INTO filled VALUES (1);
INSERT INTO once_filled VALUES (1);
INSERT INTO renamed VALUES (1, 1);
INSERT INTO exchanged VALUES (1, 1, 2);
INSERT INTO reborn VALUES (1, 1);
INSERT INTO backfilled VALUES (1);
-- running
ALTER TABLE filled ADD a int DEFAULT 7;
ALTER TABLE renamed RENAME COLUMN a TO b;
ALTER TABLE reborn DROP a;
-- stopped
INSERT INTO once_filled VALUES (2);
-- > c {"id":2}
ALTER TABLE once_filled ADD a int DEFAULT 7;
ALTER TABLE once_filled ALTER a DROP DEFAULT;
ALTER TABLE exchanged RENAME COLUMN a TO c;
ALTER TABLE exchanged RENAME COLUMN b TO a;
ALTER TABLE exchanged RENAME COLUMN c TO b;
ALTER TABLE reborn ADD a int;
ALTER TABLE backfilled ADD a int;
UPDATE backfilled SET a = 1;
-- > u {"id":1,"a":1}
ALTER TABLE backfilled RENAME COLUMN a TO b;
