-- tables: [t, there_and_back, cut, zeroed, relabelled, computed, swapped]
CREATE TABLE t (id int PRIMARY KEY, v int);
CREATE TABLE there_and_back (id int PRIMARY KEY, v decimal(5, 2));
CREATE TABLE cut (id int PRIMARY KEY, v text);
CREATE TABLE zeroed (id int PRIMARY KEY, v int);
CREATE TABLE relabelled (id int PRIMARY KEY, v enum('a', 'b'));
CREATE TABLE computed (id int PRIMARY KEY, v int AS (id + 1));
CREATE TABLE swapped (id int PRIMARY KEY, a int);
INSERT INTO t VALUES (1, 1), (2, 2);
INSERT INTO there_and_back VALUES (1, 1.25);
INSERT INTO cut VALUES (1, 'abcdef');
INSERT INTO zeroed VALUES (1, NULL);
INSERT INTO relabelled VALUES (1, 'b');
INSERT INTO computed (id) VALUES (1);
INSERT INTO swapped VALUES (1, 1);
SET sql_mode = '';
-- running
ALTER TABLE cut MODIFY v varchar(3);
ALTER TABLE zeroed MODIFY v int NOT NULL;
ALTER TABLE relabelled MODIFY v enum('a', 'c', 'd');
ALTER TABLE computed MODIFY v int AS (id + 2);
CREATE TABLE _swapped_new (id int PRIMARY KEY, b int) SELECT id, a AS b FROM swapped;
RENAME TABLE swapped TO _swapped_old, _swapped_new TO swapped;
-- stopped
ALTER TABLE t ADD KEY (v);
UPDATE t SET v = 3 WHERE id = 2;
-- > u {"id":2,"v":3}
ALTER TABLE t MODIFY v decimal(5, 2);
ALTER TABLE there_and_back MODIFY v decimal(5, 0);
ALTER TABLE there_and_back MODIFY v decimal(5, 2);
