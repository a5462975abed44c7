package crawl

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/sinks/console"
)

// letterKey names a verified record in a dead letter. It includes the record's time and a hash of its key. So the
// letter proves the crawl even after a temporary row is gone, and does not apply once the record is queued again.
func letterKey(t *dataType, record console.Record) string {
	return fmt.Sprintf("%s %d %s %x", t.name, record.ID, record.Queued, xxhash.Sum64String(string(record.Key)))
}

func parseLetterKey(key string) (typeName string, id uint64, ok bool) {
	_, err := fmt.Sscan(key, &typeName, &id)
	return typeName, id, err == nil
}

// Retry marks the record that a dead letter's key names, if it is still as it was verified.
func (j *Job) Retry(ctx context.Context, key string) error {
	if j.cfg.Shadow {
		return errors.New("crawl.shadow is set, so nothing is written; remove it, or drop the letter")
	}
	name, id, ok := parseLetterKey(key)
	if !ok {
		return fmt.Errorf("%q names no record; drop the letter instead", key)
	}
	types, err := j.typesNamed(ctx, name)
	if err != nil {
		return err
	}
	t := types[0]
	if err := cdc.Refusal(t.problems); err != nil {
		return err
	}
	stored, err := t.records().Fetch(ctx, []uint64{id})
	if err != nil || letterKey(t, stored[id].Record) != key {
		return err
	}
	_, err = t.records().Mark(ctx, []console.Record{stored[id].Record})
	return err
}

// recordLetters keeps track of the dead letters of records, so that each can be dropped
// once its record has been marked, queued again or deleted, by us or by anyone else.
type recordLetters struct {
	store consume.DeadLetters

	mu sync.Mutex
	// byRecord holds each record's letters by their keys.
	byRecord map[recordID]map[string]consume.DeadLetter
	// changed holds the records that have letters and must be read again. Each change adds one to the record's number.
	changed map[recordID]int
}

type recordID struct {
	t  *dataType
	id uint64
}

// loadLetters reads the letters that earlier runs have left. Their records may have changed since, so all count as changed.
func loadLetters(ctx context.Context, store consume.DeadLetters, types []*dataType) (*recordLetters, error) {
	letters := &recordLetters{store: store, byRecord: map[recordID]map[string]consume.DeadLetter{}, changed: map[recordID]int{}}
	stored, err := store.List(ctx)
	for _, letter := range stored {
		name, id, ok := parseLetterKey(letter.Key)
		at := slices.IndexFunc(types, func(t *dataType) bool { return t.name == name })
		if letter.Consumer == Name && ok && at >= 0 {
			letters.track(recordID{types[at], id}, letter)
		}
	}
	return letters, err
}

// track notes a stored letter. Its record may have changed just before, so it counts as changed.
func (r *recordLetters) track(record recordID, letter consume.DeadLetter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byRecord[record] == nil {
		r.byRecord[record] = map[string]consume.DeadLetter{}
	}
	r.byRecord[record][letter.Key] = letter
	r.changed[record]++
}

// add stores a letter for each record.
func (r *recordLetters) add(ctx context.Context, refused []refusedRecord) error {
	letters := make([]consume.DeadLetter, len(refused))
	for i, record := range refused {
		letters[i] = consume.KeyLetter(Name, letterKey(record.t, record.Record), record.cause)
	}
	if err := r.store.Add(ctx, letters...); err != nil {
		return err
	}
	for i, record := range refused {
		r.track(recordID{record.t, record.ID}, letters[i])
	}
	return nil
}

// noteChange records that a record has changed. It does nothing for one without letters, or if r is nil.
func (r *recordLetters) noteChange(t *dataType, id uint64) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if record := (recordID{t, id}); r.byRecord[record] != nil {
		r.changed[record]++
	}
}

// noteChangeOfAll is noteChange for every record of a data type.
func (r *recordLetters) noteChangeOfAll(t *dataType) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for record := range r.byRecord {
		if record.t == t {
			r.changed[record]++
		}
	}
}

// changesOf returns a copy of the entries of r.changed that belong to a data type.
func (r *recordLetters) changesOf(t *dataType) map[recordID]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	changes := maps.Clone(r.changed)
	maps.DeleteFunc(changes, func(record recordID, _ int) bool { return record.t != t })
	return changes
}

// dropObsolete reads the changed records, and drops the letters that no longer apply. It returns the records whose letters still do.
func (r *recordLetters) dropObsolete(ctx context.Context, t *dataType, changes map[recordID]int) (unmarked []candidate, err error) {
	var ids []uint64
	for record := range changes {
		ids = append(ids, record.id)
	}
	stored, err := t.records().Fetch(ctx, ids)
	if err != nil {
		return nil, err
	}

	obsolete := map[recordID][]consume.DeadLetter{}
	r.mu.Lock()
	for record := range changes {
		now := stored[record.id]
		for key, letter := range r.byRecord[record] {
			if now.Crawling && letterKey(t, now.Record) == key {
				unmarked = append(unmarked, candidate{Record: now.Record})
			} else {
				obsolete[record] = append(obsolete[record], letter)
			}
		}
	}
	r.mu.Unlock()

	var drops errgroup.Group
	drops.SetLimit(32)
	for record, letters := range obsolete {
		for _, letter := range letters {
			drops.Go(func() error { return r.drop(ctx, record, letter) })
		}
	}
	if err := drops.Wait(); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.changed, func(record recordID, number int) bool { return changes[record] == number })
	return unmarked, nil
}

func (r *recordLetters) drop(ctx context.Context, record recordID, letter consume.DeadLetter) error {
	if err := r.store.Drop(ctx, letter); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if letters := r.byRecord[record]; letters[letter.Key].At.Equal(letter.At) { // otherwise it was refused again meanwhile
		if delete(letters, letter.Key); len(letters) == 0 {
			delete(r.byRecord, record)
		}
	}
	return nil
}
