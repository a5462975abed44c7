package match

import "github.com/tailrace/tailrace/processors/identity/person"

// Edit says what a change to a person's row most likely means.
type Edit int

// The kinds of edit, from the largest to the smallest.
const (
	// SomebodyElse has taken the row.
	SomebodyElse Edit = iota
	// OneValueReplaced is another first name or birth date. That is a correction, unless a twin or a father has taken the row.
	OneValueReplaced
	// Corrected is a typing error put right, swapped names, or another surname.
	Corrected
	// OtherDetails leaves the names, birth date and gender as they were.
	OtherDetails
)

// ClassifyEdit compares a person with the data that has taken their place on an order.
func ClassifyEdit(before, after *person.Person) Edit {
	if identityOf(before) == identityOf(after) {
		if differInFurtherNames(&before.Keys, &after.Keys) {
			return OneValueReplaced
		}
		return OtherDetails
	}
	if before.LDE != "" && before.LDE == after.LDE {
		return Corrected
	}
	a, b := &before.Keys, &after.Keys
	first, last := alike(a.First, b.First) || person.SameName(a.First, b.First), alike(a.Last, b.Last)
	if !first && alike(a.First, b.Last) && alike(a.Last, b.First) {
		first, last = true, true
	} else if before.Gender != after.Gender && a.First != b.First {
		return SomebodyElse // Roberto and Roberta
	}
	_, birth := dateTypo(before.Birth, after.Birth)
	sameBirth := before.Birth == after.Birth
	birth = sameBirth || birth && !generationApart(before.Birth, after.Birth)
	switch {
	case first && (last && birth || sameBirth):
		return Corrected
	case last && sameBirth, a.First == b.First && a.Last == b.Last:
		return OneValueReplaced
	case sameBirth && (alike(a.Last, b.First) || alike(a.First, b.Last)): // one name was replaced in a row that has them swapped
		return OneValueReplaced
	}
	return SomebodyElse
}

func alike(a, b string) bool {
	if a == b || a == "" || b == "" {
		return a == b
	}
	_, found := typoBetween(a, b)
	return found
}
