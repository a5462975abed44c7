package identity

import (
	"context"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Several people can work on the queue at once. Each is assigned a review that nobody
// else has, and it is reserved for them for as long as their page asks again. Reservations are in the store,
// so they work across copies of `run`. They only steer: anybody may answer any review.
//
// A holder is any text that tells one browser tab from another. With an empty holder, a review is only read.

// reservedFor is how long a reservation lasts without renewal. It lets a reviewer look
// something up in another window, while their page is hidden and does not renew it.
const reservedFor = `interval '3 minutes'`

// isFreeFor is the condition that a review is reserved for nobody but holder $1.
const isFreeFor = `(dealt_to IN ('', $1) OR dealt_until < now())`

// reservedProfiles lists the profiles with a review that is reserved for others. An answer there changes the sides of its other reviews.
const reservedProfiles = `SELECT profile FROM identity_reviews WHERE dealt_to <> '' AND dealt_to <> $1 AND dealt_until >= now() AND ` + isOpen

// Deal gives the holder the next free review after an id, starting over at the end, in place of the one that they had. It returns 0 if none is free.
func (s Reviews) Deal(ctx context.Context, holder string, after int64) (id int64, err error) {
	err = s.write(ctx, func(tx *storeTx) error {
		for _, from := range []int64{after, 0} {
			var found []int64
			pgdb.Scan(tx.Queue(`
				SELECT ARRAY(SELECT id FROM identity_reviews WHERE id > $2 AND `+isOpen+` AND `+isFreeFor+` AND profile <> ALL(ARRAY(`+reservedProfiles+`))
					ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)`, holder, from), &found)
			if err := tx.flush(ctx); err != nil {
				return err
			}
			if len(found) > 0 {
				id = found[0]
				break
			}
		}
		tx.reserveReview(holder, id)
		return nil
	})
	return id, err
}

// reserveReview gives the holder one review, if it is free, and frees any other that they had.
func (tx *storeTx) reserveReview(holder string, id int64) {
	if holder != "" {
		tx.Queue(`UPDATE identity_reviews SET dealt_to = '' WHERE dealt_to <> '' AND dealt_to = $1 AND id <> $2`, holder, id)
		tx.Queue(`UPDATE identity_reviews SET (dealt_to, dealt_until) = ($1, now() + `+reservedFor+`) WHERE id = $2 AND `+isOpen+` AND `+isFreeFor, holder, id)
	}
}

// ReviewState is where one review stands. With neither a Review nor an Answer, it does not exist or needs no answer any more.
type ReviewState struct {
	// Review is set while it awaits an answer, and Taken if it is reserved for somebody else.
	Review *Review `json:"review,omitempty"`
	Taken  bool    `json:"taken,omitempty"`
	Answer *Answer `json:"answer,omitempty"`
}

// Open returns the state of a review, and reserves it for the holder if it is free.
func (s Reviews) Open(ctx context.Context, holder string, id int64) (state ReviewState, err error) {
	err = s.write(ctx, func(tx *storeTx) error {
		tx.Queue(`SET LOCAL synchronous_commit = off`) // a lost reservation costs nothing
		tx.reserveReview(holder, id)
		return nil
	})
	if err != nil {
		return state, err
	}
	err = s.read(ctx, func(tx *storeTx) error {
		pgdb.Scan(tx.Queue(`SELECT EXISTS (SELECT FROM identity_reviews WHERE id = $2 AND `+isOpen+` AND NOT `+isFreeFor+`)`, holder, id), &state.Taken)
		reviews, err := s.readOpen(ctx, tx, []int64{id})
		if err != nil {
			return err
		}
		if len(reviews) > 0 {
			state.Review = &reviews[0]
			return nil
		}
		answers, err := tx.readAnswers(ctx, []int64{id})
		if len(answers) > 0 {
			state.Answer = &answers[0]
		}
		return err
	})
	return state, err
}
