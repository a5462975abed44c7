-- only: mysql
CREATE TABLE t (id int PRIMARY KEY, doc json);
INSERT INTO t VALUES (1, JSON_OBJECT('a', 1, 'b', REPEAT('x', 1000))), (2, '{}');
SET binlog_row_value_options = PARTIAL_JSON;
-- running
UPDATE t SET doc = '[1]' WHERE id = 2;
-- lost: binlog_row_value_options must be empty
UPDATE t SET doc = JSON_SET(doc, '$.a', 2) WHERE id = 1;
