-- The server runs none of these comments.
-- only: mysql
CREATE TABLE t (id int PRIMARY KEY);
CREATE TABLE other (id int PRIMARY KEY);
-- running
INSERT INTO t VALUES (1);
-- > c {"id":1}
TRUNCATE /*M! t */ other;
TRUNCATE /*M!100000 t */ /*!99999 t */ other;
