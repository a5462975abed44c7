package cutover

import (
	"cmp"
	"maps"
	"slices"
)

// LargerGroup picks the customer that gets an old id. It takes the customer of each of the old customer's
// persons, in order of person id. Of groups of equal size, the one with the lowest person id wins.
func LargerGroup(customers []int64) (winner int64) {
	sizes := map[int64]int{}
	for _, customer := range customers {
		sizes[customer]++
	}
	for _, customer := range customers {
		if sizes[customer] > sizes[winner] {
			winner = customer
		}
	}
	return winner
}

// Matched is the customer that tailrace has found for a person.
type Matched struct {
	// Customer is any number above 0 that the persons of one customer share.
	Customer int64
	// Label is the person's name and birth date.
	Label string
}

// Comparison says how tailrace's customers differ from the old system's.
type Comparison struct {
	// Compared counts the file's persons who are customers. The other counts are about those.
	Compared int `json:"compared"`
	// Reached counts the persons whose old id leads to their customer, directly or as an alias.
	Reached      int `json:"reached"`
	OldCustomers int `json:"old_customers"`
	// Agreed counts the old customers who are neither joined with another nor split.
	Agreed int `json:"agreed"`
	// Joins counts the customers who have persons of several old customers.
	Joins int `json:"joins"`
	// Splits counts the old customers whose persons are in several customers.
	Splits        int       `json:"splits"`
	JoinExamples  []Example `json:"join_examples"`
	SplitExamples []Example `json:"split_examples"`
}

// Example is one join or split: the groups of persons that are brought together or separated, the largest first.
type Example []Group

// Group is the persons who have the same customer in both systems.
type Group struct {
	OldID   int64    `json:"old_id"`
	Persons []string `json:"persons"`
	// Label describes the first of the persons.
	Label string `json:"label"`
	// KeepsID says that the old id leads to these persons.
	KeepsID bool `json:"keeps_id"`
}

// Compare gives up to `examples` joins, and as many splits. It ignores the persons who are not in matched.
func Compare(rows []OldID, matched map[string]Matched, examples int) Comparison {
	type both struct{ old, now int64 }
	var c Comparison
	groups, customersOf := map[both]*Group{}, map[int64][]int64{}
	byOld, byNow := map[int64][]*Group{}, map[int64][]*Group{}
	for _, row := range rows {
		m, found := matched[row.Person]
		if !found {
			continue
		}
		g := groups[both{row.Customer, m.Customer}]
		if g == nil {
			g = &Group{OldID: row.Customer, Label: m.Label}
			groups[both{row.Customer, m.Customer}] = g
			byOld[row.Customer], byNow[m.Customer] = append(byOld[row.Customer], g), append(byNow[m.Customer], g)
		}
		g.Persons, customersOf[row.Customer] = append(g.Persons, row.Person), append(customersOf[row.Customer], m.Customer)
		c.Compared++
	}
	for old, customers := range customersOf {
		winner := LargerGroup(customers)
		g := groups[both{old, winner}]
		g.KeepsID = true
		c.Reached += len(g.Persons)
		if len(byOld[old]) == 1 && len(byNow[winner]) == 1 {
			c.Agreed++
		}
	}
	c.OldCustomers = len(byOld)
	c.Joins, c.JoinExamples = withSeveralGroups(byNow, examples)
	c.Splits, c.SplitExamples = withSeveralGroups(byOld, examples)
	return c
}

// withSeveralGroups counts the customers who have more than one group, and lists the first of them by old id.
func withSeveralGroups(customers map[int64][]*Group, limit int) (count int, examples []Example) {
	examples = []Example{}
	for groups := range maps.Values(customers) {
		if len(groups) < 2 {
			continue
		}
		example := make(Example, len(groups))
		for i, g := range groups {
			example[i] = *g
		}
		slices.SortStableFunc(example, func(a, b Group) int { return len(b.Persons) - len(a.Persons) })
		examples = append(examples, example)
	}
	slices.SortFunc(examples, func(a, b Example) int {
		return cmp.Or(cmp.Compare(a[0].OldID, b[0].OldID), cmp.Compare(a[0].Persons[0], b[0].Persons[0]))
	})
	return len(examples), examples[:min(limit, len(examples))]
}
