package identity

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// An answer has two halves. Its effect is a confirmed row of identity_reviews, or rows of identity_rejections,
// which Stage2 obeys. Its record is a row of identity_decisions in the history of each profile that it concerns.
// The record of an imported verdict is in identity_verdicts instead, since its persons may have no profile yet.

// Answer is what a person has decided: an answer to a review, under the review's id, or a merge or split by hand.
type Answer struct {
	ID   int64 `json:"id"`
	Kind Kind  `json:"kind"`
	Signature
	// InForce says that the answer still applies, and so can be undone. It
	// does not if it was undone or overruled, or if its people were renamed or erased.
	InForce bool       `json:"in_force"`
	Undone  *Signature `json:"undone,omitempty"`
	// Customers are those that it concerns, as they are now.
	Customers []analytics.Customer `json:"customers"`
}

// Signature says who decided something, when and why. By is empty for an answer from before authors were recorded.
type Signature struct {
	At   time.Time `json:"at"`
	By   string    `json:"by,omitempty"`
	Note string    `json:"note,omitempty"`
}

// answerEntry is an answer on its way into the history.
type answerEntry struct {
	id   int64
	kind Kind
	link match.Link
	undo undoState
}

// record adds the change to the history of each profile that it has left.
func (ch *change) record(by, note string) {
	entry := &ch.entry
	var numbers []int64
	for _, p := range ch.profiles {
		entry.undo.Before = append(entry.undo.Before, p.customer)
		if ch.results == nil {
			numbers = append(numbers, p.ID)
		}
	}
	for _, p := range ch.results {
		numbers, entry.undo.After = append(numbers, p.ID), append(entry.undo.After, p.customer)
	}
	ch.tx.Queue(`
		INSERT INTO identity_decisions (profile, made, kind, link, answer, author, note, undo, note_key)
		SELECT profile, $2, $3, $4, $5, $6, $7, $8, `+newNoteKey+` FROM unnest($1::bigint[]) profile`,
		numbers, ch.readAt, string(entry.kind), encodeLink(entry.link), entry.id, by, note, entry.undo)
}

// answerInForce is the condition that the answer with an id still has its effect.
func answerInForce(id string) string {
	return `(EXISTS (SELECT FROM identity_reviews WHERE id = ` + id + ` AND confirmed AND lapsed_at IS NULL OFFSET 0)
		OR EXISTS (SELECT FROM identity_awaited WHERE review = ` + id + ` OFFSET 0)
		OR (SELECT count(DISTINCT side_a) = 2 FROM identity_rejections WHERE review = ` + id + `))`
}

// Answered returns up to limit of the answers and corrections, those given or undone last first.
// It starts after the one with the id after, or at the newest if that is 0.
func (s Reviews) Answered(ctx context.Context, after int64, limit int) (answers []Answer, err error) {
	err = s.read(ctx, func(tx *storeTx) error {
		var (
			ids   []int64
			known bool
		)
		pgdb.Scan(tx.Queue(`
			WITH latest AS (
				SELECT answer, max(made) AS made
				FROM (SELECT answer, made FROM identity_decisions UNION ALL SELECT answer, made FROM identity_verdicts) a
				WHERE answer > 0 GROUP BY answer)
			SELECT ARRAY(
				SELECT answer FROM latest WHERE $1::bigint = 0 OR (made, answer) < (SELECT made, answer FROM latest WHERE answer = $1)
				ORDER BY made DESC, answer DESC LIMIT $2),
				$1 = 0 OR EXISTS (SELECT FROM latest WHERE answer = $1)`, after, limit), &ids, &known)
		if err := tx.flush(ctx); err != nil {
			return err
		}
		if !known {
			return fmt.Errorf("answer %d: %w; --after takes the id of the last answer that was listed", after, ErrNotFound)
		}
		answers, err = tx.readAnswers(ctx, ids)
		return err
	})
	return answers, err
}

// readAnswers returns the latest answer under each of the ids that has one, in the order of the ids.
func (tx *storeTx) readAnswers(ctx context.Context, ids []int64) ([]Answer, error) {
	var (
		row     Answer
		summary string
	)
	byID := map[int64]*Answer{}
	query := tx.Queue(`
		SELECT answer, kind, made, author, note, `+answerInForce("d.answer")+`, coalesce((SELECT summary FROM identity_profiles WHERE profile = d.profile), '')
		FROM (
			SELECT answer, kind, made, author, note, profile, id FROM identity_decisions WHERE answer = ANY($1)
			UNION ALL SELECT answer, kind, made, $2, '', profile, profile
			FROM identity_verdicts v LEFT JOIN unnest(`+profilesOfAnswer("ARRAY[v.answer]", "v.answer")+`) p (profile) ON true WHERE answer = ANY($1)) d
		ORDER BY made, id`, ids, importAuthor)
	pgdb.Each(query, []any{&row.ID, &row.Kind, &row.At, &row.By, &row.Note, &row.InForce, &summary}, func() error {
		answer, signature := byID[row.ID], row.Signature
		switch {
		case row.Kind == Undone && answer == nil:
			return nil
		case row.Kind == Undone:
			answer.Undone = &signature
		case answer == nil || !answer.At.Equal(row.At):
			answer = &Answer{ID: row.ID, Kind: row.Kind, Signature: signature, InForce: row.InForce, Customers: []analytics.Customer{}}
			byID[row.ID] = answer
		}
		return answer.addCustomer(summary)
	})
	if err := tx.flush(ctx); err != nil {
		return nil, err
	}
	answers := []Answer{}
	for _, id := range ids {
		if answer := byID[id]; answer != nil {
			answers = append(answers, *answer)
		}
	}
	return answers, nil
}

// addCustomer takes a profile's summary, which is empty while it has no sold order.
func (a *Answer) addCustomer(summary string) error {
	if summary == "" {
		return nil
	}
	var customer analytics.Customer
	err := json.Unmarshal([]byte(summary), &customer)
	if !slices.ContainsFunc(a.Customers, func(other analytics.Customer) bool { return other.ID == customer.ID }) {
		a.Customers = append(a.Customers, customer)
	}
	return err
}
