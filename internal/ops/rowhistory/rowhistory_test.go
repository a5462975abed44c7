package rowhistory

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestKeysAreReadAsPeopleTypeThem(t *testing.T) {
	for key, typed := range map[cdc.Row]struct{ fits, misses []string }{
		`{"id":7}`:                                      {[]string{"7", " 7 ", "#7", "007", "'7'", "id=7", "ID: 7", `{"id": 7}`, "(7)", "7.0"}, []string{"70", "-7", "7, 7", "line=7", "7.5"}},
		`{"id":9007199254740993}`:                       {[]string{"9007199254740993", `{"id":9007199254740993}`}, []string{"9007199254740992"}},
		`{"order_id":7,"line":2}`:                       {[]string{"7,2", "7, 2", "(7, 2)", "7 2", "7/2", "[7,2]", "line=2, order_id=7", "order_id = 7 AND line = 2", "order_id=7"}, []string{"7", "2, 7", "line=7"}},
		`{"name":"Kos, Jan"}`:                           {[]string{"Kos, Jan", "kos, jan", `"Kos, Jan"`, "name='Kos, Jan'", "name=Kos, Jan"}, []string{"Kos"}},
		`{"a":"x, y","b":"O'Ż"}`:                        {[]string{"'x, y', O'Ż", `"x, y", 'o''ż'`}, []string{"x, y"}},
		`{"code":"a=b"}`:                                {[]string{"a=b", "code=a=b"}, []string{"b"}},
		`{"code":"PL  "}`:                               {[]string{"PL", "pl"}, []string{"P"}},
		`{"price":"10.50"}`:                             {[]string{"10.5", "10.50"}, []string{"105", "10"}},
		`{"id":3,"at":"2027-01-31T12:00:00Z"}`:          {[]string{"3, 2027-01-31 12:00:00", "3, 2027-01-31 12:00:00+00"}, []string{"3, 2027-01-31"}},
		`{"id":"0a0eebc9-9c0b-4ef8-bb6d-6bb9bd380a11"}`: {[]string{"0A0EEBC9-9C0B-4EF8-BB6D-6BB9BD380A11", "0a0eebc99c0b4ef8bb6d6bb9bd380a11"}, []string{"0a0eebc9"}},
		`{"id":"Cg7ryZwLTvi7bWu5vTgKEQ=="}`:             {[]string{"0a0eebc9-9c0b-4ef8-bb6d-6bb9bd380a11", "0x0A0EEBC99C0B4EF8BB6D6BB9BD380A11", "Cg7ryZwLTvi7bWu5vTgKEQ=="}, []string{"0x0a"}},
		"":                                              {nil, []string{"", "null", "7"}},
	} {
		for _, text := range typed.fits {
			assert.NotEqual(t, unlike, ParseKey(text).compare(key), "%q is %s", text, key)
		}
		for _, text := range typed.misses {
			assert.Equal(t, unlike, ParseKey(text).compare(key), "%q is not %s", text, key)
		}
	}
}

var items = cdc.TableName{Schema: "public", Name: "items"}

// journal is a stream to which a test adds events. The nth has the sequence n.
type journal struct {
	t      *testing.T
	stream *stream.Stream
	last   uint64
}

func newJournal(t *testing.T) *journal {
	url := testkit.InProcessNATS(t)
	bus, err := stream.NewBus(t.Context(), testkit.JetStream(t, url).Conn(), config.NATS{URL: url, Replicas: 1, History: time.Hour, MaxBytes: 1 << 30})
	require.NoError(t, err)
	require.NoError(t, bus.Stream("shop").Provision(t.Context()))
	return &journal{t: t, stream: bus.Stream("shop")}
}

func (j *journal) add(format string, args ...any) uint64 {
	body := "{" + fmt.Sprintf(format, args...) + `,"source":{"schema":"public","table":"items","position":"p"}}`
	subject := j.stream.Bus.Names.Table("shop", items)
	if j.last++; j.last%1000 != 0 {
		require.NoError(j.t, j.stream.Bus.JetStream.Conn().Publish(subject, []byte(body)))
		return j.last
	}
	ack, err := j.stream.Bus.JetStream.Publish(j.t.Context(), subject, []byte(body))
	require.NoError(j.t, err)
	require.Equal(j.t, j.last, ack.Sequence)
	return j.last
}

// flush adds other rows' events, until one has been acknowledged.
func (j *journal) flush() {
	for range 1000 - j.last%1000 {
		j.add(`"op":"u","key":{"id":-1},"before":null,"after":{"id":-1}`)
	}
}

func (j *journal) history(index *Index, typed string) (seqs []uint64) {
	row, err := index.Find(j.t.Context(), ParseKey(typed))
	require.NoError(j.t, err)
	require.NoError(j.t, row.Scan(j.t.Context(), stream.Range{From: 1, To: j.last}, func(event cdc.Event) error {
		seqs = append(seqs, event.Seq)
		return nil
	}))
	return seqs
}

// Rows are inserted, updated, given other keys and deleted at random, and their keys are used again.
func TestARowIsFollowedThroughItsKeys(t *testing.T) {
	t.Parallel()
	type life struct {
		keys   []int
		events []uint64
	}
	const keys = 6000
	j, random := newJournal(t), rand.New(rand.NewPCG(1, 2))
	var lives []*life
	alive := map[int]*life{}
	for j.last < 3*blockEvents+500 {
		id, other := random.IntN(keys), random.IntN(keys)
		switch row, dice := alive[id], random.IntN(4); {
		case row == nil:
			alive[id] = &life{[]int{id}, []uint64{j.add(`"op":"c","key":{"id":%d},"before":null,"after":{"id":%[1]d}`, id)}}
			lives = append(lives, alive[id])
		case dice == 0:
			row.events, alive[id] = append(row.events, j.add(`"op":"d","key":{"id":%d},"before":{"id":%[1]d},"after":null`, id)), nil
		case dice == 1 && alive[other] == nil:
			row.keys, alive[id], alive[other] = append(row.keys, other), nil, row
			row.events = append(row.events,
				j.add(`"op":"d","key":{"id":%d},"moved":true,"before":{"id":%[1]d},"after":null`, id),
				j.add(`"op":"c","key":{"id":%d},"old_key":{"id":%d},"before":null,"after":{"id":%[1]d}`, other, id))
		default:
			row.events = append(row.events, j.add(`"op":"u","key":{"id":%d},"before":null,"after":{"id":%[1]d}`, id))
		}
	}
	j.flush()

	index := NewIndex(j.stream, items)
	index.Patience = time.Nanosecond
	for range 3 {
		_, err := index.Find(t.Context(), ParseKey("1"))
		_, unfinished := errors.AsType[Unfinished](err)
		require.True(t, unfinished, "each search adds one block: %v", err)
	}
	slices.SortStableFunc(lives, func(a, b *life) int { return len(b.keys) - len(a.keys) })
	for _, id := range slices.Concat(lives[0].keys, lives[1].keys[:2], []int{keys}) {
		var want []uint64
		for _, row := range lives {
			if slices.Contains(row.keys, id) {
				want = append(want, row.events...)
			}
		}
		slices.Sort(want)
		assert.Equal(t, want, j.history(index, fmt.Sprint(id)), "row %d", id)
	}

	var falseAlarms int
	for id := range 1000 {
		if index.blocks[0].mayHold(inBoundary, reading{{value: fmt.Sprint(keys + id)}}) {
			falseAlarms++
		}
	}
	assert.Less(t, falseAlarms, 20)
	v, err := j.stream.View(t.Context())
	require.NoError(t, err)
	assert.Zero(t, v.Consumers, "the scans leave no consumer behind")
}

func TestChangesAreFoundAcrossTheStream(t *testing.T) {
	t.Parallel()
	j := newJournal(t)
	j.add(`"op":"t","key":null,"before":null,"after":null`)
	created := j.add(`"op":"c","key":{"id":"abc"},"before":null,"after":{"id":"abc","n":1,"doc":null,"big":"old"}`)
	capital := j.add(`"op":"c","key":{"id":"ABC"},"before":null,"after":{"id":"ABC","n":9}`)
	for range 3 {
		j.flush()
	}
	updated := j.add(`"op":"u","key":{"id":"abc"},"before":null,"after":{"id":"abc","n":2,"doc":null},"unchanged":["big"],"json_null":["doc"]`)
	left := j.add(`"op":"d","key":{"id":"abc"},"moved":true,"before":{"id":"abc"},"after":null`)
	arrived := j.add(`"op":"c","key":{"id":"x"},"old_key":{"id":"abc"},"before":null,"after":{"id":"x","n":2,"doc":null,"big":"new","added":1},"json_null":["doc"]`)
	resync := j.add(`"op":"t","key":null,"resync":true,"before":null,"after":null`)
	deleted := j.add(`"op":"d","key":{"id":"x"},"before":{"id":"x"},"after":null`)
	orphan := j.add(`"op":"u","key":{"id":"y"},"before":null,"after":{"id":"y","n":2}`)
	keyless := j.add(`"op":"u","key":null,"before":{"a":1,"b":1},"after":{"a":1,"b":2}`)
	j.flush()

	index := NewIndex(j.stream)
	whole := []uint64{created, updated, left, arrived, resync, deleted}
	assert.Equal(t, whole, j.history(index, "abc"))
	assert.Equal(t, whole, j.history(index, "X"))
	assert.Equal(t, []uint64{capital, resync}, j.history(index, "ABC"))

	for seq, want := range map[uint64]string{
		created: `id >"abc", n >1, doc >NULL, big >"old"`,
		updated: `n 1>2, doc NULL>null`,
		arrived: `id "abc">"x", big "old">"new", added NULL>1`,
		deleted: `id "x">, n 2>, doc null>, big "new">, added 1>`,
		orphan:  `id >"y", n >2`,
		keyless: `b 1>2`,
	} {
		event, err := j.stream.History().Event(t.Context(), seq)
		require.NoError(t, err)
		change, err := index.ChangeOf(t.Context(), event)
		require.NoError(t, err)
		var differences []string
		for _, c := range change.Columns {
			if c.Old != c.New {
				differences = append(differences, fmt.Sprintf("%s %s>%s", c.Name, c.Old, c.New))
			}
		}
		assert.Equal(t, want, strings.Join(differences, ", "))
	}
}
