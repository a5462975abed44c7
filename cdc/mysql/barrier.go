package mysql

import (
	"context"
	"database/sql"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc/capture"
)

// Barrier lets a consumer wait until its queries see the changes that it has had as events. See visible.go for why they may not.
type Barrier struct {
	db     *sql.DB
	server server
}

// NewBarrier takes a pool from mysqlcatalog.Open, of a user who may read the binlog.
func NewBarrier(ctx context.Context, db *sql.DB) (*Barrier, error) {
	server, err := inspectServer(ctx, db)
	return &Barrier{db: db, server: server}, err
}

// Await returns once queries see all that the server had logged before the call. It reads no table.
func (b *Barrier) Await(ctx context.Context) error {
	conn, err := b.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	await := b.awaitMySQL
	if b.server.mariaDB {
		await = b.awaitMariaDB
	}
	for {
		if err := await(ctx, conn); !errors.Is(err, capture.ErrNotVisible) {
			return err
		}
	}
}

func (b *Barrier) awaitMariaDB(ctx context.Context, conn *sql.Conn) error {
	defer restore(ctx, conn, "ROLLBACK")
	_, err := b.server.beginVisibleMariaDB(ctx, conn)
	return err
}

// ownedNumber finds the transactions in gtid_owned, which reads "uuid:number#thread:number#thread".
var ownedNumber = regexp.MustCompile(`:\d+#`)

// awaitMySQL waits for the transactions in gtid_owned. Each is listed there from before it is logged until it is visible.
func (b *Barrier) awaitMySQL(ctx context.Context, conn *sql.Conn) error {
	var mode, owned string
	read := func() error {
		return conn.QueryRowContext(ctx, "SELECT @@GLOBAL.gtid_mode, @@GLOBAL.gtid_owned").Scan(&mode, &owned)
	}
	if err := read(); err != nil {
		return err
	}
	for committing := ownedNumber.FindAllString(owned, -1); len(committing) > 0; {
		err := poll(ctx, func() (bool, error) {
			err := read()
			committing = slices.DeleteFunc(committing, func(number string) bool { return !strings.Contains(owned, number) })
			return len(committing) == 0, err
		})
		if err != nil && !errors.Is(err, capture.ErrNotVisible) {
			return err
		}
	}
	if mode == "ON" {
		return nil
	}
	return b.server.awaitAnonymous(ctx, conn)
}
