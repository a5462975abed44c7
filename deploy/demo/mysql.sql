-- Accounts and empty databases. `tailrace demo seed` creates the tables, as app.
CREATE DATABASE gb_analyzer;
CREATE DATABASE gb_console;

CREATE USER app IDENTIFIED BY 'app-demo';
GRANT ALL ON gb_analyzer.* TO app;
GRANT ALL ON gb_console.* TO app;

CREATE USER tailrace IDENTIFIED BY 'tailrace-demo';
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO tailrace;
GRANT SELECT ON gb_analyzer.* TO tailrace;
GRANT SELECT, UPDATE ON gb_console.* TO tailrace;
