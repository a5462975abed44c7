package cutover

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// Unrecorded leaves out the verdicts that an earlier answer or an earlier line already gives, and those that call a person the same as themselves.
func Unrecorded(verdicts []Verdict, earlier []match.Ruling) (fresh []Verdict) {
	naming := map[string][]match.Ruling{}
	note := func(ruling match.Ruling) {
		for _, id := range slices.Concat(ruling.A, ruling.B) {
			naming[id] = append(naming[id], ruling)
		}
	}
	for _, ruling := range earlier {
		note(ruling)
	}
	for _, v := range verdicts {
		gives := func(r match.Ruling) bool {
			return r.Same == v.Same && (slices.Contains(r.A, v.A) && slices.Contains(r.B, v.B) || slices.Contains(r.A, v.B) && slices.Contains(r.B, v.A))
		}
		if v.Same && v.A == v.B || slices.ContainsFunc(naming[v.A], gives) {
			continue
		}
		fresh = append(fresh, v)
		note(match.Ruling{Same: v.Same, A: []string{v.A}, B: []string{v.B}})
	}
	return fresh
}

// Contradictions describes each verdict that cannot hold together with the others and with the earlier answers.
// "Same" is transitive: if 1 is 2 and 2 is 3, then 1 and 3 cannot differ. matched has the persons who are customers now.
func Contradictions(verdicts []Verdict, earlier []match.Ruling, matched map[string]Matched) (found []string) {
	said := sameSets{}
	said.addConfirmed(earlier)
	lines := said.addVerdicts(verdicts)
	for _, v := range verdicts {
		switch root := said.root(v.A); {
		case v.Same || root != said.root(v.B):
		case v.A == v.B:
			found = append(found, fmt.Sprintf("line %d says that person %q differs from itself", v.Line, v.A))
		default:
			found = append(found, fmt.Sprintf("line %d says that persons %q and %q differ, but they are the same by %s", v.Line, v.A, v.B, describe(lines[root])))
		}
	}

	// A verdict joins whole customers, so it also contradicts a rejection between their other persons.
	joined, firstOf := sameSets{}, map[int64]string{}
	joined.addConfirmed(earlier)
	for id, m := range matched {
		if first, known := firstOf[m.Customer]; known {
			joined.join(first, id)
		} else {
			firstOf[m.Customer] = id
		}
	}
	rejections := slices.DeleteFunc(slices.Clone(earlier), func(r match.Ruling) bool {
		_, _, already := joined.across(r)
		return r.Same || already
	})
	lines = joined.addVerdicts(verdicts)
	for _, rejection := range rejections {
		if a, b, broken := joined.across(rejection); broken {
			found = append(found, fmt.Sprintf("an earlier answer says that persons %q and %q differ, but they would be one customer by %s", a, b, describe(lines[joined.root(a)])))
		}
	}
	return found
}

func describe(lines []string) string {
	const shown = 10
	switch len(lines) {
	case 0:
		return "an earlier answer"
	case 1:
		return "line " + lines[0]
	}
	return "lines " + strings.Join(lines[:min(shown, len(lines))], ", ")
}

// sameSets groups the persons who are one. It maps each to another of their group, on the way to the group's root.
type sameSets map[string]string

func (s sameSets) root(id string) string {
	parent, has := s[id]
	if !has {
		return id
	}
	s[id] = s.root(parent)
	return s[id]
}

func (s sameSets) join(a, b string) {
	if a, b = s.root(a), s.root(b); a != b {
		s[b] = a
	}
}

func (s sameSets) addConfirmed(rulings []match.Ruling) {
	for _, ruling := range rulings {
		if ids := slices.Concat(ruling.A, ruling.B); ruling.Same {
			for _, id := range ids {
				s.join(ids[0], id)
			}
		}
	}
}

// addVerdicts returns, for each group's root, the lines that say "same" about its persons.
func (s sameSets) addVerdicts(verdicts []Verdict) (lines map[string][]string) {
	same := slices.DeleteFunc(slices.Clone(verdicts), func(v Verdict) bool { return !v.Same })
	for _, v := range same {
		s.join(v.A, v.B)
	}
	lines = map[string][]string{}
	for _, v := range same {
		root := s.root(v.A)
		lines[root] = append(lines[root], strconv.Itoa(v.Line))
	}
	return lines
}

// across finds two persons of one group who are on opposite sides of a ruling.
func (s sameSets) across(ruling match.Ruling) (a, b string, found bool) {
	ofA := map[string]string{}
	for _, id := range ruling.A {
		ofA[s.root(id)] = id
	}
	for _, id := range ruling.B {
		if a, found := ofA[s.root(id)]; found {
			return a, id, true
		}
	}
	return "", "", false
}
