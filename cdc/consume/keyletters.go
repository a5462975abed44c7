package consume

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc/stream"
)

// letterIndex knows which of a consumer's keys have dead letters, so that a batch with none costs no request.
type letterIndex struct {
	letters  DeadLetters
	consumer string

	mu sync.Mutex
	// revisions maps each letter's id to its revision in the bucket, and latest is the highest seen.
	revisions map[string]uint64
	latest    uint64
}

// watchLetters returns once the index is complete, and keeps it up to date until ctx ends.
func watchLetters(ctx context.Context, letters DeadLetters, consumer string) (*letterIndex, error) {
	watcher, err := letters.bus.DeadLetters.WatchAll(ctx, jetstream.MetaOnly())
	if err != nil {
		return nil, err
	}
	index := &letterIndex{letters: letters, consumer: consumer, revisions: map[string]uint64{}}
	complete := make(chan struct{})
	go func() {
		done := sync.OnceFunc(func() { close(complete) })
		defer done()
		for entry := range watcher.Updates() {
			if entry == nil {
				done()
			} else if consumerOf(entry.Key()) == consumer {
				index.note(entry.Key(), entry.Revision(), entry.Operation() == jetstream.KeyValuePut)
			}
		}
	}()
	select {
	case <-complete:
		return index, nil
	case <-time.After(stream.RequestTimeout):
		return index, nil // the letters that it has not seen yet stay until their keys come by again
	}
}

// note records that a letter was stored or removed, unless something later is known of it.
func (x *letterIndex) note(id string, revision uint64, exists bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.latest = max(x.latest, revision)
	switch {
	case revision < x.revisions[id]:
	case exists:
		x.revisions[id] = revision
	default:
		delete(x.revisions, id)
	}
}

// refuse stores letters, and notes them at once: the watcher may not hear of them until the next batch is over.
func (x *letterIndex) refuse(ctx context.Context, causes map[string]error) error {
	var letters []DeadLetter
	for key, cause := range causes {
		letters = append(letters, KeyLetter(x.consumer, key, cause))
	}
	return x.letters.add(ctx, letters, func(id string, revision uint64) { x.note(id, revision, true) })
}

// KeyLetters lets a worker keep the dead letters of one batch's keys up to date. Call its
// methods before recording that the keys are no longer pending, so that `wait` counts the letters rightly.
type KeyLetters struct {
	index *letterIndex
	// before is the latest revision when the batch began. A later letter is about newer data than the batch read.
	before uint64
}

func (x *letterIndex) beginBatch() KeyLetters {
	x.mu.Lock()
	defer x.mu.Unlock()
	return KeyLetters{x, x.latest}
}

// Refuse makes dead letters of keys, each with its cause. A worker that can tell which
// keys are to blame uses it, which is much quicker than having the batch bisected.
func (k KeyLetters) Refuse(ctx context.Context, causes map[string]error) error {
	return k.index.refuse(ctx, causes)
}

// Succeed drops the dead letters that these keys had, since their work has now been done.
func (k KeyLetters) Succeed(ctx context.Context, keys []string) error {
	var drops errgroup.Group
	drops.SetLimit(lettersAtOnce)
	for id, revision := range k.stored(keys) {
		drops.Go(func() error { return k.index.letters.dropRevision(ctx, id, revision) })
	}
	return drops.Wait()
}

// stored returns the revisions, by id, of the letters that the keys had when the batch began.
func (k KeyLetters) stored(keys []string) map[string]uint64 {
	k.index.mu.Lock()
	defer k.index.mu.Unlock()
	if len(k.index.revisions) == 0 {
		return nil
	}
	found := map[string]uint64{}
	for _, key := range keys {
		id := letterID(k.index.consumer, key)
		if revision, ok := k.index.revisions[id]; ok && revision <= k.before {
			found[id] = revision
		}
	}
	return found
}
