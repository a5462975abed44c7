package main

import (
	"database/sql"

	"github.com/tailrace/tailrace/internal/dev/devdb"
)

// server starts a durable server.
func (r *environment) server(engine devdb.Engine) *devdb.Server {
	var options devdb.Options
	if engine == my { // With less, filling the tables takes longer than all that is measured.
		options.Flags = []string{"--innodb-buffer-pool-size=1G", "--loose-innodb-redo-log-capacity=512M"}
	}
	server := must(devdb.Start(ctx, engine, options))
	r.onClose(server.Close)
	return server
}

// database is a pool whose errors end the measurement.
type database struct {
	*sql.DB
	server    *devdb.Server
	name, url string
}

func (r *environment) database(server *devdb.Server, statements ...string) *database {
	name := uniqueName()
	check(server.Exec(ctx, "", "CREATE DATABASE "+name))
	db := &database{must(server.Open(name)), server, name, server.URL(name)}
	r.onClose(func() { _ = db.Close() })
	db.SetMaxIdleConns(writers)
	db.exec(statements...)
	return db
}

func (db *database) exec(statements ...string) {
	for _, statement := range statements {
		must(db.Exec(statement))
	}
}

func value[T any](db *database, query string) (v T) {
	check(db.QueryRow(query).Scan(&v))
	return v
}

// expect makes sure that a run did its work.
func (db *database) expect(want int, query string) {
	if got := value[int](db, query); got != want {
		failf("%s gives %d, not %d", query, got, want)
	}
}

func onEngine(engine devdb.Engine, postgres, mysql string) string {
	if engine == pg {
		return postgres
	}
	return mysql
}
