package consume_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/postgres"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func newBus(t *testing.T, url string, history time.Duration) *stream.Bus {
	settings := config.NATS{URL: url, Replicas: 1, History: history, MaxBytes: 64 << 20, SyncInterval: time.Minute}
	if history < time.Hour {
		settings.SyncInterval = time.Millisecond
	}
	bus, err := stream.NewBus(t.Context(), testkit.JetStream(t, url).Conn(), settings)
	require.NoError(t, err)
	return bus
}

// background runs a part until the test ends or stop is called.
func background(t *testing.T, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = run(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// captured is a table whose changes are being captured.
type captured struct {
	*testkit.DB
	t      *testing.T
	bus    *stream.Bus
	stream *stream.Stream
}

func captureTable(t *testing.T, bus *stream.Bus, followers ...string) *captured {
	db := testkit.Postgres(t, "CREATE TABLE t (id serial PRIMARY KEY, note text)")
	settings := &config.Source{Name: "db", URL: db.URL, Tables: []config.Table{{Name: "t"}}}
	source, err := postgres.New(settings)
	require.NoError(t, err)
	c := &captured{DB: db, t: t, bus: bus, stream: bus.Stream("db")}
	require.NoError(t, c.stream.Provision(t.Context(), followers...))
	background(t, func(ctx context.Context) error { return capture.Run(ctx, bus, settings, source) })
	c.await()
	return c
}

func (c *captured) insert(rows int) {
	c.Exec("INSERT INTO t (note) SELECT '' FROM generate_series(1, $1::int)", rows)
}

func (c *captured) await(followers ...string) {
	ctx, cancel := context.WithTimeout(c.t.Context(), testkit.Patience)
	defer cancel()
	captured, err := c.stream.Progress().AwaitCapture(ctx)
	require.NoError(c.t, err)
	for _, name := range followers {
		_, err := c.stream.Progress().AwaitFollower(ctx, name, captured.Seq)
		require.NoError(c.t, err)
	}
}

// recorder is a follower that notes each event's operation and key.
type recorder struct {
	mu     sync.Mutex
	cursor stream.Cursor
	seen   []string
	reject func(cdc.Event) error
}

func (r *recorder) follow(c *captured) (stop func()) {
	return background(c.t, func(ctx context.Context) error {
		return c.bus.Parts.Part("recorder").Lead(ctx, func(ctx context.Context) error {
			return consume.Follow(ctx, c.stream, consume.Follower{Name: "recorder", From: r.cursor, Apply: r.apply})
		})
	})
}

func (r *recorder) apply(_ context.Context, events []cdc.Event, _, to stream.Cursor) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var seen []string
	for _, event := range events {
		if r.reject != nil {
			if err := r.reject(event); err != nil {
				return err
			}
		}
		if event.Key != "" {
			seen = append(seen, string(event.Op)+event.Key.Get("id").Raw)
		}
	}
	r.cursor, r.seen = to, append(r.seen, seen...)
	return nil
}

func (r *recorder) events() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.seen)
}

func numbered(op string, from, to int) (events []string) {
	for id := from; id <= to; id++ {
		events = append(events, fmt.Sprint(op, id))
	}
	return events
}

func TestFollowerSeesEachChangeOnceThoughTheStreamLosesItsTail(t *testing.T) {
	t.Parallel()
	server, saved := testkit.StartNATS(t), filepath.Join(t.TempDir(), "store")
	c, r := captureTable(t, newBus(t, server.URL, time.Hour)), &recorder{}
	r.follow(c)
	c.insert(10)
	c.await("recorder")
	server.Stop()
	require.NoError(t, os.CopyFS(saved, os.DirFS(server.StoreDir)))
	server.Restart()
	c.insert(10)
	c.await("recorder")

	server.Kill()
	require.NoError(t, os.RemoveAll(server.StoreDir))
	require.NoError(t, os.CopyFS(server.StoreDir, os.DirFS(saved)))
	c.insert(30)
	server.Restart()
	c.await("recorder")
	require.Equal(t, numbered("c", 1, 50), r.events())
}

func TestFollowerStopsAtAHoleUntilASnapshot(t *testing.T) {
	t.Parallel()
	url := testkit.InProcessNATS(t)
	c, r := captureTable(t, newBus(t, url, time.Hour)), &recorder{}
	c.insert(5)
	c.await()
	raw, err := testkit.JetStream(t, url).Stream(t.Context(), c.stream.Name())
	require.NoError(t, err)
	third := uint64(0)
	require.NoError(t, c.stream.History().Scan(t.Context(), stream.Range{From: 1, To: 100}, func(event cdc.Event) error {
		if event.Key.Get("id").Int() == 3 {
			third = event.Seq
		}
		return nil
	}))
	require.NoError(t, raw.DeleteMsg(t.Context(), third))

	r.follow(c)
	testkit.Eventually(t, "the follower stops", func() bool {
		report, _, _ := c.bus.Parts.Leader(t.Context(), "recorder")
		return report.State == stream.Stopped && strings.Contains(report.Error, "tailrace snapshot db")
	})
	require.Equal(t, numbered("c", 1, 2), r.events())
	require.NoError(t, c.stream.Requests().Snapshot(t.Context()))
	c.await("recorder")
	require.Equal(t, append(numbered("c", 1, 2), numbered("r", 1, 5)...), r.events())
}

func TestFollowerTakesAMessageDamagedOnDiskForAHole(t *testing.T) {
	t.Parallel()
	server := testkit.StartNATS(t)
	c, r := captureTable(t, newBus(t, server.URL, time.Hour)), &recorder{}
	c.insert(1)
	c.await()
	v, err := c.stream.View(t.Context())
	require.NoError(t, err)
	first, err := v.Next(t.Context(), "cdc.>", 1)
	require.NoError(t, err)
	c.insert(4)
	c.await()
	server.Damage(c.stream.Name(), first)

	r.follow(c)
	testkit.Eventually(t, "the follower stops", func() bool {
		report, _, _ := c.bus.Parts.Leader(t.Context(), "recorder")
		return report.State == stream.Stopped && strings.Contains(report.Error, "tailrace snapshot db")
	})
	require.NoError(t, c.stream.Requests().Snapshot(t.Context()))
	c.await("recorder")
	require.Equal(t, numbered("r", 1, 5), r.events())
}

func TestHistoryIsKeptForFollowersAndThenExpires(t *testing.T) {
	t.Parallel()
	c, r := captureTable(t, newBus(t, testkit.InProcessNATS(t), time.Second), "recorder"), &recorder{}
	c.insert(5)
	expired := func() bool {
		_, err := c.stream.History().Range(t.Context(), stream.Offset{Seq: 1})
		return errors.Is(err, stream.ErrExpired)
	}
	require.Never(t, expired, 5*time.Second, 100*time.Millisecond)
	stop := r.follow(c)
	c.await("recorder")
	require.Equal(t, numbered("c", 1, 5), r.events())
	testkit.Eventually(t, "the events expire", func() bool {
		c.await()
		kept := 0
		err := c.stream.History().Scan(t.Context(), stream.Range{From: 1, To: 1000}, func(cdc.Event) error { kept++; return nil })
		return err == nil && kept == 0 && expired()
	})
	stop()

	newcomer := &recorder{}
	newcomer.follow(c)
	testkit.EventuallyEqual(t, numbered("r", 1, 5), newcomer.events)
}

func TestOnlyTheCulpritBecomesADeadLetter(t *testing.T) {
	t.Parallel()
	c, outages := captureTable(t, newBus(t, testkit.InProcessNATS(t), time.Hour)), 3
	r := &recorder{reject: func(event cdc.Event) error {
		switch id := event.Key.Get("id").Int(); {
		case id == 2 && outages > 0:
			outages--
			return errors.New("the sink is down")
		case id == 4:
			return cdc.Permanent(errors.New("hopeless"))
		case id == 7:
			panic("a bug")
		case id == 9 && len(event.After.Get("note").Str) != 3_000_000:
			return cdc.Permanent(errors.New("the large row is not whole"))
		}
		return nil
	}}
	c.insert(8)
	c.Exec("INSERT INTO t (note) VALUES (repeat('x', 3000000))")
	c.await()
	r.follow(c)
	c.await("recorder")
	require.Equal(t, []string{"c1", "c2", "c3", "c5", "c6", "c8", "c9"}, r.events())

	letters, err := consume.DeadLettersOf(c.bus).List(t.Context())
	require.NoError(t, err)
	require.Len(t, letters, 2)
	require.Equal(t, "hopeless", letters[0].Error)
	require.Contains(t, string(letters[0].Event), `"key":{"id":4}`)
	require.Equal(t, "panic: a bug", letters[1].Error)
}

// pendingKeys is a worker's record of the keys that it has yet to handle.
type pendingKeys struct {
	mu   sync.Mutex
	keys map[string]bool
}

func newPending(keys []string) *pendingKeys {
	d := &pendingKeys{keys: map[string]bool{}}
	for _, key := range keys {
		d.keys[key] = true
	}
	return d
}

func (d *pendingKeys) clear(keys ...string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range keys {
		delete(d.keys, key)
	}
	return nil
}

func (d *pendingKeys) list() (keys []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key := range d.keys {
		keys = append(keys, key)
	}
	return keys
}

func (d *pendingKeys) worker(handle func(context.Context, []string) error) consume.Worker {
	return consume.Worker{
		Batch:   100,
		Handle:  func(ctx context.Context, keys []string, _ consume.KeyLetters) error { return handle(ctx, keys) },
		Pending: func(context.Context) ([]string, error) { return d.list(), nil },
		Park:    func(_ context.Context, key string) error { return d.clear(key) },
	}
}

func TestQueueLosesNoWorkToRestartsOrUnsentKeys(t *testing.T) {
	t.Parallel()
	server, keys := testkit.StartNATS(t), numbered("k", 1, 2000)
	bus, pending := newBus(t, server.URL, time.Hour), newPending(keys)
	queue := consume.QueueOf(bus, "stage")
	require.NoError(t, queue.Send(t.Context(), keys[:1500]))
	worker := pending.worker(func(_ context.Context, keys []string) error {
		if len(keys) > 100 || slices.Contains(keys, "k13") {
			return cdc.Permanent(errors.New("hopeless"))
		}
		time.Sleep(50 * time.Millisecond)
		return pending.clear(keys...)
	})
	for range 2 {
		background(t, func(ctx context.Context) error { return queue.Work(ctx, worker) })
	}
	for _, left := range []int{1800, 1200} {
		testkit.Eventually(t, "work goes on", func() bool { return len(pending.list()) <= left })
		server.Kill()
		server.Restart()
	}
	testkit.EventuallyEqual(t, nil, pending.list)

	letters, err := consume.DeadLettersOf(bus).List(t.Context())
	require.NoError(t, err)
	require.Len(t, letters, 1)
	require.Equal(t, "k13", letters[0].Key)
}

func TestQueueOutlivesAWorkerThatHangs(t *testing.T) {
	t.Parallel()
	pending, hung := newPending([]string{"a"}), make(chan struct{})
	queue := consume.QueueOf(newBus(t, testkit.InProcessNATS(t), time.Hour), "stage")
	background(t, func(ctx context.Context) error {
		return queue.Work(ctx, pending.worker(func(ctx context.Context, _ []string) error {
			close(hung)
			<-ctx.Done()
			return ctx.Err()
		}))
	})
	<-hung
	background(t, func(ctx context.Context) error {
		return queue.Work(ctx, pending.worker(func(_ context.Context, keys []string) error { return pending.clear(keys...) }))
	})
	testkit.EventuallyEqual(t, nil, pending.list)
}

func TestQueueLeavesSlowWorkWithItsWorker(t *testing.T) {
	t.Parallel()
	url := testkit.InProcessNATS(t)
	pending, queue := newPending([]string{"a"}), consume.QueueOf(newBus(t, url, time.Hour), "stage")
	working := make(chan struct{})
	background(t, func(ctx context.Context) error {
		return queue.Work(ctx, pending.worker(func(ctx context.Context, _ []string) error {
			close(working)
			<-ctx.Done()
			return ctx.Err()
		}))
	})
	<-working
	consumer, err := testkit.JetStream(t, url).Consumer(t.Context(), queue.Name(), "stage")
	require.NoError(t, err)
	time.Sleep(consumer.CachedInfo().Config.AckWait + time.Second)
	info, err := consumer.Info(t.Context())
	require.NoError(t, err)
	require.NotZero(t, info.NumAckPending)
	require.Zero(t, info.NumRedelivered)
}

func TestFollowerGetsPastAHoleInALargeEvent(t *testing.T) {
	t.Parallel()
	server := testkit.StartNATS(t)
	c, r := captureTable(t, newBus(t, server.URL, time.Hour)), &recorder{}
	c.insert(1)
	c.Exec("INSERT INTO t (note) VALUES (repeat('x', 3000000))")
	c.insert(1)
	c.await()
	raw, err := testkit.JetStream(t, server.URL).Stream(t.Context(), c.stream.Name())
	require.NoError(t, err)
	part, err := raw.GetLastMsgForSubject(t.Context(), "tailrace.log.db.part")
	require.NoError(t, err)
	require.NoError(t, raw.DeleteMsg(t.Context(), part.Sequence))
	server.Restart()

	r.follow(c)
	c.await("recorder")
	require.Equal(t, numbered("c", 1, 3), r.events())
}

func TestFollowerLeavesAUsersConsumerOfItsNameAlone(t *testing.T) {
	t.Parallel()
	url := testkit.InProcessNATS(t)
	c, r := captureTable(t, newBus(t, url, time.Hour)), &recorder{}
	js := testkit.JetStream(t, url)
	_, err := js.CreateConsumer(t.Context(), c.stream.Name(), jetstream.ConsumerConfig{Durable: "recorder", Description: "the user's"})
	require.NoError(t, err)
	c.insert(2)

	r.follow(c)
	testkit.Eventually(t, "the follower names the clash", func() bool {
		return strings.Contains(c.bus.Parts.Part("recorder").Report().Error, "that tailrace did not make")
	})
	theirs, err := js.Consumer(t.Context(), c.stream.Name(), "recorder")
	require.NoError(t, err)
	require.Equal(t, "the user's", theirs.CachedInfo().Config.Description)

	require.NoError(t, js.DeleteConsumer(t.Context(), c.stream.Name(), "recorder"))
	c.await("recorder")
	require.Equal(t, numbered("c", 1, 2), r.events())
}
