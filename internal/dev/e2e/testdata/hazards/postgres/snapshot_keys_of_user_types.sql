-- Every table takes several chunks. The role may not use the schema that the types are in.
-- tables: [domains, composites, wrapped, aliases, arrays, ranges]
CREATE SCHEMA hidden;
CREATE TYPE hidden.size AS ENUM ('small', 'large');
CREATE DOMAIN hidden.checked_size AS hidden.size;
CREATE DOMAIN hidden.counter AS int;
CREATE TYPE hidden.pair AS (n int, s text);
CREATE DOMAIN hidden.checked_pair AS hidden.pair;
CREATE TABLE domains (a hidden.checked_size, b hidden.counter, PRIMARY KEY (a, b));
INSERT INTO domains SELECT (enum_range(NULL::hidden.size))[n % 2 + 1], n FROM generate_series(1, 350) n;
ALTER DOMAIN hidden.counter ADD CHECK (VALUE < 0) NOT VALID;
CREATE TABLE composites (a hidden.pair PRIMARY KEY);
INSERT INTO composites SELECT (n / 4, (ARRAY['', NULL, '"', 'a b'])[n % 4 + 1])::hidden.pair FROM generate_series(1, 350) n;
CREATE TABLE wrapped (a hidden.checked_pair, b hidden.pair, PRIMARY KEY (b, a));
INSERT INTO wrapped SELECT (n, 'a')::hidden.pair, (n % 3, 'b')::hidden.pair FROM generate_series(1, 350) n;
CREATE TABLE aliases (a regclass, b regprocedure, PRIMARY KEY (a, b));
INSERT INTO aliases SELECT (ARRAY['hidden.pair', 'aliases'])[oid::int % 2 + 1]::regclass, oid FROM pg_proc ORDER BY oid LIMIT 350;
CREATE TABLE arrays (a hidden.checked_size[], b text[], PRIMARY KEY (a, b));
INSERT INTO arrays SELECT ARRAY['small']::hidden.checked_size[], ARRAY[NULL, 'NULL', n::text] FROM generate_series(1, 350) n;
CREATE TABLE ranges (a int4range, b jsonb, c interval, PRIMARY KEY (a, b, c));
INSERT INTO ranges SELECT int4range(n % 3, 2), to_jsonb(n % 5), make_interval(days => -n, secs => 0.5) FROM generate_series(1, 350) n;
