-- tables: [t, shifted]
CREATE TABLE t (id int PRIMARY KEY, v int);
CREATE TABLE shifted (id int PRIMARY KEY);
INSERT INTO t VALUES (1, 2);
INSERT INTO shifted VALUES (1);
-- running
ALTER TABLE t DROP CONSTRAINT t_pkey;
ALTER TABLE t ADD PRIMARY KEY (v);
-- > t t
-- stopped
INSERT INTO shifted VALUES (2);
-- > c {"id":2}
ALTER TABLE shifted ALTER id TYPE int USING id + 100;
-- > t shifted
