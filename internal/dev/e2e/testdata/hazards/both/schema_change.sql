-- Each row has the columns of its own time.
CREATE TABLE t (id int PRIMARY KEY, a varchar(9));
-- running
INSERT INTO t VALUES (1, 'x');
-- > c {"id":1,"a":"x"}
ALTER TABLE t ADD b int;
UPDATE t SET b = 2;
-- > u {"id":1,"a":"x","b":2}
-- stopped
UPDATE t SET a = 'y';
-- > u {"id":1,"a":"y","b":2}
ALTER TABLE t DROP a, ADD c date;
ALTER TABLE t RENAME COLUMN b TO d;
UPDATE t SET c = '2024-02-29';
-- > u {"id":1,"d":2,"c":"2024-02-29"}
