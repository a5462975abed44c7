-- tables: [{schema: "My Schema", name: "a.b *>"}, 'żó"łć', Order]
CREATE SCHEMA "My Schema";
CREATE TABLE "My Schema"."a.b *>" ("the ""id""" int PRIMARY KEY, "select" int);
CREATE TABLE "żó""łć" ("ż" int PRIMARY KEY);
CREATE TABLE "Order" ("ID" int PRIMARY KEY, id int);
INSERT INTO "My Schema"."a.b *>" SELECT n, n FROM generate_series(1, 100) n;
INSERT INTO "żó""łć" VALUES (1);
-- running
INSERT INTO "My Schema"."a.b *>" VALUES (0, 2);
-- > c {"the \"id\"":0,"select":2}
INSERT INTO "Order" VALUES (1, 2);
-- > c {"ID":1,"id":2}
TRUNCATE "żó""łć";
-- > t żó"łć
