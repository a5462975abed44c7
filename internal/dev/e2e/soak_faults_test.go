package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// soakFault is a kind of fault. A target suffers one at a time, which keeps the cluster's quorum.
type soakFault struct {
	target string
	// begin returns what it did, and how to undo that; a chore needs no undoing.
	begin func(*soak) (what string, heal func())
}

type soakOutage struct {
	target, what string
	until        time.Time
	heal         func()
}

var soakFaults = slices.Concat(
	soakProcessFaults("tailrace", (*soak).pickCopy),
	soakProcessFaults("nats", (*soak).pickNode),
	soakProcessFaults("postgres", func(s *soak, _ bool) soakVictim { return s.database(s.postgres) }),
	soakProcessFaults("mysql", func(s *soak, _ bool) soakVictim { return s.database(s.mysql) }),
	[]soakFault{{begin: (*soak).fill}, {begin: (*soak).replay}, {begin: (*soak).snapshot}, {begin: (*soak).alter}},
)

// strike begins a fault after a pause. Outages last from well below a lease's life to well above it.
func (s *soak) strike(fault soakFault) {
	due := time.Now().Add(time.Duration(200+s.dice.IntN(1500)) * time.Millisecond)
	s.healWhile(func(o soakOutage) bool { return o.target == fault.target || o.until.Before(due) })
	time.Sleep(time.Until(due))

	what, heal := fault.begin(s)
	if heal == nil {
		s.logf("%s", what)
		return
	}
	length := time.Duration(100+s.dice.IntN(2000)) * time.Millisecond
	if s.dice.IntN(3) == 0 {
		length += 6 * time.Second
	}
	s.logf("%s for %s", what, length)
	s.open = append(s.open, soakOutage{fault.target, what, time.Now().Add(length), heal})
	slices.SortFunc(s.open, func(a, b soakOutage) int { return a.until.Compare(b.until) })
}

// healWhile heals outages, each in its time, for as long as any that is pressing remains.
func (s *soak) healWhile(pressing func(soakOutage) bool) {
	for slices.ContainsFunc(s.open, pressing) {
		time.Sleep(time.Until(s.open[0].until))
		s.open[0].heal()
		s.open = s.open[1:]
	}
}

// soakVictim is a process.
type soakVictim struct {
	name                        string
	kill, restart, freeze, thaw func()
}

func soakProcessFaults(target string, pick func(s *soak, toKill bool) soakVictim) []soakFault {
	kill := func(s *soak) (string, func()) {
		victim := pick(s, true)
		victim.kill()
		return "kill " + victim.name, victim.restart
	}
	freeze := func(s *soak) (string, func()) {
		victim := pick(s, false)
		victim.freeze()
		return "freeze " + victim.name, victim.thaw
	}
	disconnect := func(s *soak) (string, func()) { return s.disconnect(pick(s, false).name) }
	return []soakFault{{target, kill}, {target, freeze}, {target, disconnect}}
}

func (s *soak) pickCopy(toKill bool) soakVictim {
	i := s.dice.IntN(len(s.copies))
	if toKill {
		i = 1 + s.dice.IntN(len(s.copies)-1)
	}
	app := s.copies[i]
	require.True(s.t, app.Running(), "%s has exited", soakCopy(i))
	return soakVictim{soakCopy(i), app.Kill, func() { app.Start() }, app.Freeze, app.Thaw}
}

func (s *soak) pickNode(bool) soakVictim {
	node := s.nodes[s.dice.IntN(len(s.nodes))]
	require.True(s.t, node.Running(), "%s has exited", node.Name)
	return soakVictim{node.Name, node.Kill, node.Restart, node.Freeze, node.Thaw}
}

func (s *soak) database(server *devdb.Server) soakVictim {
	restart := func() { require.NoError(s.t, server.Restart(s.t.Context())) }
	return soakVictim{string(server.Engine), server.Kill, restart, server.Freeze, server.Thaw}
}

// disconnect breaks all of a process's links in one of three ways. In the last, what was in flight never arrives.
func (s *soak) disconnect(name string) (string, func()) {
	all := func(do func(*testkit.Proxy)) {
		for _, proxy := range s.links[name] {
			do(proxy)
		}
	}
	resume := func() { all((*testkit.Proxy).Resume) }
	switch s.dice.IntN(3) {
	case 0:
		all((*testkit.Proxy).Refuse)
		return "refuse the links of " + name, resume
	case 1:
		all((*testkit.Proxy).Stall)
		return "stall the links of " + name, resume
	}
	all((*testkit.Proxy).Stall)
	return "stall, then cut, the links of " + name, func() { all((*testkit.Proxy).Cut); resume() }
}

// fill stops a ledger's witness, and commits more than the stream can hold.
func (s *soak) fill() (string, func()) {
	const rowBytes = 60_000
	i := s.dice.IntN(len(s.ledgers))
	l, witness := s.ledgers[i], s.witnesses[i]
	rows := soakStreamBytes/rowBytes + 4
	if l.Server.Engine == devdb.MySQL {
		rows /= 2 // its deletions carry the rows again
	}
	s.chores.Go(func() {
		witness.reading.Lock()
		defer witness.reading.Unlock()
		s.persist("write large rows", func(ctx context.Context) error {
			return s.commit(ctx, l, l.insertStatement(rows, rowBytes), "DELETE FROM ledger WHERE length(note) > 1000")
		})
		s.persist("fill "+witness.stream, func(ctx context.Context) error {
			state, err := witness.state(ctx)
			if err == nil && state.Bytes < soakStreamBytes-2*rowBytes {
				err = fmt.Errorf("it holds %d bytes", state.Bytes)
			}
			return err
		})
	})
	return "fill " + witness.stream, nil
}

func (s *soak) replay() (string, func()) {
	consumers := []string{"scanner", "stage1", "stage2", "analytics", "crawl"}
	consumer, all := consumers[s.dice.IntN(len(consumers))], s.dice.IntN(4) == 0
	return s.command(func() []string {
		if all {
			return []string{"replay", consumer, "--all"}
		}
		return []string{"replay", consumer, "--from-time", time.Now().Add(-15 * time.Second).Format(time.RFC3339)}
	})
}

func (s *soak) snapshot() (string, func()) {
	sources := append([]string{"rainbow", "console"}, soakLedgers...)
	source := sources[s.dice.IntN(len(sources))]
	return s.command(func() []string { return []string{"snapshot", source} })
}

// command runs a command until it succeeds, as an operator would during an outage.
func (s *soak) command(args func() []string) (string, func()) {
	what := strings.Join(args(), " ")
	s.chores.Go(func() {
		s.persist(what, func(ctx context.Context) error {
			output, err := s.copies[0].Command(ctx, args()...).CombinedOutput()
			if err != nil {
				return fmt.Errorf("%w: %s", err, output)
			}
			return nil
		})
	})
	return what, nil
}

// alter adds a column to a table of every source, or drops it again. In MySQL it goes first, and so shifts the others.
func (s *soak) alter() (string, func()) {
	kind := crawlKinds[s.dice.IntN(len(crawlKinds))]
	tables := map[*testkit.DB]string{
		s.ledgers[0].DB: "ledger", s.ledgers[1].DB: "ledger", s.rainbow: "orders", s.console: kind.records, s.analyzer: kind.rows,
	}
	for db, table := range tables {
		add := "ALTER TABLE " + table + " ADD spare int"
		if db.Server.Engine == devdb.MySQL {
			add += " FIRST"
		}
		s.chores.Go(func() {
			s.persist("alter "+table, func(ctx context.Context) error {
				_, added := db.SQL.ExecContext(ctx, add)
				if added == nil {
					return nil
				}
				if _, dropped := db.SQL.ExecContext(ctx, "ALTER TABLE "+table+" DROP spare"); dropped != nil {
					return errors.Join(added, dropped)
				}
				return nil
			})
		})
	}
	return "alter the ledgers, orders, " + kind.records + " and " + kind.rows, nil
}
