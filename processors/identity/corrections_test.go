package identity

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/processors/identity/person"
)

const testNote = "she rang on Monday"

func (r *rig) corrector() Corrector { return r.Corrector(nil, "desk", testNote) }

func (r *rig) done(answer Answer, err error) Answer {
	require.NoError(r.t, err)
	return answer
}

func (r *rig) merge(persons ...int64) Answer {
	var ids []int64
	for _, id := range persons {
		ids = append(ids, r.customerOf(id))
	}
	defer r.runAll()
	return r.done(r.corrector().Merge(r.ctx, ids, ""))
}

func (r *rig) splitOff(persons ...int64) Answer {
	defer r.runAll()
	return r.done(r.corrector().Split(r.ctx, r.customerOf(persons[0]), strings.Fields(strings.Trim(fmt.Sprint(persons), "[]")), ""))
}

func (r *rig) undo(answer Answer) Answer {
	defer r.runAll()
	return r.done(r.corrector().Undo(r.ctx, answer.ID, time.Time{}))
}

// assignment is dump without the aliases, of which an undo leaves one more.
func (r *rig) assignment() [][]string { return r.dump()[:3] }

// requireGroups takes the persons of each customer, such as "1 3".
func (r *rig) requireGroups(groups ...string) {
	r.requireSameSet(groups, r.analytics.Strings(`SELECT string_agg(id::text, ' ' ORDER BY id::bigint) FROM order_persons GROUP BY customer_id`), "customers' persons")
	r.requireConsistent()
}

// reload empties both tables, and fills them again with every id raised by shift.
func (r *rig) reload(shift int64, atomic bool) {
	status, persons := r.status, r.persons
	r.status, r.persons = map[int64]string{}, map[int64]rigPerson{}
	empty := func() {
		r.emit(cdc.Truncate, personsTable, 0, nil)
		r.emit(cdc.Truncate, ordersTable, 0, nil)
	}
	if !atomic {
		r.inTx(empty)
		r.runAll()
	}
	r.inTx(func() {
		if atomic {
			empty()
		}
		for id, s := range status {
			r.putOrder(id, s)
		}
		for id, p := range persons {
			r.putPerson(id+shift, p.order, p.role, p.Raw)
		}
	})
	r.runAll()
}

var (
	marriedMaria = person.Raw{FirstName: "Marysia", LastName: "Okoń", Gender: "K", BirthDate: "1957-03-11", Phone: "501 204 377"}
	piotr        = person.Raw{FirstName: "Piotr", LastName: "Wiśniewski", Gender: "M", BirthDate: "1968-01-21"}
)

func forEachIDRule(t *testing.T, settings string, test func(*testing.T, *rig)) {
	t.Parallel()
	for _, rule := range []string{"new_id", "oldest_id"} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t, "on_merge: "+rule+", "+settings))
		})
	}
}

func TestAMergeByHandLastsUntilItIsUndone(t *testing.T) {
	forEachIDRule(t, "", func(t *testing.T, r *rig) {
		r.sell(1, maria)
		r.sell(2, marriedMaria)
		r.sell(3, piotr)
		r.runAll()
		ids := []int64{r.customerOf(1), r.customerOf(2), r.customerOf(3)}
		answer := r.merge(2, 1, 3)
		r.requireGroups("1 2 3")
		merged := r.customerOf(1)
		require.Equal(t, merged, answer.Customers[0].ID)

		r.sell(4, marriedMaria)
		r.runAll()
		r.replayEverything()
		r.decideEverything()
		r.reload(10, true)
		r.requireGroups("11 12 13 14")
		require.Equal(t, merged, r.customerOf(11))

		undone := r.undo(answer)
		require.Equal(t, testNote, undone.Note)
		require.Equal(t, "desk", undone.Undone.By)
		require.Len(t, undone.Customers, 3)
		r.decideEverything()
		r.requireGroups("11", "12 14", "13")
		require.Equal(t, ids, []int64{r.customerOf(11), r.customerOf(12), r.customerOf(13)})
		_, err := r.Customers.Get(r.ctx, merged)
		require.NoError(t, err, "the merged id still leads somewhere")
		_, err = r.corrector().Undo(r.ctx, answer.ID, time.Time{})
		require.ErrorContains(t, err, "already been undone, by desk")
	})
}

func TestLaterOrdersFindTheSmallerSideOfAMergeByHand(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.large = 4
	for id := range int64(6) {
		r.sell(id+1, maria)
	}
	r.sell(7, marriedMaria)
	r.runAll()
	answer := r.merge(1, 7)
	mistyped := marriedMaria
	mistyped.LastName = "Okon"
	for i, p := range []person.Raw{marriedMaria, mistyped} {
		r.sell(int64(8+i), p)
		r.runAll()
	}
	r.decideEverything()
	r.requireGroups("1 2 3 4 5 6 7 8 9")
	r.undo(answer)
	r.requireGroups("1 2 3 4 5 6", "7 8 9")
}

func TestASplitByHandLastsUntilItIsUndone(t *testing.T) {
	forEachIDRule(t, "", func(t *testing.T, r *rig) {
		senior, junior := jan, jan
		senior.LDE, junior.LDE, junior.Email, junior.Phone = "LDE77120", "LDE77120", "junior@wp.example", "600 312 088"
		r.sell(1, senior)
		r.sell(2, junior)
		r.putPerson(3, 2, "participant", junior)
		r.runAll()
		before := r.customerOf(1)
		answer := r.splitOff(2)
		r.requireGroups("1", "2 3")

		moved := junior
		moved.LDE, moved.City = "", "Radom"
		r.sell(4, junior)
		r.sell(5, senior)
		r.sell(6, moved)
		r.runAll()
		r.decideEverything()
		r.reload(10, false)
		r.requireGroups("11 15", "12 13 14 16")

		_, err := r.corrector().Merge(r.ctx, []int64{r.customerOf(11), r.customerOf(12)}, "")
		require.ErrorContains(t, err, fmt.Sprintf("review undo %d", answer.ID))
		why, err := r.Customers.Compare(r.ctx, r.customerOf(11), r.customerOf(12))
		require.NoError(t, err)
		require.Equal(t, answer.ID, why.KeptApartBy)
		require.Contains(t, why.Conclusion, "by desk")

		r.undo(answer)
		r.requireGroups("11 12 13 14 15 16")
		require.Equal(t, before, r.customerOf(11))

		customer, err := r.Customers.Get(r.ctx, before)
		require.NoError(t, err)
		split := customer.History[slices.IndexFunc(customer.History, func(d Decision) bool { return d.Kind == SplitByHand })]
		require.Regexp(t, `\(order 1\) from .*\(order 2\)`, split.Text, "both sides are there again, under new row ids")
	})
}

func TestUndoingAnAnswerPutsTheReviewBack(t *testing.T) {
	forEachIDRule(t, doubtful, func(t *testing.T, r *rig) {
		r.sell(1, jan)
		r.sell(2, janek)
		r.runAll()
		review, before := r.onlyReview(), r.assignment()
		for _, give := range []func(Corrector) (Answer, error){
			func(c Corrector) (Answer, error) { return c.Reject(r.ctx, review.ID, review.Version) },
			func(c Corrector) (Answer, error) { return c.Confirm(r.ctx, review.ID, review.Version) },
			func(c Corrector) (Answer, error) { return c.Split(r.ctx, review.Customer, []string{"1"}, "") },
		} {
			answer := r.done(give(r.corrector()))
			r.runAll()
			require.True(t, answer.InForce)
			require.False(t, r.undo(answer).InForce)
			require.Equal(t, before, r.assignment())
			again := r.onlyReview()
			require.Equal(t, review.ID, again.ID)
			require.Equal(t, review.Comparison, again.Comparison)
			r.requireConsistent()
		}
		answers, err := r.Reviews.Answered(r.ctx, 0, 10)
		require.NoError(t, err)
		require.Len(t, answers, 2)
		require.Equal(t, []Kind{SplitByHand, Confirmed}, []Kind{answers[0].Kind, answers[1].Kind})

		older, err := r.Reviews.Answered(r.ctx, answers[0].ID, 10)
		require.NoError(t, err)
		require.Equal(t, answers[1:], older)
		_, err = r.Reviews.Answered(r.ctx, 999, 10)
		require.ErrorIs(t, err, ErrNotFound)
	})
}

func TestAStaleUndoLeavesANewerAnswerAlone(t *testing.T) {
	forEachIDRule(t, doubtful, func(t *testing.T, r *rig) {
		r.sell(1, jan)
		r.sell(2, janek)
		r.runAll()
		id := r.onlyReview().ID
		first := r.done(r.corrector().Confirm(r.ctx, id, ""))
		r.done(r.corrector().Undo(r.ctx, id, first.At))
		second := r.done(r.corrector().Reject(r.ctx, id, ""))

		_, err := r.corrector().Undo(r.ctx, id, first.At)
		require.ErrorContains(t, err, "given anew")
		require.False(t, r.done(r.corrector().Undo(r.ctx, id, second.At)).InForce)
	})
}

// Any stack of corrections, undone from the top, leaves every id as it was at each step.
func TestCorrectionsUndoInReverse(t *testing.T) {
	forEachIDRule(t, doubtful, func(t *testing.T, r *rig) {
		r.large = 4
		people := []person.Raw{jan, janek, jan, maria, marriedMaria, maria, piotr, janek, piotr}
		for i, p := range people {
			r.sell(int64(i+1), p)
		}
		r.runAll()
		random := rand.New(rand.NewPCG(3, 1))
		for range 4 {
			var (
				answers []Answer
				states  [][][]string
			)
			for len(answers) < 3 {
				a, b := random.Int64N(9)+1, random.Int64N(9)+1
				before := r.assignment()
				answer, err := r.corrector().Merge(r.ctx, []int64{r.customerOf(a), r.customerOf(b)}, "")
				if err != nil {
					answer, err = r.corrector().Split(r.ctx, r.customerOf(a), []string{fmt.Sprint(a)}, "")
				}
				if err != nil {
					require.ErrorAs(t, err, new(Refusal))
					continue
				}
				r.runAll()
				r.requireConsistent()
				answers, states = append(answers, answer), append(states, before)
			}
			for i, answer := range slices.Backward(answers) {
				r.undo(answer)
				require.Equal(t, states[i], r.assignment(), "undoing %s", answer.Kind)
				r.requireConsistent()
			}
		}
	})
}

func TestARejectionDividesWhatTheReviewShowed(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.thresholds.Merge = 1000
	r.sell(1, jan)
	r.sell(2, janek)
	r.runAll()
	stale := r.onlyReview()

	r.thresholds.Merge = 1
	moved := janek
	moved.City = "Radom"
	r.sell(3, moved)
	for id := range int64(300) {
		r.sell(100+id, jan)
	}
	r.runAll()
	_, err := r.corrector().Reject(r.ctx, stale.ID, stale.Version)
	require.ErrorContains(t, err, "have changed since they were shown")

	review := r.onlyReview()
	require.Len(t, slices.Concat(review.A.Appearances, review.B.Appearances), 303)
	answer := r.done(r.corrector().Reject(r.ctx, review.ID, review.Version))
	r.runAll()
	for _, side := range []Side{review.A, review.B} {
		var shown []string
		for _, a := range side.Appearances {
			shown = append(shown, a.PersonID)
		}
		r.requireSameSet(shown, r.analytics.Strings(`SELECT id FROM order_persons WHERE customer_id = (SELECT customer_id FROM order_persons WHERE id::text = $1)`, shown[0]), "a side")
	}
	require.Equal(t, review.Customer, r.customerOf(1), "the larger side keeps the id")
	r.undo(answer)
	require.Equal(t, review.Comparison, r.onlyReview().Comparison)
	r.requireConsistent()
}

func TestReviewersAreDealtDifferentPairs(t *testing.T) {
	t.Parallel()
	r := newRig(t, doubtful)
	for i, name := range []string{"Abacki", "Czyżyk", "Drwal", "Fiołek"} {
		p := person.Raw{FirstName: "Jan", LastName: name, Gender: "M", BirthDate: fmt.Sprintf("19%d0-0%[1]d-1%[1]d", 5+i), Email: name + "@wp.example"}
		r.sell(int64(2*i+1), p)
		p.City = "Radom"
		r.sell(int64(2*i+2), p)
	}
	r.runAll()
	copies, dealt := []*Pipeline{r.Pipeline, r.open(t)}, make([]int64, 5)
	var all sync.WaitGroup
	for i := range dealt {
		all.Go(func() {
			var err error
			dealt[i], err = copies[i%2].Reviews.Deal(r.ctx, fmt.Sprint("tab ", i), 0)
			assert.NoError(t, err)
		})
	}
	all.Wait()
	require.ElementsMatch(t, []int64{0, 1, 2, 3, 4}, dealt)

	state, err := r.Reviews.Open(r.ctx, "late", 2)
	require.NoError(t, err)
	require.True(t, state.Taken)
	r.store.Exec(`UPDATE identity_reviews SET dealt_until = now() - interval '1 second' WHERE id = 2`)
	id, err := r.Reviews.Deal(r.ctx, "late", 3)
	require.NoError(t, err)
	require.EqualValues(t, 2, id, "an abandoned review is dealt again")

	failures := make([]error, 2)
	all.Go(func() { _, failures[0] = copies[0].Corrector(nil, "one", "").Confirm(r.ctx, 2, "") })
	all.Go(func() { _, failures[1] = copies[1].Corrector(nil, "two", "").Reject(r.ctx, 2, "") })
	all.Wait()
	winner := slices.Index(failures, nil)
	require.ErrorContains(t, failures[1-winner], []string{"confirmed by one", "rejected by two"}[winner])
}

func TestNotesGoWithEitherPersonsData(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sell(1, jan)
	r.sell(2, janek)
	r.runAll()
	r.splitOff(2)
	const notes = `SELECT count(*) FROM identity_decisions t WHERE t::text LIKE '%Monday%'`
	r.putOrder(2, "Anulowane")
	r.runAll()
	require.Equal(t, 2, r.store.Int(notes), "the source still has the person")
	r.deleteOrder(2)
	r.runAll()
	require.Zero(t, r.store.Int(notes))
	require.Zero(t, r.store.Int(`SELECT count(*) FROM identity_decisions t WHERE t::text ILIKE '%kowalski%'`))
	r.deleteOrder(1)
	r.runAll()
	r.requireEmpty()
}

func TestMistakenCorrectionsAreRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sell(1, jan)
	r.sell(2, janek)
	r.sell(3, maria)
	r.runAll()
	c, id, other, before := r.corrector(), r.customerOf(1), r.customerOf(3), r.dump()
	failure := func(_ Answer, err error) error { return err }
	for want, err := range map[string]error{
		"already one customer":      failure(c.Merge(r.ctx, []int64{id, other, id}, "")),
		"never existed":             failure(c.Merge(r.ctx, []int64{id, 999}, "")),
		"have changed":              failure(c.Merge(r.ctx, []int64{id, other}, "old")),
		`person "3" is not among`:   failure(c.Split(r.ctx, id, []string{"1", "3"}, "")),
		"this would move 2 of 2":    failure(c.Split(r.ctx, id, []string{"1", "2"}, "")),
		"this would move 0 of 2":    failure(c.Split(r.ctx, id, nil, "")),
		"review list --answered":    failure(c.Undo(r.ctx, 77, time.Time{})),
		"shorten it to 2000":        failure(r.Corrector(nil, "desk", strings.Repeat("ż", 2001)).Split(r.ctx, id, []string{"1"}, "")),
		"must be text in UTF-8":     failure(r.Corrector(nil, "desk", "a\x00b").Split(r.ctx, id, []string{"1"}, "")),
		"name must have 1 to 100 c": failure(r.Corrector(nil, " ", "").Split(r.ctx, id, []string{"1"}, "")),
	} {
		assert.ErrorContains(t, err, want)
	}
	r.runAll()
	require.Equal(t, before, r.dump())
}

func sentencesOf(evidence []Observation) (texts []string) {
	for _, o := range evidence {
		texts = append(texts, fmt.Sprint(o.Weighs, " ", o.Field, ": ", o.Text))
	}
	return texts
}

func TestHistoryExplainsTheRecordsAsTheyAre(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	kasia := person.Raw{FirstName: "Kasia", LastName: "Wiśniewska", Gender: "K", BirthDate: "1984-06-12"}
	mistyped, formal := kasia, kasia
	mistyped.LastName, formal.FirstName, formal.Email = "Wiśnieswka", "Katarzyna", "kasia@wp.example"
	for i, p := range []person.Raw{kasia, mistyped, formal} {
		r.sell(int64(i+1), p)
		r.putPerson(int64(i+11), int64(i+1), "participant", piotr)
		r.runAll()
	}
	c, err := r.Customers.Get(r.ctx, r.customerOf(1))
	require.NoError(t, err)
	require.Len(t, c.History, 2)
	for _, text := range []string{"Kasia Wiśniewska", "Kasia Wiśnieswka", "(orders 1, 2)", "Katarzyna Wiśniewska (order 3)"} {
		assert.Contains(t, c.History[1].Text, text)
	}
	evidence := sentencesOf(c.History[1].Evidence)
	assert.Contains(t, evidence, "for surname: Both have Wiśniewska; some records have Wiśnieswka.")
	assert.Contains(t, evidence, "for fellow travellers: Both travelled with Piotr Wiśniewski (born 1968-01-21).")
	assert.Regexp(t, "for first name: Ka[a-z]+ and Ka[a-z]+: the same, written differently", evidence[0])

	formal.BirthDate = "1984-06-13"
	r.putPerson(3, 3, "orderer", formal)
	r.runAll()
	c, err = r.Customers.Get(r.ctx, r.customerOf(1))
	require.NoError(t, err)
	assert.Regexp(t, "birth date: 1984-06-1. and 1984-06-1.: one digit differs", sentencesOf(c.History[1].Evidence)[2])

	r.splitOff(3)
	c, err = r.Customers.Get(r.ctx, r.customerOf(1))
	require.NoError(t, err)
	exported, err := json.Marshal(c)
	require.NoError(t, err)
	assert.NotContains(t, string(exported), "kasia@wp.example", "that is now another person's")
}

func TestACustomerShowsAppearancesThatDoNotCount(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	undated, namesake, undatedNamesake := jan, jan, jan
	undated.BirthDate, namesake.Email, undatedNamesake.BirthDate, undatedNamesake.Email = "", "other@wp.example", "", ""
	r.sell(1, jan)
	r.sell(2, janek)
	r.runAll()
	r.putOrder(2, "Anulowane")
	r.sell(3, undated)
	r.sell(4, undatedNamesake)
	for id, p := range map[int64]person.Raw{5: jan, 6: namesake} {
		r.putOrder(id, "W trakcie")
		r.putPerson(id, id, "orderer", p)
	}
	r.runAll()
	c, err := r.Customers.Get(r.ctx, r.customerOf(1))
	require.NoError(t, err)
	var shown []string
	for _, a := range c.Uncounted {
		shown = append(shown, fmt.Sprint(a.OrderID, " ", a.WrittenName, ": ", a.NotCounted, " ", a.Presumed))
	}
	require.Equal(t, []string{"5 Jan Kowalski: the order is not sold true", "3 Jan Kowalski: no birth date true", "2 JANEK Kowalski: the order is not sold false"}, shown)
	require.Len(t, c.Orders, 4)
	require.Contains(t, string(c.Uncounted[2].SourceRow), "600 312 088")
}

func TestNearMissesAreThoseLeftApartOnThinEvidence(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	namesake, twin := jan, jan
	namesake.Email, namesake.BirthDate, twin.FirstName = "other@wp.example", "1980-03-06", "Jon"
	r.sell(1, jan)
	r.putPerson(11, 1, "participant", jan)
	r.putPerson(12, 1, "participant", twin)
	r.sell(2, namesake)
	r.sell(3, maria)
	r.runAll()
	near, err := r.Customers.NearMisses(r.ctx, r.customerOf(1))
	require.NoError(t, err)
	require.Len(t, near, 1)
	require.Equal(t, r.customerOf(2), near[0].B.Summary.ID)
	require.Contains(t, near[0].Conclusion, "too weak")
	require.Contains(t, near[0].Conclusion, "Alike but not the same: birth date.")
	require.Contains(t, sentencesOf(near[0].Evidence), "against e-mail: jan.kowalski@wp.example and other@wp.example: different.")

	why, err := r.Customers.Compare(r.ctx, r.customerOf(1), r.customerOf(12))
	require.NoError(t, err)
	require.Contains(t, why.Conclusion, "two participants of one order")
	r.done(r.corrector().Merge(r.ctx, []int64{r.customerOf(1), r.customerOf(2)}, near[0].Version))
}
