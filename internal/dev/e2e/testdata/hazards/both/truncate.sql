-- tables: [t, kept]
CREATE TABLE t (id int PRIMARY KEY);
CREATE TABLE kept (id int PRIMARY KEY);
CREATE TABLE other (id int PRIMARY KEY);
INSERT INTO t VALUES (1);
INSERT INTO kept VALUES (1);
-- running
TRUNCATE TABLE other;
/* kept */ truncate t;
-- > t t
INSERT INTO t VALUES (2);
-- > c {"id":2}
-- stopped
TRUNCATE TABLE t;
-- > t t
