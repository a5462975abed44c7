-- Every table takes several chunks.
-- tables: [texts, legacy, bytes, enums, times, numbers, floats, prefixed]
SET sql_mode = '';
CREATE TABLE n (n int) WITH RECURSIVE s (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n < 349) SELECT n FROM s;
CREATE TABLE texts (a varchar(20) COLLATE utf8mb4_polish_ci PRIMARY KEY);
INSERT INTO texts SELECT CONCAT(ELT(n % 7 + 1, 'a', 'Ą', 'B', 'ł', '''', '\\', '?'), n) FROM n;
CREATE TABLE legacy (a varchar(20) CHARACTER SET cp932, b char(3) CHARACTER SET utf16, PRIMARY KEY (a, b));
INSERT INTO legacy SELECT CONVERT(UNHEX(ELT(n % 4 + 1, '81e0', '8790', '955c', 'ed40')) USING cp932), n + 100 FROM n;
CREATE TABLE bytes (a binary(16) PRIMARY KEY);
INSERT INTO bytes SELECT UNHEX(LEFT(SHA2(n, 256), 32)) FROM n;
CREATE TABLE enums (a enum('z', '1', 'a,b'), b set('y', 'x'), c bit(9), PRIMARY KEY (a, b, c));
INSERT INTO enums SELECT n % 4, n DIV 4 % 4, n FROM n;
CREATE TABLE times (a year, b date, c time(1), d timestamp(6), PRIMARY KEY (a, b, c, d));
INSERT INTO times SELECT IF(n % 2, 2024, 0), IF(n % 3, '2024-02-29', '0000-00-00'), SEC_TO_TIME(n % 5 - 2.5), FROM_UNIXTIME(1 + n / 1000) FROM n;
CREATE TABLE numbers (a decimal(40, 20), b bigint unsigned, PRIMARY KEY (a DESC, b));
INSERT INTO numbers SELECT 10000000000000000000 + n % 3 * 0.00000000000000000001, 18446744073709551615 - n FROM n;
CREATE TABLE floats (a float, b double, PRIMARY KEY (a, b));
INSERT INTO floats SELECT n % 3 / 10 + 0.1, n / 7e30 FROM n;
CREATE TABLE prefixed (a text, PRIMARY KEY (a(5)));
INSERT INTO prefixed SELECT CONCAT(n, REPEAT('.', 2000)) FROM n;
