package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// The checks are pure functions of plain rows. Of tailrace's code they use only the normalisation of a person.

// soakProblems is the first few things that a check found wrong.
type soakProblems []string

func (p *soakProblems) add(format string, args ...any) {
	if len(*p) < 10 {
		*p = append(*p, fmt.Sprintf(format, args...))
	}
}

// compare adds each key on which two sets of rows differ.
func (p *soakProblems) compare(what string, want, got map[string]string) {
	keys := maps.Clone(want)
	maps.Copy(keys, got)
	for key := range keys {
		if want[key] != got[key] {
			p.add("%s %s should be %q and is %q", what, key, want[key], got[key])
		}
	}
}

// byFirstColumn maps each row's first cell to the others.
func byFirstColumn(rows [][]string) map[string]string {
	byKey := make(map[string]string, len(rows))
	for _, row := range rows {
		byKey[row[0]] += strings.Join(row[1:], " ")
	}
	return byKey
}

// ledgerAudit follows a ledger's stream from the empty table on.
type ledgerAudit struct {
	// logged is the table by the logged changes alone, each of which must follow from the one before.
	logged map[string]string
	// applied is the table as a consumer has it, with the rows of snapshots too.
	applied   map[string]string
	positions map[uint64]bool
	changes   int
	found     soakProblems
	// commits is the latest version of row 0.
	commits int

	// mayRepeat has an event skipped if its position has been seen.
	mayRepeat bool
	// mayResync allows a truncate until the next comparison, and mayLose also a loss of changes before that truncate.
	// Each row's chain of versions then starts again at its next change.
	mayResync, mayLose, lost bool
	// breaks are the changes that did not follow from the one before, and that no truncate has made up for.
	breaks soakProblems
}

func newLedgerAudit() *ledgerAudit {
	return &ledgerAudit{logged: map[string]string{}, applied: map[string]string{}, positions: map[uint64]bool{}}
}

func (a *ledgerAudit) add(event string) {
	fields := gjson.GetMany(event, "op", "key.id", "after.version", "source.position")
	op, id, version, position := fields[0].Str, fields[1].Raw, fields[2], fields[3].Str
	hash := xxhash.Sum64String(position)
	if a.positions[hash] {
		if a.mayRepeat {
			return
		}
		a.found.add("position %s stands twice", position)
	}
	a.positions[hash] = true
	if id == "0" {
		a.commits = int(version.Int())
	}
	switch op {
	case "r":
		a.applied[id] = version.Raw
		return
	case "t":
		if !a.mayResync {
			a.found.add("the truncate at %s has no cause", position)
		}
		if clear(a.applied); a.mayLose {
			a.logged, a.breaks, a.lost = map[string]string{}, nil, true
		}
		return
	}

	a.changes++
	earlier, exists := a.logged[id]
	follows := op == "c" && !exists && version.Raw == "0" || op == "d" && exists || op == "u" && earlier == fmt.Sprint(version.Int()-1)
	if !follows && (exists || !a.lost) {
		a.breaks.add("%s of row %s to version %q at %s does not follow version %q", op, id, version.Raw, position, earlier)
	}
	a.logged[id], a.applied[id] = version.Raw, version.Raw
	if op == "d" {
		delete(a.logged, id)
		delete(a.applied, id)
	}
}

// compare holds the audit against the table's ids and versions, from which it then goes on.
func (a *ledgerAudit) compare(table [][]string) soakProblems {
	versions := byFirstColumn(table)
	a.found = append(a.found, a.breaks...)
	if a.lost {
		changed := a.logged
		a.logged = maps.Clone(versions)
		maps.Copy(a.logged, changed)
	}
	a.found.compare("by the logged changes, the version of row", versions, a.logged)
	a.found.compare("with snapshots, the version of row", versions, a.applied)
	a.mayResync, a.mayLose, a.lost = false, false, false
	return a.found
}

// soakSales is Rainbow's sold orders, and what analytics has made of them.
type soakSales struct {
	sold   [][]string // id, status, amount
	people [][]string // id, order, role, first name, last name, gender, birth date, e-mail, LDE id

	orders    [][]string // as sold, then customer
	persons   [][]string // id, order, role, customer
	customers [][]string // id, birth date, e-mails
	aliases   [][]string // retired id, customer
	shown     [][]string // customer, person: all that persons ever held

	parted []string // the customers whom a reviewer has rejected as one
}

// readSales reads analytics first, to give it no time to catch up.
func readSales(rainbow, analytics *testkit.DB) soakSales {
	return soakSales{
		orders:    analytics.Rows("SELECT id, status, amount, customer_id FROM orders"),
		persons:   analytics.Rows("SELECT id, order_id, role, customer_id FROM order_persons"),
		customers: analytics.Rows("SELECT id, birth_date::text, array_to_string(emails, ' ') FROM customers"),
		aliases:   analytics.Rows("SELECT retired_id, customer_id FROM customer_aliases"),
		shown:     analytics.Rows("SELECT DISTINCT customer_id, person_id FROM shown"),
		sold:      rainbow.Rows("SELECT id, status, amount FROM orders WHERE status = 'Sprzedana'"),
		people: rainbow.Rows(`
			SELECT p.id, order_id, role, concat(first_name), concat(last_name), concat(gender), concat(birth_date), concat(email), concat(lde_id)
			FROM order_persons p JOIN orders o ON o.id = order_id WHERE status = 'Sprzedana' ORDER BY p.id`),
	}
}

func (s soakSales) customerOfPersons() map[string]string {
	customerOf := map[string]string{}
	for _, row := range s.persons {
		customerOf[row[0]] = row[3]
	}
	return customerOf
}

// soakPeople is what the seller knows about its rows of persons, by their ids.
type soakPeople struct {
	// truth tells which rows are one real person, and reborn holds those whose birth dates were changed for good.
	truth  map[string]int64
	reborn map[string]bool
}

// lostIDs requires that each customer id that analytics ever showed leads, itself or as an alias, to its person's customer.
// An id is about a person and not a row, so after a split it may stay with another row of the same real person, if the
// two were once one customer. It rightly leaves analytics with such a row, and so may lead nowhere while one is away.
// A reborn row counts as away too: if its birth date changed while it was not sold, it came back as a new person.
func (s soakSales) lostIDs(people soakPeople) (found soakProblems, checked int) {
	customerOf, aliasOf := s.customerOfPersons(), byFirstColumn(s.aliases)
	holders, idsOf := map[string][]string{}, map[string][]string{}
	for _, row := range s.shown {
		holders[row[0]], idsOf[row[1]] = append(holders[row[0]], row[1]), append(idsOf[row[1]], row[0])
	}
	for id, persons := range holders {
		customers, anyAway := map[string]bool{}, false
		for _, person := range persons {
			for _, shared := range idsOf[person] {
				for _, row := range holders[shared] {
					if people.truth[row] == people.truth[person] {
						customers[customerOf[row]], anyAway = true, anyAway || customerOf[row] == "" || people.reborn[row]
					}
				}
			}
		}
		switch leadsTo := cmp.Or(aliasOf[id], id); {
		case customers[leadsTo]:
			checked++
		case !anyAway:
			found.add("id %s is lost: it leads to %s, and its persons %v belong to one of %v", id, leadsTo, persons, slices.Sorted(maps.Keys(customers)))
		}
	}
	return found, checked
}

// problems holds analytics to all that does not depend on a borderline merge.
func (s soakSales) problems() (found soakProblems) {
	customerOf := s.customerOfPersons()
	var (
		persons          = map[string]string{}
		orderer, loyalty = map[string]string{}, map[string]string{}
		values           = map[string][]string{} // the birth dates and e-mails of each customer's persons
	)
	for _, row := range s.people {
		p, complete := person.Normalize(person.Raw{FirstName: row[3], LastName: row[4], Gender: row[5], BirthDate: row[6], Email: row[7], LDE: row[8]})
		if !complete {
			continue
		}
		id, order, role, customer := row[0], row[1], row[2], customerOf[row[0]]
		persons[id] = order + " " + role + " " + customer
		values[customer] = append(values[customer], row[6], p.Email)
		if role == "orderer" && orderer[order] == "" {
			orderer[order] = customer
		}
		if other := loyalty[p.LDE]; p.LDE != "" && other != "" && other != customer && !slices.Contains(s.parted, other) && !slices.Contains(s.parted, customer) {
			found.add("customers %s and %s share an LDE id", other, customer)
		}
		loyalty[p.LDE] = customer
	}
	orders := byFirstColumn(s.sold)
	for id := range orders {
		orders[id] += " " + cmp.Or(orderer[id], "NULL")
	}
	found.compare("order", orders, byFirstColumn(s.orders))
	found.compare("person", persons, byFirstColumn(s.persons))
	return append(found, s.customerProblems(values)...)
}

func (s soakSales) customerProblems(values map[string][]string) (found soakProblems) {
	customers := byFirstColumn(s.customers)
	for id, held := range customers {
		for value := range strings.FieldsSeq(held) {
			if !slices.Contains(values[id], value) {
				found.add("customer %s has %s, which none of its persons has", id, value)
			}
		}
	}
	for id := range values {
		if customers[id] == "" {
			found.add("customer %q is missing", id)
		}
	}
	for _, alias := range s.aliases {
		if customers[alias[0]] != "" || customers[alias[1]] == "" {
			found.add("alias %s of %s does not lead from a retired customer to a present one", alias[0], alias[1])
		}
	}
	return found
}

// soakCrawls is one data type's history, in the form that crawlVerified takes.
type soakCrawls struct {
	// seen is every row that the analyzer ever had, and marked every record as it was when it became Success.
	seen, marked      [][]string
	success, crawling [][]string
	// overwritten counts the records that were marked although they were not Crawling.
	overwritten int
}

func (s *soakSite) readCrawls() (kinds []soakCrawls) {
	for _, kind := range crawlKinds {
		records := "SELECT " + kind.recordView + " FROM " + kind.records + " r WHERE crawl_status = ?"
		kinds = append(kinds, soakCrawls{
			seen:    s.analyzer.Rows("SELECT mall, input_type, value, jan, at FROM seen WHERE kind = ?", kind.rows),
			marked:  s.console.Rows("SELECT mall, input_type, value, jan, at FROM marked WHERE kind = ?", kind.records),
			success: s.console.Rows(records, 2), crawling: s.console.Rows(records, 1),
			overwritten: s.console.Int("SELECT COUNT(*) FROM marked WHERE kind = ? AND was <> 1", kind.records),
		})
	}
	return kinds
}

func (c soakCrawls) problems() (found soakProblems) {
	const value = 2
	rows := map[string][][]string{}
	for _, row := range c.seen {
		rows[row[value]] = append(rows[row[value]], row)
	}
	for _, record := range slices.Concat(c.marked, c.success) {
		if !crawlVerified(record, rows[record[value]]) {
			found.add("falsely verified: %v, with rows %v", record, rows[record[value]])
		}
	}
	for _, record := range c.crawling {
		if crawlVerified(record, rows[record[value]]) {
			found.add("still Crawling: %v, with rows %v", record, rows[record[value]])
		}
	}
	if c.overwritten > 0 {
		found.add("%d records were marked that were not Crawling", c.overwritten)
	}
	return found
}

// soakUsage is what one copy holds when it does all the work.
type soakUsage map[string]int

// soakSlack allows for pools that have filled and for the garbage collector's timing. It is the
// same for a run of any length, so that a long run shows even a leak that few faults cause.
var soakSlack = soakUsage{
	"goroutines": 15, "open files": 15, "heap goal in MiB": 32, "NATS consumers": 3, "PostgreSQL connections": 10, "MySQL connections": 10,
}

func (before soakUsage) growth(after soakUsage) (found soakProblems) {
	for name, slack := range soakSlack {
		if after[name] > before[name]+slack {
			found.add("%s grew from %d to %d", name, before[name], after[name])
		}
	}
	return found
}
