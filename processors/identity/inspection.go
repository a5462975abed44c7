package identity

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// inspection is some profiles, read whole for a person who is to judge or correct them. It holds
// them as a round of Stage2 does, so that a correction is decided and written by Stage2's own code.
type inspection struct {
	*round
	batch match.Batch
	// rejected holds the rows behind round.rejections.
	rejected []rejection
}

// inspect reads those of the profiles that exist, with all their members, ids, reviews and rejections.
func (s *database) inspect(ctx context.Context, tx *storeTx, numbers []int64, locking string) (*inspection, error) {
	in := &inspection{round: s.newRound(), batch: match.Batch{Thresholds: s.thresholds}}
	tx.readProfiles(numbers, locking, in.evaluated)
	pgdb.Scan(tx.Queue(`SELECT rounds, customers, secret FROM identity_totals`), &in.number, &in.batch.Customers, (*[]byte)(&in.key))
	tx.readMembers(numbers, in.evaluated)
	readAbsent(tx, "profile", numbers, func(a *absence) { in.absent[a.profile] = append(in.absent[a.profile], a) })
	in.ids = tx.readIDs(numbers)
	if err := tx.flush(ctx); err != nil {
		return nil, err
	}
	in.batch.Evaluate = withMembers(in.evaluated)
	valid, inherited, err := in.readEvidence(ctx, tx, &in.batch)
	in.rejected = slices.Concat(valid, inherited)
	return in, err
}

// profilesOf returns the profile of each customer. A retired id leads to the present customer.
func (tx *storeTx) profilesOf(ctx context.Context, customers ...int64) ([]int64, error) {
	var (
		customer, number int64
		shown            bool
	)
	profileOf, withdrawn := map[int64]int64{}, map[int64]bool{}
	query := tx.Queue(`
		SELECT customer, profile, (SELECT summary <> '' FROM identity_profiles WHERE profile = i.profile) AND EXISTS (SELECT FROM identity_members WHERE profile = i.profile OFFSET 0)
		FROM identity_ids i WHERE customer = ANY($1)`, customers)
	pgdb.Each(query, []any{&customer, &number, &shown}, func() error {
		profileOf[customer], withdrawn[customer] = number, !shown
		return nil
	})
	if err := tx.flush(ctx); err != nil {
		return nil, err
	}
	numbers := make([]int64, len(customers))
	for i, id := range customers {
		switch numbers[i] = profileOf[id]; {
		case numbers[i] == 0:
			return nil, fmt.Errorf("customer %d: %w; it never existed, or its last order is gone", id, ErrNotFound)
		case withdrawn[id]:
			return nil, fmt.Errorf("customer %d: %w; its last order is gone, and it returns under this id if the person does", id, ErrNotFound)
		}
	}
	return numbers, nil
}

// comparerWithin compares groups of one profile's records. Its results do not depend on which other profiles were read.
func (in *inspection) comparerWithin(p *profile, rulings ...match.Ruling) match.Comparer {
	batch := in.batch
	batch.Evaluate, batch.Rulings = []match.Profile{p.Profile}, rulings
	return match.NewComparer(batch)
}

// confirmationsByProfile leaves out the confirmations with the given ids.
func (in *inspection) confirmationsByProfile(except ...int64) map[int64][]match.Ruling {
	rulings := map[int64][]match.Ruling{}
	for _, review := range in.reviews {
		if review.confirmed && !slices.Contains(except, review.id) {
			rulings[review.profile] = append(rulings[review.profile], match.Ruling{Same: true, A: review.link.A, B: review.link.B})
		}
	}
	return rulings
}

// rejectionBetween returns the id of an answer, other than the given one, that keeps two profiles apart, or 0.
func (in *inspection) rejectionBetween(a, b *profile, except int64) int64 {
	inA, inB := personSet(a.Records), personSet(b.Records)
	ofA := map[rejectionSide]bool{}
	for _, row := range in.rejected {
		ofA[row.rejectionSide] = ofA[row.rejectionSide] || inA[row.personID]
	}
	for _, row := range in.rejected {
		if row.review != except && inB[row.personID] && ofA[rejectionSide{row.review, !row.a}] {
			return row.review
		}
	}
	return 0
}

func personIDs(records []match.Record) []string {
	ids := make([]string, len(records))
	for i := range records {
		ids[i] = records[i].PersonID
	}
	return ids
}

func personSet(records []match.Record) map[string]bool {
	set := make(map[string]bool, len(records))
	for i := range records {
		set[records[i].PersonID] = true
	}
	return set
}

// versionOf is a hash of what a page shows of some groups of records. An answer that
// carries it is refused if a record has since been added, removed, edited or moved.
func versionOf(groups ...[]match.Record) string {
	digest := xxhash.New()
	for _, records := range groups {
		var sum uint64 // so that the order of records does not matter
		for i := range records {
			r := &records[i]
			sum += xxhash.Sum64String(fmt.Sprintf("%q %q %q %q", r.OrderID, r.PersonID, r.Role, r.Person.Encode()))
		}
		fmt.Fprintln(digest, sum)
	}
	return strconv.FormatUint(digest.Sum64(), 36)
}
