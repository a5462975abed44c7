package crawl

import (
	"maps"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

func TestIndexAgreesWithAList(t *testing.T) {
	ids, parents := rapid.SampledFrom([]uint64{0, 1, 2, 3, 1<<32 + 1, 1<<63 + 1}), rapid.SampledFrom([]uint64{1, 2, 1<<32 + 1})
	keys := rapid.SampledFrom([]console.Key{"", "a", "b"})
	times := rapid.SampledFrom([]mysqldb.Instant{mysqldb.NoTime, 1, 2, 3})
	rapid.Check(t, func(t *rapid.T) {
		x, list, seen := newIndex(), map[uint64]console.Record{}, map[uint64]bool{}
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				r := console.Record{ID: ids.Draw(t, "id"), Parent: parents.Draw(t, "parent"), Key: keys.Draw(t, "key"), Queued: times.Draw(t, "queued")}
				x.put(r)
				list[r.ID], seen[r.ID] = r, true
			},
			"remove": func(t *rapid.T) {
				id := ids.Draw(t, "id")
				x.remove(id)
				delete(list, id)
			},
			"rekey": func(t *rapid.T) {
				parent, key := parents.Draw(t, "parent"), keys.Draw(t, "key")
				x.rekey(parent, key)
				for id, r := range list {
					if r.Parent == parent && (r.Key != key || x.entryOf(r).state == fresh) {
						r.Key = key
						list[id], seen[id] = r, true
					}
				}
			},
			"begin snapshot": func(*rapid.T) {
				x.beginSnapshot()
				clear(seen)
			},
			"end snapshot": func(*rapid.T) {
				x.endSnapshot()
				maps.DeleteFunc(list, func(id uint64, _ console.Record) bool { return !seen[id] })
			},
			"": func(t *rapid.T) {
				key, crawled := keys.Draw(t, "key"), times.Draw(t, "crawled")
				var want, got []console.Record
				for _, r := range list {
					if key != "" && r.Key == key && r.Queued > 0 && crawled > r.Queued {
						want = append(want, r)
					}
				}
				x.match(key, crawled, func(r console.Record) {
					got = append(got, r)
					x.setState(r, waiting)
				})
				require.ElementsMatch(t, want, got)
				require.Equal(t, len(list), x.size())
				require.LessOrEqual(t, max(len(x.byID.first), len(x.byKey.first), len(x.byParent.first)), len(list))
			},
		})
	})
}

func TestRowCacheKeepsARowUntilItsTimeHasPassed(t *testing.T) {
	at := func(d time.Duration) mysqldb.Instant { return mysqldb.Instant(noon.Add(d).UnixMicro()) }
	m := rowCache{span: 10 * time.Minute, maxBytes: 1 << 30}
	usual, ahead, absurd := typedKey{key: "usual"}, typedKey{key: "ahead"}, typedKey{key: "absurd"}
	m.add(usual, at(0), noon, stream.Cursor{Seq: 1})
	m.add(usual, at(-time.Hour), noon, stream.Cursor{Seq: 2})
	m.add(ahead, at(9*time.Hour), noon.Add(5*time.Minute), stream.Cursor{Seq: 3})
	m.add(absurd, at(10_000*time.Hour), noon.Add(10*time.Minute), stream.Cursor{Seq: 4})
	applied := stream.Cursor{Seq: 5}

	m.expire(noon.Add(9 * time.Minute))
	assert.Equal(t, at(0), m.latest(usual))
	assert.EqualValues(t, 1, m.resume(applied).Seq)

	m.expire(noon.Add(9 * time.Hour))
	assert.Equal(t, mysqldb.NoTime, m.latest(usual))
	assert.Equal(t, at(9*time.Hour), m.latest(ahead))
	assert.EqualValues(t, 3, m.resume(applied).Seq)

	m.expire(noon.Add(25 * time.Hour))
	assert.Zero(t, m.size())
	assert.Equal(t, applied, m.resume(applied))
}

func TestRowCacheIsBounded(t *testing.T) {
	now := time.Now()
	m := rowCache{span: time.Hour, maxBytes: 1000}
	for i := range maxCachedRows + 1 {
		m.add(typedKey{key: console.Key(strconv.Itoa(i))}, 1, now, stream.Cursor{})
	}
	require.True(t, m.full())
	m.makeRoom()
	assert.False(t, m.full())
	assert.Equal(t, mysqldb.NoTime, m.latest(typedKey{key: "0"}))
	assert.EqualValues(t, 1, m.latest(typedKey{key: console.Key(strconv.Itoa(maxCachedRows))}))

	m.bytesRead += 1001
	assert.True(t, m.full(), "it keeps too much of the stream")
}
