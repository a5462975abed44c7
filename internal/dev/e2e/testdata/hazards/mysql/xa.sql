CREATE TABLE t (id int PRIMARY KEY);
-- session: early
XA START 'early';
INSERT INTO t VALUES (1);
XA END 'early';
XA PREPARE 'early';
-- session: b
FLUSH BINARY LOGS;
-- running
-- session: early
XA COMMIT 'early';
-- > c {"id":1}
-- session: a
XA START 'x';
INSERT INTO t VALUES (2);
XA END 'x';
XA PREPARE 'x';
XA ROLLBACK 'x';
XA START 'x';
INSERT INTO t VALUES (3);
XA END 'x';
XA COMMIT 'x' ONE PHASE;
-- > c {"id":3}
XA START 'x';
INSERT INTO t VALUES (4);
XA END 'x';
XA PREPARE 'x';
-- session: b
INSERT INTO t VALUES (5);
-- > c {"id":5}
-- session: a
XA COMMIT 'x';
-- > c {"id":4}
XA START 'x';
INSERT INTO t VALUES (6);
XA END 'x';
XA PREPARE 'x';
-- session: b
INSERT INTO t VALUES (7);
-- > c {"id":7}
-- stopped
-- session: a
XA COMMIT 'x';
-- > c {"id":6}
