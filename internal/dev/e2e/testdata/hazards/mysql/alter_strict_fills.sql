-- Even strict mode gives these a value.
-- only: mariadb
-- tables: [stamped, numbered]
CREATE TABLE stamped (id int PRIMARY KEY, v timestamp NULL);
CREATE TABLE numbered (id int PRIMARY KEY, v int, KEY (v));
INSERT INTO stamped VALUES (1, NULL);
INSERT INTO numbered VALUES (1, NULL);
-- running
ALTER TABLE stamped MODIFY v timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP;
ALTER TABLE numbered MODIFY v int NOT NULL AUTO_INCREMENT;
