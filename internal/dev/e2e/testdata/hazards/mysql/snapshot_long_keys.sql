-- The keys differ only far beyond the server's max_sort_length, or are dates that no calendar has.
-- tables: [paths, blobs, nested, dates]
CREATE TABLE n (n int) WITH RECURSIVE s (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n < 199) SELECT n FROM s;
CREATE TABLE paths (path text COLLATE utf8mb4_unicode_ci, PRIMARY KEY (path(700)));
INSERT INTO paths SELECT CONCAT(REPEAT('ﬃ', 600), LEFT(SHA2(n, 256), 32), REPEAT('z', n * 20)) FROM n;
CREATE TABLE blobs (a mediumblob, PRIMARY KEY (a(3000)));
INSERT INTO blobs SELECT CONCAT(REPEAT('a', 2900), LEFT(SHA2(n, 256), 32)) FROM n;
CREATE TABLE nested (a int, path varchar(2000), b int, PRIMARY KEY (a, path(700), b));
INSERT INTO nested SELECT n % 2, CONCAT(REPEAT('a', 699), n % 3, LEFT(SHA2(n, 256), 32)), n FROM n;
SET sql_mode = 'ALLOW_INVALID_DATES';
CREATE TABLE dates (a date, b int, PRIMARY KEY (a, b));
INSERT INTO dates SELECT ELT(n % 3 + 1, '2024-02-30', '2024-00-00', '2024-04-31'), n FROM n;
