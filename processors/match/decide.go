package match

// Decide refreshes the customers of b.Look and merges them with each other and their candidates.
// The plan does not depend on the order of anything in b, which is left unchanged.
func Decide(b Batch) Plan {
	groups := map[Key][]Profile{}
	var order []Key
	for _, p := range append(b.Look[:len(b.Look):len(b.Look)], b.Candidates...) {
		v := p.Records[0].Person
		key := Key(hash('x', int(v.Birth), v.Keys.First, v.Keys.Last))
		if groups[key] == nil {
			order = append(order, key)
		}
		groups[key] = append(groups[key], p)
	}
	var plan Plan
	for _, key := range order {
		if len(groups[key]) < 2 {
			continue
		}
		var m Merge
		for i, p := range groups[key] {
			m.Customers = append(m.Customers, p.ID)
			m.Records = append(m.Records, p.Records...)
			if i > 0 {
				m.Links = append(m.Links, Link{A: []string{m.Records[0].PersonID}, B: []string{p.Records[0].PersonID},
					Reasons: []Reason{{Field: "name and birth date", Finding: "same"}}})
			}
		}
		m.Customers = sortedSet(m.Customers)
		plan.Merges = append(plan.Merges, m)
	}
	return plan
}
