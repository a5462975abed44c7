package identity

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// Corrector answers reviews and corrects customers in one person's name. Each change is complete in the
// store when its method returns, whether or not the stages are running; only analytics follows later.
//
// A method's `seen` is the Version of what the person was shown, or "" to act on whatever is there now.
type Corrector struct {
	*database
	bus      *stream.Bus
	by, note string
}

// Corrector returns one that acts in the given person's name. The note may be
// empty. Without a bus, the stages find their work by themselves within seconds.
func (s *Store) Corrector(bus *stream.Bus, by, note string) Corrector {
	return Corrector{s.database, bus, strings.TrimSpace(by), strings.TrimSpace(note)}
}

// Refusal says why an answer or a correction cannot be applied. Nothing has been changed.
type Refusal string

func (r Refusal) Error() string { return string(r) }

func refuse(format string, args ...any) error { return Refusal(fmt.Sprintf(format, args...)) }

func checkSeen(seen, version string) error {
	if seen != "" && seen != version {
		return Refusal("the records have changed since they were shown, so nothing was saved; look at them again")
	}
	return nil
}

// The most characters in an author's name and in a note.
const (
	maxAuthor = 100
	maxNote   = 2000
)

func (c Corrector) checkSignature() error {
	switch text := c.by + c.note; {
	case c.by == "" || utf8.RuneCountInString(c.by) > maxAuthor:
		return refuse("the author's name must have 1 to %d characters", maxAuthor)
	case utf8.RuneCountInString(c.note) > maxNote:
		return refuse("the note has %d characters; shorten it to %d", utf8.RuneCountInString(c.note), maxNote)
	case !utf8.ValidString(text) || strings.ContainsRune(text, 0):
		return refuse("the author's name and the note must be text in UTF-8")
	}
	return nil
}

// Confirm keeps a merge and takes it off the queue. The refresh will not undo it.
func (c Corrector) Confirm(ctx context.Context, id int64, seen string) (Answer, error) {
	return c.answerReview(ctx, id, seen, func(ch *change, review storedReview, _ [][]match.Record) error {
		ch.tx.Queue(`UPDATE identity_reviews SET (confirmed, dealt_to) = (true, '') WHERE id = $1`, id)
		ch.entry = answerEntry{id: id, kind: Confirmed, link: review.link}
		return nil
	})
}

// Reject undoes a merge, and keeps its two sides apart for good. The larger side keeps the customer's id.
func (c Corrector) Reject(ctx context.Context, id int64, seen string) (Answer, error) {
	return c.answerReview(ctx, id, seen, func(ch *change, review storedReview, sides [][]match.Record) error {
		link := review.link
		link.A, link.B = withAbsent(sides[0], link.A), withAbsent(sides[1], link.B)
		if len(sides[0]) < len(sides[1]) {
			slices.Reverse(sides)
		}
		ch.entry = answerEntry{id: id, kind: Rejected, link: link}
		return ch.separate(ctx, ch.evaluated[review.profile], sides)
	})
}

// withAbsent lists the records' person ids, and the absent members on the same side of a review.
func withAbsent(records []match.Record, side []string) []string {
	return append(personIDs(records), slices.DeleteFunc(slices.Clone(side), func(id string) bool { return !isAbsent(id) })...)
}

func (c Corrector) answerReview(ctx context.Context, id int64, seen string, answer func(*change, storedReview, [][]match.Record) error) (Answer, error) {
	locate := func(tx *storeTx) (numbers []int64, err error) {
		pgdb.Scan(tx.Queue(`SELECT ARRAY(SELECT profile FROM identity_reviews WHERE id = $1 AND `+isOpen+`)`, id), &numbers)
		if err := tx.flush(ctx); err != nil || len(numbers) > 0 {
			return numbers, err
		}
		return nil, tx.whyNotOpen(ctx, id)
	}
	return c.apply(ctx, locate, func(ch *change) error {
		review := ch.reviews[slices.IndexFunc(ch.reviews, func(r storedReview) bool { return r.id == id })]
		sides, whole := ch.sidesOf(review, ch.confirmationsByProfile())
		if !whole {
			return errNotOpen(id)
		}
		if err := checkSeen(seen, versionOf(sides...)); err != nil {
			return err
		}
		return answer(ch, review, sides)
	})
}

// Merge joins customers for good, whatever the evidence says. It refuses those whom an answer keeps apart.
func (c Corrector) Merge(ctx context.Context, customers []int64, seen string) (Answer, error) {
	if len(customers) < 2 {
		return Answer{}, refuse("a merge needs at least two customers")
	}
	locate := func(tx *storeTx) ([]int64, error) { return tx.profilesOf(ctx, customers...) }
	return c.apply(ctx, locate, func(ch *change) error {
		var groups [][]match.Record
		for i, p := range ch.profiles {
			groups = append(groups, p.Records)
			for j, earlier := range ch.profiles[:i] {
				if earlier == p {
					return refuse("%d and %d are already one customer, whose id is %d", customers[j], customers[i], p.customer)
				}
				if id := ch.rejectionBetween(earlier, p, 0); id != 0 {
					return refuse("answer %d keeps customers %d and %d apart; to join them, undo it (`tailrace review undo %[1]d`)", id, earlier.customer, p.customer)
				}
			}
		}
		if err := checkSeen(seen, versionOf(groups...)); err != nil {
			return err
		}
		ids, err := ch.tx.newAnswerIDs(ctx, len(groups)-1)
		if err != nil {
			return err
		}
		comparer, first := match.NewComparer(ch.batch), ch.profiles[0]
		for i, others := range groups[1:] {
			link := comparer.Compare(first.Records, others)
			link.A, link.B = personIDs(first.Records), personIDs(others)
			ch.addReview(storedReview{id: ids[i], profile: first.ID, confirmed: true, link: link})
		}
		others := slices.Concat(groups[1:]...)
		ch.entry = answerEntry{id: ids[0], kind: MergedByHand, link: comparer.Compare(first.Records, others)}
		ch.entry.link.A, ch.entry.link.B, ch.entry.undo.Confirmations = personIDs(first.Records), personIDs(others), ids
		return ch.join(ctx, ch.profiles, 0)
	})
}

// Split moves some of a customer's appearances to a new customer, and keeps the two apart for good.
// Where one of those persons is on the same order in another role, with identical data, that appearance moves too.
func (c Corrector) Split(ctx context.Context, customer int64, persons []string, seen string) (Answer, error) {
	locate := func(tx *storeTx) ([]int64, error) { return tx.profilesOf(ctx, customer) }
	return c.apply(ctx, locate, func(ch *change) error {
		p := ch.profiles[0]
		if err := checkSeen(seen, versionOf(p.Records)); err != nil {
			return err
		}
		kept, moved, err := pickAppearances(p, persons)
		if err != nil {
			return err
		}
		ids, err := ch.tx.newAnswerIDs(ctx, 1)
		if err != nil {
			return err
		}
		ch.entry = answerEntry{id: ids[0], kind: SplitByHand, link: ch.comparerWithin(p).Compare(kept, moved)}
		ch.entry.link.A, ch.entry.link.B = personIDs(kept), personIDs(moved)
		return ch.separate(ctx, p, [][]match.Record{kept, moved})
	})
}

func pickAppearances(p *profile, persons []string) (kept, moved []match.Record, err error) {
	named := map[string][]*match.Record{} // by order
	for _, id := range persons {
		at := slices.IndexFunc(p.Records, func(r match.Record) bool { return r.PersonID == id })
		if at < 0 {
			return nil, nil, refuse("person %q is not among the appearances of customer %d; `tailrace customer show %[2]d` lists them", id, p.customer)
		}
		named[p.Records[at].OrderID] = append(named[p.Records[at].OrderID], &p.Records[at])
	}
	for _, r := range p.Records {
		goes := slices.ContainsFunc(named[r.OrderID], func(n *match.Record) bool {
			return n.PersonID == r.PersonID || n.Person == r.Person && n.Role != r.Role
		})
		if goes {
			moved = append(moved, r)
		} else {
			kept = append(kept, r)
		}
	}
	if len(kept) == 0 || len(moved) == 0 {
		return nil, nil, refuse("a split must move some of the appearances of customer %d and leave others; this would move %d of %d", p.customer, len(moved), len(p.Records))
	}
	return kept, moved, nil
}

// newAnswerIDs draws from the reviews' sequence, so that one id names a review, its answer or a correction.
func (tx *storeTx) newAnswerIDs(ctx context.Context, count int) (ids numbers, err error) {
	tx.reserve("identity_reviews_id_seq", count, &ids)
	err = tx.flush(ctx)
	return ids, err
}

var errProfilesMoved = errors.New("the profiles were merged or split before they could be locked")

// apply locks the profiles that locate finds, has do change them, and records that in their history.
func (c Corrector) apply(ctx context.Context, locate func(*storeTx) ([]int64, error), do func(*change) error) (Answer, error) {
	if err := c.checkSignature(); err != nil {
		return Answer{}, err
	}
	var (
		ch      *change
		answers []Answer
	)
	work := func(tx *storeTx) (err error) {
		if ch, err = c.lock(ctx, tx, locate); err != nil {
			return err
		}
		if err := do(ch); err != nil {
			return err
		}
		ch.record(c.by, c.note)
		answers, err = tx.readAnswers(ctx, []int64{ch.entry.id})
		return err
	}
	err := c.write(ctx, work)
	for errors.Is(err, errProfilesMoved) {
		err = c.write(ctx, work)
	}
	if err != nil {
		return Answer{}, err
	}
	decisionCounts{ch.entry.kind: 1}.report()
	if c.bus != nil {
		logUnannounced(ctx, announce(ctx, c.bus, ch.work))
	}
	if len(answers) == 0 { // what was undone had no entry in any history
		return Answer{ID: ch.entry.id, Kind: Undone}, nil
	}
	return answers[0], nil
}

func (c Corrector) lock(ctx context.Context, tx *storeTx, locate func(*storeTx) ([]int64, error)) (*change, error) {
	numbers, err := locate(tx)
	if err != nil {
		return nil, err
	}
	in, err := c.inspect(ctx, tx, numbers, waitForLocks)
	if err != nil {
		return nil, err
	}
	again, err := locate(tx)
	if err != nil {
		return nil, err
	}
	ch := &change{inspection: in, tx: tx}
	for _, number := range numbers {
		ch.profiles = append(ch.profiles, in.evaluated[number])
	}
	if !slices.Equal(numbers, again) || slices.Contains(ch.profiles, nil) {
		return nil, errProfilesMoved
	}
	// A round of Stage2 that has read these profiles as candidates must not act on what it saw.
	tx.Queue(`UPDATE identity_profiles SET version = version + 1 WHERE profile = ANY($1)`, numbers)
	return ch, nil
}
