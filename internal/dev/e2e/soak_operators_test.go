package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// These faults are what operators do to tailrace and to its sources.

func (s *soakStrike) pick(choices ...string) string { return choices[s.dice.IntN(len(choices))] }

func (s *soakStrike) replay() {
	args := []string{"replay", s.pick("scanner", "stage1", "stage2", "analytics", "crawl"), "--all"}
	if s.dice.IntN(4) > 0 {
		args[2] = "--from-time=15s"
	}
	s.note(args[1:]...)
	s.command(s.copies[0], args...)
}

// replaySink may cause a resync, which is how a sink makes up for events that the stream has discarded.
func (s *soakStrike) replaySink() {
	args := []string{"replay", s.target + "_copy", "--all"}
	if s.target == soakPostedLedger && s.dice.IntN(2) == 0 {
		args = []string{"replay", "crm", s.pick("--all", "--from-time=3s")}
	}
	s.note(args[1:]...)
	s.withAudits(s.target, func(a *ledgerAudit) { a.mayResync = true })
	s.command(s.copies[0], args...)
}

func (s *soakStrike) snapshot() {
	args := []string{"snapshot", s.pick(soakSources...)}
	if s.dice.IntN(4) > 0 {
		args = append(args, "--no-wait") // so that it is for `wait` to cover the snapshot
	}
	s.note(args[1:]...)
	s.command(s.copies[0], args...)
}

// alter adds a column to a table, or drops it again. In MySQL it goes first, and so shifts the others.
func (s *soakStrike) alter() {
	switch s.target {
	case "rainbow":
		s.toggleColumn(s.rainbow, "orders")
	case "console":
		kind := crawlKinds[s.dice.IntN(len(crawlKinds))]
		s.note(kind.records, "and", kind.rows)
		s.toggleColumn(s.console, kind.records)
		s.toggleColumn(s.analyzer, kind.rows)
	default:
		s.toggleColumn(s.ledgers[s.target].DB, "ledger")
	}
}

func (s *soakStrike) toggleColumn(db *testkit.DB, table string) {
	add := "ALTER TABLE " + table + " ADD spare int"
	if db.Server.Engine == devdb.MySQL {
		add += " FIRST"
	}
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
}

// swapTable puts a new table in the place of a captured one. A ledger loses rows by that, which no event tells.
func (s *soakStrike) swapTable() {
	defer s.pause(s.target)()
	if s.target == "rainbow" {
		s.exec(s.rainbow, swapTableSQL(devdb.Postgres, "order_persons", "order_persons")+`;
			ALTER TABLE order_persons ADD FOREIGN KEY (order_id) REFERENCES orders ON DELETE CASCADE`)
		return
	}
	l := s.ledgers[s.target]
	s.allowLoss(s.target)
	s.exec(l.DB, swapTableSQL(l.Server.Engine, "ledger", "ledger WHERE id % 7 <> 3"))
}

// backUp copies the disk of a server that is to be restored.
func (s *soakStrike) backUp() {
	if s.target == "mysql" {
		// A restore takes back statuses, but cannot bring back the temporary rows that justified them. No rule says what is right then.
		s.crawlsPaused.Store(true)
		s.catchUpAndJudge()
	}
	s.restoreDisk = testkit.BackUpDisk(s.t, s.servers[s.target])
}

// restore takes a server back to its backup, once its ledger's stream has got beyond that. The repair is left
// to the operator, who does what `tailrace wait` advises.
func (s *soakStrike) restore() {
	source := soakLedgers[slices.Index(soakServers, s.target)]
	backedUp := s.ledgers[source].Int("SELECT version FROM ledger WHERE id = 0")
	time.Sleep(s.between(3*time.Second, 6*time.Second)) // for the calm faults
	s.persist("get beyond the backup", func(context.Context) (err error) {
		s.witnesses[source].with(func(a *ledgerAudit) {
			if a.commits <= backedUp {
				err = fmt.Errorf("the stream is at commit %d, and the backup at %d", a.commits, backedUp)
			}
		})
		return err
	})
	s.allowLoss(source)
	s.restoreDisk()
}

// installOldRelease has the old binary build a customer pipeline of its own on Rainbow, with an embedded NATS.
// There is no way back from an upgrade, so each needs a new installation.
func (s *soakStrike) installOldRelease() {
	warehouse := s.servers["warehouse"]
	a := &agency{t: s.t, rainbow: s.rainbow, store: testkit.NewDB(s.t, warehouse), analytics: testkit.NewDB(s.t, warehouse)}
	config := a.config("orders, order_persons", soakIdentitySettings)
	a.App = testkit.NewApp(s.t, strings.NewReplacer("{rainbow:", "{branch:", "source: rainbow", "source: branch").Replace(config))
	a.Program = s.oldBinary
	s.oldReleaseRuns.Store(true)
	a.Start().Wait()
	s.watchAnalytics(a.analytics)
	s.upgraded = a
}

// upgrade stops or kills the old binary while orders are being sold, and starts today's. It is judged with the round.
func (s *soakStrike) upgrade() {
	time.Sleep(s.between(time.Second, 3*time.Second))
	if s.dice.IntN(2) == 0 {
		s.note("after a kill")
		s.upgraded.Kill()
	} else {
		s.upgraded.Stop()
	}
	s.oldReleaseRuns.Store(false)
	s.upgraded.Program = ""
	s.upgraded.Start()
}

// pause keeps the writers of some sources idle until resume is called.
func (s *soak) pause(sources ...string) (resume func()) {
	for _, source := range sources {
		s.writing[source].Lock()
	}
	return func() {
		for _, source := range sources {
			s.writing[source].Unlock()
		}
	}
}
