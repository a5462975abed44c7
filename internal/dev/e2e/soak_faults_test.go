package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// These faults come from machines, networks and neighbours.

// soakProcess is what can be done to a copy, a node or a database server.
type soakProcess interface {
	Kill()
	Freeze()
	Thaw()
}

// process returns the fault's target, and how to start it again.
func (s *soakStrike) process() (process soakProcess, restart func()) {
	if i := slices.Index(soakCopies, s.target); i >= 0 {
		assert.True(s.t, s.copies[i].Running(), "%s has exited", s.target)
		return s.copies[i], func() { s.copies[i].Start() }
	}
	if i := slices.Index(soakNodes, s.target); i >= 0 {
		assert.True(s.t, s.nodes[i].Running(), "%s has exited", s.target)
		return s.nodes[i], s.nodes[i].Restart
	}
	server := s.servers[s.target]
	return server, func() { assert.NoError(s.t, server.Restart(s.t.Context())) }
}

func (s *soakStrike) kill() {
	process, restart := s.process()
	process.Kill()
	s.last()
	restart()
}

func (s *soakStrike) freeze() {
	process, _ := s.process()
	process.Freeze()
	s.last()
	process.Thaw()
}

// disconnect breaks all of a process's links in one of three ways. In the last, what was in flight never arrives.
func (s *soakStrike) disconnect() {
	all := func(do func(*testkit.Proxy)) {
		for _, proxy := range s.links[s.target] {
			do(proxy)
		}
	}
	switch s.dice.IntN(3) {
	case 0:
		s.note("refused")
		all((*testkit.Proxy).Refuse)
		s.last()
	case 1:
		s.note("stalled")
		all((*testkit.Proxy).Stall)
		s.last()
	default:
		s.note("stalled, then cut")
		all((*testkit.Proxy).Stall)
		s.last()
		all((*testkit.Proxy).Cut)
	}
	all((*testkit.Proxy).Resume)
}

const soakStreamIsFull = "the stream is full"

// fillStream stops a ledger's witness, and commits more than the stream can hold.
func (s *soakStrike) fillStream() {
	const rowBytes = 60_000
	l, witness := s.ledgers[s.target], s.witnesses[s.target]
	rows := soakStreamBytes/rowBytes + 4
	if l.Server == s.servers["mysql"] {
		rows /= 2 // its deletions carry the rows again
	}
	witness.reading.Lock()
	defer witness.reading.Unlock()
	s.persist("write large rows", func(ctx context.Context) error {
		return s.commit(ctx, l, l.insertStatement(rows, rowBytes), "DELETE FROM ledger WHERE length(note) > 1000")
	})
	// An outage may keep the rows from the stream for long, and a gap or a swap for good. So only the first fault of this kind insists.
	const filled = "streams that were seen full"
	mayGiveUp := s.history.struckThisRound(s.target, func(earlier *soakStrike) bool { return earlier.removesRows }) || s.history.add(filled, 0) > 0
	giveUp := time.Now().Add(15 * time.Second)
	s.persist("fill "+witness.stream, func(ctx context.Context) error {
		state, err := witness.state(ctx)
		switch {
		case state.Bytes >= soakStreamBytes-2*rowBytes && strings.Contains(s.logs(), soakStreamIsFull):
			s.history.add(filled, 1)
		case !mayGiveUp || time.Now().Before(giveUp):
			return errors.Join(err, fmt.Errorf("it holds %d bytes, or no copy has reported that it is full", state.Bytes))
		}
		return nil
	})
}

// fillDisk makes a node's writes fail. The manual says to restart a server whose disk has been full.
func (s *soakStrike) fillDisk() {
	node := s.nodes[slices.Index(soakNodes, s.target)]
	if err := limitFileSize(node.PID(), 1); errors.Is(err, errors.ErrUnsupported) {
		s.history.add("full disks that were only a kill, on this system", 1)
	} else {
		assert.NoError(s.t, err)
	}
	s.last()
	node.Kill()
	node.Restart()
}

// fillAccount has a neighbour take all the storage that the NATS account has left, and give it back.
func (s *soakStrike) fillAccount() {
	const accountIsFull = 10002
	s.persist("fill the account", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 2*soakRequestTime)
		defer cancel()
		err := fillAsNeighbour(ctx, s.js, len(s.nodes))
		if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == accountIsFull {
			return nil
		}
		return err
	})
	s.last()
	s.persist("free the account", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, soakRequestTime)
		defer cancel()
		if err := s.js.DeleteStream(ctx, neighbourStream); !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
		return nil
	})
}

// startStaging points a second installation, whose source has the name of ours, at our NATS account. It must be refused.
// With the namespace that the refusal advises, it then reads our own database for a while, and is torn down.
func (s *soakStrike) startStaging() {
	source := soakLedgers[0]
	configure := func(db *testkit.DB, namespace string) {
		s.staging.Configure(fmt.Sprintf("nats: {url: %q, namespace: %q, replicas: 3, max_bytes: 1MiB}\nsources: {%s: {url: %q, tables: [accounts]}}",
			s.natsURL, namespace, source, db.URL))
	}
	configure(s.stagingDB, "")
	commands := commandsThatRefuseAStranger(source)
	command := commands[s.dice.IntN(len(commands))]
	s.note(command)
	s.persist("have a stranger's "+command+" refused", func(ctx context.Context) error {
		output, err := tryCommand(ctx, s.staging, strings.Fields(command)...)
		if assert.Error(s.t, err, "a stranger's %s succeeded: %s", command, output) && !strings.Contains(err.Error(), "nats.namespace") {
			return err
		}
		return nil
	})

	configure(s.ledgers[source].DB, "staging")
	s.staging.Start()
	s.last()
	assert.NoError(s.t, s.staging.Process.Stop(syscall.SIGTERM))
	s.command(s.staging, "teardown", source, "--yes")
}
