package identity

import (
	"slices"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// rejection is a row of identity_rejections: a member, present or absent, on one side of a rejected review.
// If it has a person id and no order id, it applies to whichever member has that person id.
type rejection struct {
	rowName
	rejectionSide
}

type rejectionSide struct {
	review int64
	a      bool
}

// readRejections returns a list that the next flush fills with the rows that have one of the person ids.
func (tx *storeTx) readRejections(personIDs []string) *[]rejection {
	var (
		row  rejection
		rows []rejection
	)
	query := tx.Queue(`SELECT person_id, order_id, review, side_a FROM identity_rejections WHERE person_id = ANY($1)`, personIDs)
	pgdb.Each(query, []any{&row.personID, &row.orderID, &row.review, &row.a}, func() error {
		rows = append(rows, row)
		return nil
	})
	return &rows
}

func (tx *storeTx) insertRejections(rows []rejection) {
	for _, row := range rows {
		tx.Queue(`INSERT INTO identity_rejections (person_id, order_id, review, side_a) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`,
			row.personID, row.orderID, row.review, row.a)
	}
}

func (tx *storeTx) deleteRejections(rows []rejection) {
	for _, row := range rows {
		tx.Queue(`DELETE FROM identity_rejections WHERE (person_id, order_id, review) = ($1, $2, $3)`, row.personID, row.orderID, row.review)
	}
}

// applicable leaves out the rows that name a person id which now belongs to a member of another order. It also returns, as
// inherited, a row for each profile that is on one side of a rejection only through absent members, naming a present one.
func applicable(rows []rejection, profiles []match.Profile, absent map[int64][]*absence) (valid, inherited []rejection) {
	if len(rows) == 0 {
		return nil, nil
	}
	named := map[string][]rejection{}
	for _, row := range rows {
		named[row.personID] = append(named[row.personID], row)
	}
	for _, p := range profiles {
		first := len(valid)
		for i := range p.Records {
			for _, row := range named[p.Records[i].PersonID] {
				if row.orderID == "" || row.orderID == p.Records[i].OrderID {
					valid = append(valid, row)
				}
			}
		}
		present := len(valid)
		inherited = append(inherited, withSameData(valid[first:], p)...)
		for _, a := range absent[p.ID] {
			valid = append(valid, named[a.name()]...)
		}
		for _, row := range valid[present:] {
			passed := rejection{rowName{p.Records[0].OrderID, p.Records[0].PersonID}, row.rejectionSide}
			if !slices.Contains(inherited, passed) &&
				!slices.ContainsFunc(valid[first:present], func(other rejection) bool { return other.review == row.review }) &&
				!slices.ContainsFunc(valid[present:], func(other rejection) bool { return other.review == row.review && other.a != row.a }) {
				inherited = append(inherited, passed)
			}
		}
	}
	return valid, inherited
}

// rulingsOf groups rows by their reviews. A ruling may have only one side.
func rulingsOf(rows []rejection) []match.Ruling {
	byReview := map[int64]*match.Ruling{}
	for _, row := range rows {
		if byReview[row.review] == nil {
			byReview[row.review] = &match.Ruling{}
		}
		if ruling := byReview[row.review]; row.a {
			ruling.A = append(ruling.A, row.personID)
		} else {
			ruling.B = append(ruling.B, row.personID)
		}
	}
	var rulings []match.Ruling
	for _, review := range sortedKeys(byReview) {
		rulings = append(rulings, *byReview[review])
	}
	return rulings
}
