package main

import (
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/go-mysql-org/go-mysql/canal"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// canalRole, as the first argument, makes this program the baseline for MySQL: the reader that one would write with
// go-mysql's canal in an afternoon. It stores no position, and does not keep a second copy from publishing too.
const canalRole = "canal"

type change struct {
	Op        string         `json:"op"`
	Schema    string         `json:"schema"`
	Table     string         `json:"table"`
	Before    map[string]any `json:"before"`
	After     map[string]any `json:"after"`
	Position  uint32         `json:"position"`
	Committed uint32         `json:"committed"`
}

func publishWithCanal() {
	js := must(jetstream.New(must(nats.Connect(os.Getenv("BENCH_NATS"))),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { log.Fatal(err) })))
	reader := newCanal(os.Getenv("BENCH_SOURCE"), func(e *canal.RowsEvent) {
		for i := 0; i < len(e.Rows); i++ {
			c := change{Op: e.Action, Schema: e.Table.Schema, Table: e.Table.Name, Position: e.Header.LogPos, Committed: e.Header.Timestamp}
			switch e.Action {
			case canal.InsertAction:
				c.After = named(e, i)
			case canal.DeleteAction:
				c.Before = named(e, i)
			case canal.UpdateAction:
				c.Before, c.After = named(e, i), named(e, i+1)
				i++
			}
			body := must(json.Marshal(&c))
			if js.PublishAsyncPending()*len(body) > 32*humanize.MiByte { // The server drops what overflows its queue.
				<-js.PublishAsyncComplete()
			}
			must(js.PublishAsync("cdc."+c.Schema+"."+c.Table, body, jetstream.WithStallWait(time.Minute)))
		}
	})
	check(reader.RunFrom(parsePosition(os.Getenv("BENCH_BINLOG"))))
}

func named(e *canal.RowsEvent, row int) map[string]any {
	values := make(map[string]any, len(e.Table.Columns))
	for i, value := range e.Rows[row] {
		if text, ok := value.([]byte); ok {
			value = string(text)
		}
		values[e.Table.Columns[i].Name] = value
	}
	return values
}

// newCanal prepares to follow the database that a URL names.
func newCanal(url string, onRows func(*canal.RowsEvent)) *canal.Canal {
	source, config := must(mysqlurl.Config(url)), canal.NewDefaultConfig()
	config.Addr, config.User, config.Password = source.Addr, source.User, source.Passwd
	config.IncludeTableRegex = []string{"^" + source.DBName + `\.`}
	config.Dump.ExecutionPath = ""
	config.Logger = slog.New(slog.DiscardHandler)
	reader := must(canal.NewCanal(config))
	reader.SetEventHandler(&rowsHandler{onRows: onRows})
	return reader
}

type rowsHandler struct {
	canal.DummyEventHandler
	onRows func(*canal.RowsEvent)
}

func (h *rowsHandler) OnRow(e *canal.RowsEvent) error {
	h.onRows(e)
	return nil
}

// binlogEnd returns the file and the offset of the next change.
func (db *database) binlogEnd() string {
	reader := newCanal(db.url, nil)
	defer reader.Close()
	end := must(reader.GetMasterPos())
	return fmt.Sprint(end.Name, " ", end.Pos)
}

func parsePosition(text string) (position mysql.Position) {
	must(fmt.Sscan(text, &position.Name, &position.Pos))
	return position
}
