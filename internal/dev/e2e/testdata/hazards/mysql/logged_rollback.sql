-- Once a transaction has done what cannot be undone, MariaDB logs rows that it then rolls back.
-- only: mixed-engines
-- tables: [t, plain]
CREATE TABLE t (id int PRIMARY KEY);
CREATE TABLE plain (id int PRIMARY KEY) ENGINE=MyISAM;
-- running
BEGIN;
INSERT INTO t VALUES (1);
SAVEPOINT `Outer`;
INSERT INTO t VALUES (2);
SAVEPOINT b;
INSERT INTO t VALUES (3);
INSERT INTO plain VALUES (10);
ROLLBACK TO b;
INSERT INTO t VALUES (4);
ROLLBACK TO `outer`;
INSERT INTO t VALUES (5);
COMMIT;
-- > c {"id":10}
-- > c {"id":1}
-- > c {"id":5}
BEGIN;
SAVEPOINT a;
INSERT INTO t VALUES (6);
INSERT INTO plain VALUES (11);
ROLLBACK TO a;
INSERT INTO t VALUES (7);
COMMIT;
-- > c {"id":11}
-- > c {"id":7}
BEGIN;
INSERT INTO t VALUES (8);
CREATE TEMPORARY TABLE scratch (id int);
INSERT INTO plain VALUES (12);
ROLLBACK;
-- > c {"id":12}
