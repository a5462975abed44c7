package identity

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// Reviews is the queue of merges that a person is to judge.
type Reviews struct{ *database }

// Review is a merge that was made on evidence too weak to go unseen.
type Review struct {
	ID int64 `json:"id"`
	// Customer is the present id of the merged customer.
	Customer int64          `json:"customer_id"`
	At       time.Time      `json:"at"`
	Score    float64        `json:"score"`
	Reasons  []match.Reason `json:"reasons"`
	A        Side           `json:"a"`
	B        Side           `json:"b"`
}

// storedReview is a row of identity_reviews.
type storedReview struct {
	id, profile          int64
	confirmed, suspended bool
	link                 match.Link
}

// isOpen is the condition for a review that awaits an answer.
const isOpen = `NOT confirmed AND NOT suspended`

// Side is one of the two people of a review: how they would look as a customer, with id 0, and where they appear.
type Side struct {
	Summary     analytics.Customer `json:"summary"`
	Appearances []Appearance       `json:"appearances"`
}

func sideOf(p *profile, personIDs []string) Side {
	var side match.Profile
	for _, record := range p.Records {
		if slices.Contains(personIDs, record.PersonID) {
			side.Records = append(side.Records, record)
		}
	}
	return Side{customerOf(0, side.Summary()), appearances(side.Records)}
}

// List returns up to limit of the waiting reviews whose ids are above after, oldest first.
func (s Reviews) List(ctx context.Context, after int64, limit int) ([]Review, error) {
	reviews := []Review{}
	err := s.read(ctx, func(tx *storeTx) error {
		var (
			row     storedReview
			made    time.Time
			stored  []storedReview
			numbers []int64
		)
		query := tx.Queue(`SELECT id, profile, made, link FROM identity_reviews WHERE id > $1 AND `+isOpen+` ORDER BY id LIMIT $2`, after, limit)
		pgdb.Each(query, []any{&row.id, &row.profile, &made, &row.link}, func() error {
			reviews = append(reviews, Review{ID: row.id, At: made, Score: row.link.Score, Reasons: row.link.Reasons})
			stored, numbers, row = append(stored, row), append(numbers, row.profile), storedReview{}
			return nil
		})
		if err := tx.flush(ctx); err != nil {
			return err
		}
		profiles := map[int64]*profile{}
		tx.readProfiles(numbers, "", profiles)
		tx.readMembers(numbers, profiles)
		if err := tx.flush(ctx); err != nil {
			return err
		}
		for i, row := range stored {
			p := profiles[row.profile]
			reviews[i].Customer, reviews[i].A, reviews[i].B = p.customer, sideOf(p, row.link.A), sideOf(p, row.link.B)
		}
		return nil
	})
	return reviews, err
}

// Confirm keeps a merge and takes it off the queue. The refresh will not undo it.
func (s Reviews) Confirm(ctx context.Context, id int64) error {
	return s.answer(ctx, id, Confirmed, func(tx *storeTx, _ storedReview) {
		tx.Queue(`UPDATE identity_reviews SET confirmed = true WHERE id = $1`, id)
	})
}

// rejectSides records a rejection of the persons on a review's two sides. It includes the members that came
// after the merge with the very data of one side. The split would otherwise be free to leave them with the other.
const rejectSides = `
	WITH members AS (SELECT person_id, order_id, fingerprint FROM identity_members WHERE profile = $2),
	named AS (SELECT unnest($3::text[]) AS person_id, true AS a UNION ALL SELECT unnest($4::text[]), false),
	sides AS (SELECT fingerprint, bool_or(a) AS a FROM members JOIN named USING (person_id) GROUP BY fingerprint HAVING bool_or(a) = bool_and(a))
	INSERT INTO identity_rejections (person_id, order_id, review, side_a)
	SELECT person_id, coalesce(order_id, ''), $1::bigint, a FROM named LEFT JOIN members USING (person_id)
	UNION ALL SELECT person_id, order_id, $1, a FROM members JOIN sides USING (fingerprint)
	ON CONFLICT DO NOTHING`

// Reject has Stage2 undo a merge, and keeps its two sides apart for good. Without a bus,
// Stage2 finds the work by itself within seconds.
func (s Reviews) Reject(ctx context.Context, bus *stream.Bus, id int64) error {
	var work workList
	err := s.answer(ctx, id, Rejected, func(tx *storeTx, review storedReview) {
		tx.Queue(`DELETE FROM identity_reviews WHERE id = $1`, id)
		tx.Queue(rejectSides, id, review.profile, review.link.A, review.link.B)
		tx.markArchivesStale([]int64{review.profile})
		work = workList{{stage: Stage2, key: profileKey(review.profile)}}
		tx.addPending(work)
	})
	if err == nil && bus != nil {
		logUnannounced(ctx, announce(ctx, bus, work))
	}
	return err
}

func (tx *storeTx) readReviews(profiles []int64, visit func(storedReview)) {
	var review storedReview
	query := tx.Queue(`SELECT id, profile, confirmed, suspended, link FROM identity_reviews WHERE profile = ANY($1)`, profiles)
	pgdb.Each(query, []any{&review.id, &review.profile, &review.confirmed, &review.suspended, &review.link}, func() error {
		visit(review)
		review = storedReview{}
		return nil
	})
}

// dropConfirmations deletes the confirmations of members whose name or birth date has changed, since the reviewer saw other data.
func (tx *storeTx) dropConfirmations(renamed []member) {
	c := columnsOf(renamed)
	tx.Queue(`DELETE FROM identity_reviews WHERE profile = ANY($1) AND confirmed AND ((link->'a') || (link->'b')) ?| $2`, c.profiles, c.personIDs)
}

var errReviewMoved = errors.New("the review went to another profile")

// answer records a reviewer's answer while holding the lock of the review's profile.
func (s Reviews) answer(ctx context.Context, id int64, kind Kind, record func(*storeTx, storedReview)) error {
	work := func(tx *storeTx) error {
		var locked int64
		review := storedReview{id: id}
		const waiting = ` FROM identity_reviews WHERE id = $1 AND ` + isOpen
		pgdb.Each(tx.Queue(`UPDATE identity_profiles SET version = version + 1 WHERE profile = (SELECT profile`+waiting+`) RETURNING profile`, id),
			[]any{&locked}, func() error { return nil })
		pgdb.Scan(tx.Queue(`SELECT profile, link`+waiting, id), &review.profile, &review.link)
		switch err := tx.flush(ctx); {
		case errors.Is(err, pgx.ErrNoRows):
			return fmt.Errorf("review %d: %w; it has been answered, or its people are no longer one customer", id, ErrNotFound)
		case err != nil:
			return err
		case review.profile != locked:
			return errReviewMoved
		}
		record(tx, review)
		tx.recordDecisions([]decision{{review.profile, kind, review.link}})
		return nil
	}
	err := s.write(ctx, work)
	for errors.Is(err, errReviewMoved) {
		err = s.write(ctx, work)
	}
	if err == nil {
		decisionCounts{kind: 1}.report()
	}
	return err
}
