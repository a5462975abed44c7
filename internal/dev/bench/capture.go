package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/internal/dev/child"
	"github.com/tailrace/tailrace/internal/dev/devdb"
)

// backlog is a database whose changes several readers each publish.
// Each run has a NATS server of its own and, on PostgreSQL, a slot.
type backlog struct {
	*environment
	workload
	db  *database
	end string // PostgreSQL's position after the last change
}

const peerPublication = "peers"

func newBacklog(r *environment, engine devdb.Engine, w workload) *backlog {
	server := r.server(engine)
	if w.tls {
		must(server.UseTLS(ctx))
	}
	b := &backlog{environment: r, workload: w, db: r.database(server, numbers(), w.schema)}
	if w.seed != nil {
		w.seed(b.db)
	}
	if engine == pg {
		b.db.exec("CREATE PUBLICATION " + peerPublication + " FOR TABLE " + strings.Join(w.tables, ", "))
	}
	return b
}

// capture compares readers on one backlog. The size is its number of changes.
func capture(engine devdb.Engine, shape func(devdb.Engine, int) workload, readers ...func(*backlog) contender) func(*environment) comparison {
	return func(r *environment) comparison {
		b := newBacklog(r, engine, shape(engine, r.size))
		var contenders []contender
		for _, reader := range readers {
			contenders = append(contenders, reader(b))
		}
		return comparison{contenders: contenders, backlog: b.write}
	}
}

func (b *backlog) write() {
	b.db.write(b.size, b.transaction, b.statement)
	if b.db.server.Engine == pg {
		b.end = value[string](b.db, "SELECT pg_current_wal_insert_lsn()::text")
	}
	b.db.flushTables(b.tables...)
}

// drain times a reader from its first stored event to its last, and ends the run.
func (b *backlog) drain(run *environment, nats *natsServers, stream string, start func() *process) measurement {
	return func() result {
		defer run.close()
		reader := start()
		nats.connect(run, reader)
		elapsed := nats.awaitEvents(reader, stream, b.size)
		total := time.Since(reader.started)
		return rate(b.size, "changes", elapsed).using(reader.stop()).notef("%s s with start-up", figure(total.Seconds()))
	}
}

// tailrace reads the log, or else takes a snapshot of what the backlog left in the tables.
func (b *backlog) tailrace(name string, snapshot bool, nats func(*environment) *natsServers) contender {
	return contender{name, func() measurement {
		run, name := b.inner(), uniqueName()
		app := run.install(nats(run), "sources: {"+source(name, b.db, snapshot, b.tables...)+"}")
		if !snapshot {
			app.recordPosition()
		}
		return b.drain(run, app.nats, "CDC_"+name, func() *process { return app.run() })
	}}
}

func oneServer(r *environment) *natsServers    { return r.outsideNATS(1) }
func threeServers(r *environment) *natsServers { return r.outsideNATS(3) }

func outside(b *backlog) contender  { return b.tailrace("tailrace", false, oneServer) }
func snapshot(b *backlog) contender { return b.tailrace("tailrace, snapshot", true, oneServer) }

func embedded(b *backlog) contender {
	return b.tailrace("tailrace, embedded NATS", false, (*environment).embeddedNATS)
}

func replicated(b *backlog) contender {
	return b.tailrace("tailrace, three replicas", false, threeServers)
}

// peer runs a command under the contract in docs/performance.md. savePosition records
// where in the log it is to start, and returns the environment variable that says so.
func (b *backlog) peer(name, command string, replicas int, savePosition func() (env string)) contender {
	if command == "" {
		return contender{}
	}
	return contender{name, func() measurement {
		run := b.inner()
		nats := run.outsideNATS(replicas)
		must(nats.js.CreateStream(ctx, jetstream.StreamConfig{Name: "PEER", Subjects: []string{eventSubjects}, Replicas: replicas}))
		cmd := shell(command, savePosition(), "BENCH_PUBLICATION="+peerPublication,
			"BENCH_SOURCE="+b.db.url, "BENCH_TABLES="+strings.Join(b.tables, ","), "BENCH_NATS="+nats.url)
		return b.drain(run, nats, "PEER", func() *process { return run.start(cmd) })
	}}
}

func (b *backlog) createSlot() string {
	name := uniqueName()
	b.db.exec("SELECT pg_create_logical_replication_slot('" + name + "', 'pgoutput')")
	return name
}

func (b *backlog) slotVariable() string { return "BENCH_SLOT=" + b.createSlot() }

func goPqCDC(b *backlog) contender { return b.peer("go-pq-cdc", *goPqCDCFlag, 1, b.slotVariable) }

func replicatedGoPqCDC(b *backlog) contender {
	return b.peer("go-pq-cdc, three replicas", *goPqCDCFlag, 3, b.slotVariable)
}

func plainCanal(b *backlog) contender {
	return b.peer("canal", fmt.Sprintf("%q %s", must(os.Executable()), canalRole), 1, func() string {
		return "BENCH_BINLOG=" + b.db.binlogEnd()
	})
}

// recvlogical decodes the log and discards it. It is timed as a whole process.
func recvlogical(b *backlog) contender {
	return contender{"pg_recvlogical, to /dev/null", func() measurement {
		slot := b.createSlot()
		return func() result {
			elapsed, used := b.start(exec.Command(filepath.Join(filepath.Dir(b.db.server.Program), "pg_recvlogical"),
				"--dbname", b.db.url, "--slot", slot, "--start", "--endpos", b.end, "--no-loop", "--file", os.DevNull,
				"--option", "proto_version=1", "--option", "publication_names="+peerPublication)).finish()
			return rate(b.size, "changes", elapsed).using(used)
		}
	}}
}

// takeover kills the copy that captures, and times until a standby has stored what was committed next.
func takeover(engine devdb.Engine) func(*environment) comparison {
	return func(r *environment) comparison {
		w := reference(engine, r.size)
		b := newBacklog(r, engine, w)
		return single("tailrace, after kill -9", func() result {
			run, name := r.inner(), uniqueName()
			defer run.close()
			b.db.exec("DELETE FROM " + w.tables[0])
			nats, sources := oneServer(run), "sources: {"+source(name, b.db, true, w.tables...)+"}"
			first := run.install(nats, sources)
			leader := first.run()
			first.wait(leader)
			standby := run.install(nats, sources).run()
			standby.await("it stands by", func() bool { return strings.Contains(child.LogTail(standby.log, 100), "standing by") })

			killed := time.Now()
			leader.Kill()
			b.db.write(r.size, w.transaction, w.statement)
			nats.awaitEvents(standby, "CDC_"+name, r.size)
			return milliseconds(time.Since(killed))
		})
	}
}
