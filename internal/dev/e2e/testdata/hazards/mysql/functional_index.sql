-- only: mysql
CREATE TABLE t (id int PRIMARY KEY, v varchar(9), j json, KEY ((UPPER(v))), KEY ((CAST(j AS UNSIGNED ARRAY))));
ALTER TABLE t ADD later varchar(9) CHARACTER SET latin1;
INSERT INTO t VALUES (1, 'a', '[1]', 'é');
-- running
UPDATE t SET v = 'b', j = '[1, 2]';
-- > u {"id":1,"v":"b","j":[1,2],"later":"é"}
