-- Accounts and empty databases. `tailrace demo seed` creates Rainbow's tables, as app.
CREATE ROLE app LOGIN PASSWORD 'app-demo';
CREATE DATABASE rainbow OWNER app;

-- Only a table's owner may publish it, hence the membership of app.
CREATE ROLE tailrace LOGIN REPLICATION PASSWORD 'tailrace-demo' IN ROLE app;
CREATE DATABASE identity OWNER tailrace;
CREATE DATABASE analytics OWNER tailrace;
