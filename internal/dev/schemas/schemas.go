// Package schemas holds the reference tables of the three source databases. The default
// configuration maps onto them, and the demo and the tests create them.
package schemas

import _ "embed" // for go:embed

// Rainbow creates the orders and their persons, in PostgreSQL.
//
//go:embed rainbow.sql
var Rainbow string

// Analyzer creates the tables that receive what was crawled, in MySQL.
//
//go:embed gb_analyzer.sql
var Analyzer string

// Console creates the tables that list what was sent to a crawler, in MySQL.
//
//go:embed gb_console.sql
var Console string
