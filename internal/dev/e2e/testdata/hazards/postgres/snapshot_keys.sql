-- Every table takes several chunks.
-- tables: [texts, bytes, enums, times, numbers]
CREATE TYPE size AS ENUM ('small', 'large');
CREATE TABLE texts (a text, b char(5), PRIMARY KEY (b, a));
INSERT INTO texts SELECT (ARRAY['a', 'Ą', '''', '\', ''])[n % 5 + 1], n / 5 FROM generate_series(1, 350) n;
CREATE TABLE bytes (a bytea, b uuid, PRIMARY KEY (a, b));
INSERT INTO bytes SELECT substr(decode(md5((n % 9)::text), 'hex'), 1, n % 3), md5(n::text)::uuid FROM generate_series(1, 350) n;
CREATE TABLE enums (a size, b boolean, c int[], PRIMARY KEY (a, b, c));
INSERT INTO enums SELECT (enum_range(NULL::size))[n % 2 + 1], n % 3 = 0, ARRAY[n] FROM generate_series(1, 350) n;
CREATE TABLE times (a date, b timestamptz, PRIMARY KEY (a, b));
INSERT INTO times SELECT date '2024-02-01' + n % 3, to_timestamp(n / 1000.0) FROM generate_series(1, 350) n;
CREATE TABLE numbers (a numeric, b real, c float8, PRIMARY KEY (a, b, c));
INSERT INTO numbers SELECT 1e19 + n % 2 * 1e-20, n % 3 / 10.0, n / 7e30 FROM generate_series(1, 350) n;
