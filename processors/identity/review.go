package identity

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// Reviews is the queue of merges that a person is to judge. A Corrector answers them.
type Reviews struct{ *database }

// Review is a merge that was made on evidence too weak to go unseen. Its two sides hold all of the
// customer's appearances, divided as a rejection would divide them. Its figures are those of the merge.
type Review struct {
	ID int64 `json:"id"`
	// Customer is the present id of the merged customer.
	Customer int64     `json:"customer_id"`
	At       time.Time `json:"at"`
	Comparison
}

// storedReview is a row of identity_reviews.
type storedReview struct {
	id, profile          int64
	confirmed, suspended bool
	link                 match.Link
	made                 time.Time
	// lapsedAt is set if an edit has ended the review. It then counts as suspended and not as confirmed.
	lapsedAt pgtype.Timestamptz
}

// isOpen is the condition for a review that awaits an answer.
const isOpen = `NOT confirmed AND NOT suspended`

// List returns up to limit of the waiting reviews whose ids are above after, oldest first.
func (s Reviews) List(ctx context.Context, after int64, limit int) ([]Review, error) {
	const page = 500
	reviews := []Review{}
	for len(reviews) < limit {
		var ids []int64
		err := s.read(ctx, func(tx *storeTx) error {
			pgdb.Scan(tx.Queue(`SELECT ARRAY(SELECT id FROM identity_reviews WHERE id > $1 AND `+isOpen+` ORDER BY id LIMIT $2)`, after, min(limit-len(reviews), page)), &ids)
			if err := tx.flush(ctx); err != nil {
				return err
			}
			more, err := s.readOpen(ctx, tx, ids)
			reviews = append(reviews, more...)
			return err
		})
		if err != nil || len(ids) == 0 {
			return reviews, err
		}
		after = ids[len(ids)-1]
	}
	return reviews, nil
}

// readOpen returns those of the reviews that await an answer, in the order of their ids.
func (s Reviews) readOpen(ctx context.Context, tx *storeTx, ids []int64) ([]Review, error) {
	var (
		id, number int64
		made       time.Time
	)
	madeAt, numbers := map[int64]time.Time{}, map[int64]bool{}
	pgdb.Each(tx.Queue(`SELECT id, profile, made FROM identity_reviews WHERE id = ANY($1) AND `+isOpen, ids), []any{&id, &number, &made}, func() error {
		madeAt[id], numbers[number] = made, true
		return nil
	})
	if err := tx.flush(ctx); err != nil || len(madeAt) == 0 {
		return nil, err
	}
	e, err := s.explain(ctx, tx, sortedKeys(numbers))
	if err != nil {
		return nil, err
	}
	var reviews []Review
	confirmations := e.confirmationsByProfile()
	for _, review := range e.reviews {
		at, wanted := madeAt[review.id]
		if !wanted {
			continue
		}
		if sides, whole := e.sidesOf(review, confirmations); whole {
			p := e.evaluated[review.profile]
			c := e.comparison(e.comparerWithin(p), sides[0], sides[1])
			c.Conclusion = whyInQueue(c, review.link, s.thresholds)
			c.Score, c.Reasons = review.link.Score, review.link.Reasons
			reviews = append(reviews, Review{review.id, p.customer, at, c})
		}
	}
	slices.SortFunc(reviews, func(a, b Review) int { return cmp.Compare(a.ID, b.ID) })
	return reviews, nil
}

// sidesOf divides all the records of a review's profile between its two sides.
// A side is empty if its last member has just left, and Stage2 has yet to suspend the review.
func (in *inspection) sidesOf(review storedReview, confirmations map[int64][]match.Ruling) (sides [][]match.Record, whole bool) {
	p := in.evaluated[review.profile]
	if len(p.Records) == 0 {
		return nil, false
	}
	sides = in.comparerWithin(p, confirmations[p.ID]...).Divide(p.Records, [][]string{review.link.A, review.link.B})
	return sides, len(sides[0]) > 0 && len(sides[1]) > 0
}

func errNotOpen(id int64) error {
	return fmt.Errorf("review %d: %w; it has been answered, or its people are no longer one customer", id, ErrNotFound)
}

// whyNotOpen names the author, if the review has been answered.
func (tx *storeTx) whyNotOpen(ctx context.Context, id int64) error {
	answers, err := tx.readAnswers(ctx, []int64{id})
	if err != nil || len(answers) == 0 || answers[0].Undone != nil {
		return cmp.Or(err, errNotOpen(id))
	}
	return answeredError{answers[0]}
}

// answeredError is the ErrNotFound for a review that has left the queue by an answer.
type answeredError struct{ answer Answer }

func (e answeredError) Unwrap() error { return ErrNotFound }

func (e answeredError) Error() string {
	return fmt.Sprintf("review %d has been answered already: it was %s by %s", e.answer.ID, e.answer.Kind, cmp.Or(e.answer.By, "a reviewer"))
}

func (tx *storeTx) readReviews(profiles []int64, visit func(storedReview)) {
	tx.readReviewsWhere("", profiles, visit)
}

func (tx *storeTx) readReviewsWhere(condition string, profiles []int64, visit func(storedReview)) {
	var review storedReview
	query := tx.Queue(`SELECT id, profile, confirmed AND lapsed_at IS NULL, suspended, link, made, lapsed_at FROM identity_reviews WHERE profile = ANY($1)`+condition, profiles)
	pgdb.Each(query, []any{&review.id, &review.profile, &review.confirmed, &review.suspended, &review.link, &review.made, &review.lapsedAt}, func() error {
		visit(review)
		review = storedReview{}
		return nil
	})
}
