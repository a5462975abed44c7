-- only: mariadb
-- tables: [ids, addresses]
CREATE TABLE ids (a uuid PRIMARY KEY);
INSERT INTO ids SELECT CONCAT(LEFT(MD5(seq), 12), seq % 7 + 1, '000a', RIGHT(MD5(seq), 15)) FROM seq_1_to_350;
CREATE TABLE addresses (a inet6 PRIMARY KEY);
INSERT INTO addresses SELECT UNHEX(MD5(seq)) FROM seq_1_to_350;
-- running
-- Every pattern of zero groups.
INSERT INTO addresses SELECT UNHEX(REPLACE(REPLACE(LPAD(BIN(seq), 8, '0'), '0', '0000'), '1', 'ffff')) FROM seq_0_to_255;
INSERT INTO ids SELECT CONCAT(LEFT(MD5(seq), 12), seq % 7 + 1, '000a', RIGHT(MD5(seq), 15)) FROM seq_400_to_420;
