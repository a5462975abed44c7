// Package sweep tries customer matching on a sample. It reads the sample from a CSV file or a
// table, and passes it through the live pipeline's own stages in a scratch schema of the store.
package sweep

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/processors/identity"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// batchSize is how many persons are stored at once. An interruption loses at most that much work.
const batchSize = 4000

// Run matches the sample's persons, calling progress with the number done, and hands the result
// to save. Until save succeeds the work stays in the store, and a Run of the same sample resumes it.
func (s *Sample) Run(ctx context.Context, progress func(done int), save func(*Result) error) error {
	scratch, cursor, err := s.open(ctx)
	if err != nil {
		return fmt.Errorf("identity.store: %w", err)
	}
	defer scratch.Close()

	err = s.feed(ctx, scratch, cursor, progress)
	if errors.Is(err, consume.ErrCursorMoved) {
		return errors.New("another sweep of this sample is running; let it finish")
	}
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	if err != nil {
		return fmt.Errorf("%w; the same command will resume", err)
	}
	result, err := s.collect(ctx, scratch)
	if err != nil {
		return err
	}
	if err := save(result); err != nil {
		return err
	}
	return scratch.Drop(ctx)
}

// schema names the scratch schema after the file or table, so that a sweep of an edited sample replaces what an earlier one left.
func (s *Sample) schema() string {
	return fmt.Sprintf("tailrace_sweep_%016x", xxhash.Sum64String(s.origin))
}

// cursor says how many persons a sweep has stored, and of which sample and settings.
type cursor struct {
	fingerprint string
	done        int
}

func (c cursor) String() string {
	if c.done == 0 {
		return ""
	}
	return c.fingerprint + ":" + strconv.Itoa(c.done)
}

// fingerprint is a hash of all that the result depends on: the rows and the settings.
func (s *Sample) fingerprint() (string, error) {
	settings, err := json.Marshal([]any{s.settings.Roles, s.settings.Thresholds, s.settings.SoldStatus, s.layout})
	digest := xxhash.New()
	_, _ = digest.Write(settings) // a hash cannot fail
	for _, r := range s.rows {
		_, _ = digest.WriteString(r.packed + "\x00")
	}
	return strconv.FormatUint(digest.Sum64(), 16), err
}

func (s *Sample) open(ctx context.Context) (*identity.Scratch, cursor, error) {
	fingerprint, err := s.fingerprint()
	if err != nil {
		return nil, cursor{}, err
	}
	scratch, err := identity.OpenScratch(ctx, *s.settings, s.schema())
	if err != nil {
		return nil, cursor{}, err
	}
	stored, err := scratch.Cursor(ctx)
	if err == nil && stored == "" {
		return scratch, cursor{fingerprint, 0}, nil
	}
	if digits, unchanged := strings.CutPrefix(stored, fingerprint+":"); unchanged {
		done, _ := strconv.Atoi(digits) // cursor.String wrote them
		zerolog.Ctx(ctx).Info().Int("done", done).Msg("resuming an interrupted sweep")
		return scratch, cursor{fingerprint, done}, nil
	}
	defer scratch.Close()
	if err != nil {
		return nil, cursor{}, err
	}
	zerolog.Ctx(ctx).Info().Msg("the sample or the settings changed since the interrupted sweep; starting afresh")
	if err := scratch.Drop(ctx); err != nil {
		return nil, cursor{}, err
	}
	return s.open(ctx)
}

func (s *Sample) feed(ctx context.Context, scratch *identity.Scratch, at cursor, progress func(int)) error {
	rows := s.byOrder()
	for {
		// The stages run first, to finish what an interrupted run had stored.
		if err := scratch.RunStages(ctx); err != nil {
			return err
		}
		progress(at.done)
		if at.done == len(rows) {
			return nil
		}
		next := cursor{at.fingerprint, min(at.done+batchSize, len(rows))}
		if err := scratch.Feed(ctx, s.persons(rows[at.done:next.done]), at.String(), next.String()); err != nil {
			return err
		}
		at = next
	}
}

// byOrder brings each order's rows together, as they are apart in a sheet sorted by name.
func (s *Sample) byOrder() []row {
	firstLine := map[string]int{}
	sortKey := make(map[int]int, len(s.rows))
	for _, r := range s.rows {
		f := r.fields()
		order := orderOf(&f)
		firstLine[order] = cmp.Or(firstLine[order], r.line)
		sortKey[r.line] = firstLine[order]
	}
	return slices.SortedStableFunc(slices.Values(s.rows), func(a, b row) int { return sortKey[a.line] - sortKey[b.line] })
}

// orderOf gives a person without an order one of their own.
func orderOf(f *fields) string { return cmp.Or(f[orderID], "of person "+f[personID]) }

func (s *Sample) persons(rows []row) []identity.SamplePerson {
	persons := make([]identity.SamplePerson, 0, len(rows))
	for _, r := range rows {
		f := r.fields()
		if !s.sold(&f) {
			continue
		}
		at, _ := time.Parse(time.RFC3339, f[orderedAt]) // zero if there is none
		persons = append(persons, identity.SamplePerson{
			PersonID: f[personID], OrderID: orderOf(&f), OrderedAt: at, Role: f[role],
			Raw: person.Raw{
				FirstName: f[firstName], LastName: f[lastName], Gender: f[gender], BirthDate: f[birthDate], Email: f[email],
				Phone: f[phone], Street: f[street], PostalCode: f[postalCode], City: f[city], LDE: f[ldeID],
			},
		})
	}
	return persons
}
