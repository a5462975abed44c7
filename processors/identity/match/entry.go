package match

import (
	"slices"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// entry is a record with the hashes and counts that Decide reads many times.
type entry struct {
	*Record
	*version
	order int64 // a hash of the order's id
}

// version is what follows from a record's Person alone. Records with identical data share one.
type version struct {
	// signature is a hash of the names, birth date, gender and loyalty id. See units.
	signature int64
	self      CoTraveller // how the person appears among the co-travellers of others
	contacts  []contact
	room      [contactKinds]contact // for contacts, which saves an allocation
}

type contact struct {
	term Term
	kind uint8
	// private says that so few customers have the contact that it can be one family's.
	private bool
}

// entries lists the records from the newest to the oldest.
func (m *matcher) entries(records []Record) []entry {
	entries := make([]entry, len(records))
	for i := range records {
		r := &records[i]
		entries[i] = entry{Record: r, order: hash('o', 0, r.OrderID)}
		if i > 0 && r.Person == records[i-1].Person {
			entries[i].version = entries[i-1].version
		} else {
			entries[i].version = m.versionOf(&r.Person)
		}
	}
	slices.SortFunc(entries, newestEntryFirst)
	return entries
}

func (m *matcher) versionOf(p *person.Person) *version {
	v := &version{
		signature: hash('s', int(p.Birth), p.Keys.First, p.Keys.Middle, p.Keys.Last, string(p.Gender), p.LDE),
		self:      CoTravellerOf(p),
	}
	v.contacts = v.room[:0]
	for kind, term := range contactTerms(p) {
		v.contacts = append(v.contacts, contact{term, kind, m.count(term) <= largeFamily})
	}
	return v
}

func newestEntryFirst(a, b entry) int { return newestFirst(a.Record, b.Record) }

func recordsOf(entries []entry) []Record {
	records := make([]Record, len(entries))
	for i, e := range entries {
		records[i] = *e.Record
	}
	return records
}
