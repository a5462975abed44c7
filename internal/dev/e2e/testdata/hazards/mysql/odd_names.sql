-- tables: [{schema: $DB, name: "a.b *>"}, "żó`łć"]
CREATE TABLE `a.b *>` (`the "id"` int PRIMARY KEY, `select?` int);
CREATE TABLE `żó``łć` (`ż` int PRIMARY KEY);
INSERT INTO `a.b *>` VALUES (1, 1);
INSERT INTO `żó``łć` VALUES (1);
-- running
INSERT INTO `a.b *>` VALUES (2, 2);
-- > c {"the \"id\"":2,"select?":2}
SET sql_mode = 'ANSI_QUOTES';
TRUNCATE "żó`łć";
-- > t żó`łć
