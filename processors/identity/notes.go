package identity

import (
	"context"
	"fmt"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/internal/lib/seal"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// A reviewer's note is free text about people. It must not be readable once the source has deleted one of them, and yet
// must survive a reload that empties the tables for a while. So it is encrypted until all of those people are back:
//
//   - Each entry of an answer, in each profile's history, has a random key.
//   - When a member leaves or is renamed, Stage1 keeps a copy of its profile's keys in identity_note_keys. The copy
//     is sealed under the member's names, birth date and gender, which the store does not keep.
//   - When a profile's last row is deleted, Stage2 seals the answer's notes under all its keys together, and erases that profile's keys.
//   - When a member with those names is in the profile again, Stage2 opens the copy. Once no key is missing, it opens the notes.

const newNoteKey = `uuid_send(gen_random_uuid())`

func noteSecret(p *person.Person) []byte {
	return fmt.Appendf(nil, "%s\n%s\n%d\n%s", p.Keys.First, p.Keys.Last, p.Birth, p.Gender)
}

// copyNoteKeys takes the data that the members of each profile have just lost.
func (tx *storeTx) copyNoteKeys(ctx context.Context, key hashKey, lost map[int64][]string) error {
	if len(lost) == 0 {
		return nil
	}
	var (
		entry            noteEntry
		entries, lookups []int64
		copies           [][]byte
	)
	query := tx.Queue(`
		SELECT id, profile, note_key FROM identity_decisions d WHERE profile = ANY($1) AND note_key IS NOT NULL
		AND EXISTS (SELECT FROM identity_decisions WHERE answer = d.answer AND (note <> '' OR sealed_note IS NOT NULL) OFFSET 0)`, sortedKeys(lost))
	pgdb.Each(query, []any{&entry.id, &entry.profile, &entry.key}, func() error {
		for _, data := range slices.Compact(slices.Sorted(slices.Values(lost[entry.profile]))) {
			p := (&member{person: data}).decoded()
			entries, lookups, copies = append(entries, entry.id), append(lookups, key.lookup(&p)), append(copies, seal.Seal(noteSecret(&p), entry.key))
		}
		return nil
	})
	if err := tx.flush(ctx); err != nil || len(entries) == 0 {
		return err
	}
	tx.Queue(`INSERT INTO identity_note_keys (entry, lookup, sealed) SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bytea[])`, entries, lookups, copies)
	return nil
}

// noteEntry is what a row of identity_decisions has of an answer's note.
type noteEntry struct {
	id, profile int64
	note        string
	// key is nil while the profile's person is deleted, and sealed is nil unless the answer's notes are sealed.
	key, sealed []byte
	// copies are the sealed copies of a missing key.
	copies [][]byte
}

// keepNotes seals the notes about the round's deleted people, and opens those about
// people who are back. It must come before the history of emptied profiles is deleted.
func (o *outcome) keepNotes(ctx context.Context, tx *storeTx) error {
	var deleted, present []int64
	for _, number := range o.storedOnly(sortedKeys(o.evaluated)) {
		if o.isDeleted(number) {
			deleted = append(deleted, number)
		} else if o.anySealed {
			present = append(present, number)
		}
	}
	if len(deleted)+len(present) == 0 {
		return nil
	}
	var (
		answer int64
		row    noteEntry
	)
	answers := map[int64][]noteEntry{}
	query := tx.Queue(`
		SELECT answer, id, profile, note, note_key, sealed_note, ARRAY(SELECT sealed FROM identity_note_keys WHERE entry = d.id AND note_key IS NULL)
		FROM identity_decisions d WHERE answer = ANY(ARRAY(
			SELECT answer FROM identity_decisions WHERE profile = ANY($1) AND answer IS NOT NULL
			UNION SELECT answer FROM identity_decisions WHERE profile = ANY($2) AND sealed_note IS NOT NULL AND note_key IS NULL))
		ORDER BY id FOR UPDATE`, deleted, present)
	pgdb.Each(query, []any{&answer, &row.id, &row.profile, &row.note, &row.key, &row.sealed, &row.copies}, func() error {
		answers[answer], row = append(answers[answer], row), noteEntry{}
		return nil
	})
	if err := tx.flush(ctx); err != nil {
		return err
	}
	for _, entries := range answers {
		if !slices.ContainsFunc(entries, func(e noteEntry) bool { return e.note != "" || e.sealed != nil }) {
			continue
		}
		o.recoverKeys(entries)
		if slices.ContainsFunc(entries, func(e noteEntry) bool { return o.isDeleted(e.profile) }) {
			o.sealNotes(entries)
		} else {
			openNotes(entries)
		}
		for _, e := range entries {
			tx.Queue(`UPDATE identity_decisions SET (note, note_key, sealed_note) = ($3, $4, $5) WHERE profile = $1 AND id = $2`, e.profile, e.id, e.note, e.key, e.sealed)
		}
	}
	return nil
}

// isDeleted reports whether the round has found that the source has no row of a profile's person.
func (o *outcome) isDeleted(number int64) bool {
	p := o.evaluated[number]
	if p == nil || len(p.Records) > 0 {
		return false
	}
	successor, handled := o.successors[number]
	rejoined := p.membersMoved || handled && successor != number
	return !rejoined && !slices.ContainsFunc(o.absent[number], func(a *absence) bool { return !a.deletedAt.Valid })
}

// recoverKeys tries the members of the round's profiles on the copies of missing keys.
func (r *round) recoverKeys(entries []noteEntry) {
	for i := range entries {
		e, p := &entries[i], r.evaluated[entries[i].profile]
		for at := 0; p != nil && at < len(p.Records); at++ {
			for _, sealed := range e.copies {
				if e.key == nil {
					e.key, _ = seal.Open(noteSecret(&p.Records[at].Person), sealed)
				}
			}
		}
	}
}

// sealNotes takes one answer's entries. If they are sealed already, it erases a note that has been added since.
func (o *outcome) sealNotes(entries []noteEntry) {
	wasSealed := slices.ContainsFunc(entries, func(e noteEntry) bool { return e.sealed != nil })
	var secret []byte
	for _, e := range entries {
		secret = append(secret, e.key...)
	}
	for i := range entries {
		e := &entries[i]
		if !wasSealed {
			e.sealed = seal.Seal(secret, []byte(e.note))
		}
		if e.note = ""; e.sealed != nil && o.isDeleted(e.profile) {
			e.key = nil
		}
	}
}

// openNotes takes one answer's entries, and leaves them sealed if a key is missing.
func openNotes(entries []noteEntry) {
	var secret []byte
	for _, e := range entries {
		if e.sealed != nil {
			secret = append(secret, e.key...)
		}
	}
	for i := range entries {
		if note, opened := seal.Open(secret, entries[i].sealed); opened {
			entries[i].note, entries[i].sealed = string(note), nil
		}
	}
}

// deleteExpiredNoteKeys keeps a copy for identity.remember, or for as long as a member who may open it can come back.
func (s stage2) deleteExpiredNoteKeys(tx *storeTx) {
	tx.Queue(`
		DELETE FROM identity_note_keys WHERE ctid = ANY(ARRAY(
			SELECT ctid FROM identity_note_keys k WHERE at < now() - $1::interval AND NOT EXISTS (
				SELECT FROM identity_absent WHERE lookup = k.lookup AND (deleted_at IS NULL OR deleted_at >= now() - $1::interval) OFFSET 0)
			FOR UPDATE SKIP LOCKED))`, s.settings.RememberFor())
}
