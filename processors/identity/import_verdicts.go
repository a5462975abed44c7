package identity

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/cutover"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// importAuthor is the author of an imported verdict. The audit log says who ran the import.
const importAuthor = "an import"

// importedReason is the only reason on the link of two persons whom an imported verdict has joined.
var importedReason = match.Reason{Field: "review", Finding: "imported verdict"}

// VerdictImport says what ImportVerdicts did.
type VerdictImport struct {
	SourceCheck
	Same      int `json:"same"`
	Different int `json:"different"`
	// Known counts the lines that repeat another line or an earlier answer.
	Known int `json:"already_known"`
}

// ImportVerdicts stores verdicts as reviewers' answers, all or none. Stage2 finds the work by itself within seconds.
func (p *Pipeline) ImportVerdicts(ctx context.Context, verdicts []cutover.Verdict) (report VerdictImport, err error) {
	orderOf, err := p.findInSource(ctx, personsIn(verdicts), &report.SourceCheck)
	if err != nil {
		return report, err
	}
	fresh, err := p.storeVerdicts(ctx, verdicts, orderOf)
	for _, v := range fresh {
		if v.Same {
			report.Same++
		}
	}
	report.Different, report.Known = len(fresh)-report.Same, len(verdicts)-len(fresh)
	return report, err
}

func personsIn(verdicts []cutover.Verdict) (persons []string) {
	for _, v := range verdicts {
		persons = append(persons, v.A, v.B)
	}
	return persons
}

// storeVerdicts returns those that were not known before.
func (s *database) storeVerdicts(ctx context.Context, verdicts []cutover.Verdict, orderOf map[string]string) (fresh []cutover.Verdict, err error) {
	err = s.write(ctx, func(tx *storeTx) error {
		// The stages stand still meanwhile, so each person is either a member now, or arrives after the verdicts are stored.
		tx.Queue(`LOCK TABLE identity_profiles IN EXCLUSIVE MODE`)
		earlier, err := tx.readAllAnswers(ctx)
		if err != nil {
			return err
		}
		persons := personsIn(verdicts)
		for _, ruling := range earlier {
			persons = append(append(persons, ruling.A...), ruling.B...)
		}
		var reviews numbers
		fresh = cutover.Unrecorded(verdicts, earlier)
		matched := tx.readMatched(persons)
		tx.reserve("identity_reviews_id_seq", len(fresh), &reviews)
		if err := tx.flush(ctx); err != nil {
			return err
		}
		if found := cutover.Contradictions(verdicts, earlier, matched); len(found) > 0 {
			return fmt.Errorf("nothing was imported; correct or remove the lines that contradict:\n  %s", strings.Join(found, "\n  "))
		}
		tx.insertVerdicts(fresh, reviews, orderOf)
		tx.reconsider(personsIn(fresh), matched)
		return nil
	})
	return fresh, err
}

// readAllAnswers reads every confirmation and rejection, including the imported ones whose persons are yet to meet.
func (tx *storeTx) readAllAnswers(ctx context.Context) ([]match.Ruling, error) {
	var (
		rulings []match.Ruling
		ruling  match.Ruling
	)
	query := tx.Queue(`
		SELECT true, link->'a', link->'b' FROM identity_reviews WHERE confirmed AND lapsed_at IS NULL
		UNION ALL SELECT true, jsonb_build_array(min(person_id)), jsonb_build_array(max(person_id)) FROM identity_awaited GROUP BY review
		UNION ALL SELECT false, jsonb_agg(person_id) FILTER (WHERE side_a), jsonb_agg(person_id) FILTER (WHERE NOT side_a) FROM identity_rejections GROUP BY review`)
	pgdb.Each(query, []any{&ruling.Same, &ruling.A, &ruling.B}, func() error {
		rulings, ruling = append(rulings, ruling), match.Ruling{}
		return nil
	})
	err := tx.flush(ctx)
	return rulings, err
}

func (tx *storeTx) insertVerdicts(verdicts []cutover.Verdict, reviews numbers, orderOf map[string]string) {
	var (
		same, different []rejection
		entries         []answerEntry
	)
	for _, v := range verdicts {
		review := reviews.next()
		sides := []rejection{{rowName{personID: v.A}, rejectionSide{review, true}}, {rowName{personID: v.B}, rejectionSide{review, false}}}
		if v.Same {
			same, entries = append(same, sides...), append(entries, answerEntry{id: review, kind: Confirmed})
		} else {
			different, entries = append(different, sides...), append(entries, answerEntry{id: review, kind: Rejected})
		}
	}
	insert(tx, "identity_verdicts", "answer, kind", entries, func(e *answerEntry) []any { return []any{e.id, string(e.kind)} })
	insert(tx, "identity_awaited", "review, order_id, person_id", same, func(r *rejection) []any { return []any{r.review, orderOf[r.personID], r.personID} })
	insert(tx, "identity_rejections", "review, side_a, person_id", different, func(r *rejection) []any { return []any{r.review, r.a, r.personID} })
}

// reconsider has Stage2 evaluate the profiles of those persons who are members.
func (tx *storeTx) reconsider(persons []string, matched map[string]cutover.Matched) {
	var (
		profiles []int64
		work     workList
	)
	for _, id := range persons {
		if m, isMember := matched[id]; isMember {
			profiles = append(profiles, m.Customer)
			work.add(Stage2, profileKey(m.Customer), origin{})
		}
	}
	slices.Sort(profiles)
	tx.Queue(`UPDATE identity_profiles SET version = version + 1 WHERE profile = ANY($1)`, profiles)
	tx.markArchivesStale(profiles)
	tx.addPending(work)
}
