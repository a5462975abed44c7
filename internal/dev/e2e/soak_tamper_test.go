package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// requireCatches requires that a check passes sound data, and names the fault in each tampered copy.
func requireCatches[T any](t *testing.T, sound func() T, check func(T) soakProblems, tamperings map[string]func(*T)) {
	t.Helper()
	require.Empty(t, check(sound()))
	for want, tamper := range tamperings {
		data := sound()
		tamper(&data)
		assert.Contains(t, strings.Join(check(data), "\n"), want)
	}
}

// soakRows splits "a b, c d" into two rows. A hyphen is an empty cell.
func soakRows(text string) (rows [][]string) {
	for line := range strings.SplitSeq(text, ",") {
		row := strings.Fields(line)
		for i := range row {
			row[i] = strings.TrimPrefix(row[i], "-")
		}
		rows = append(rows, row)
	}
	return rows
}

// auditOf adds events, each given as its op, id, version and position.
func auditOf(audit *ledgerAudit, events [][]string) *ledgerAudit {
	for _, e := range events {
		audit.add(fmt.Sprintf(`{"op":%q,"key":{"id":%s},"after":{"version":%s},"source":{"position":%q}}`, e[0], e[1], e[2], e[3]))
	}
	return audit
}

func loseEvent(i int) func(*[][]string) {
	return func(e *[][]string) { *e = slices.Delete(*e, i, i+1) }
}

func addEvent(row string) func(*[][]string) {
	return func(e *[][]string) { *e = append(*e, soakRows(row)...) }
}

func TestSoakChecksCatchATamperedStream(t *testing.T) {
	// The snapshot's row is newer than the change after it, as it may be.
	sound := func() [][]string { return soakRows("c 1 0 a, c 2 0 b, r 1 2 s, u 1 1 c, u 1 2 d, d 2 null e, c 3 0 f") }
	check := func(events [][]string) soakProblems {
		return auditOf(newLedgerAudit(), events).compare(soakRows("1 2, 3 0"))
	}
	requireCatches(t, sound, check, map[string]func(*[][]string){
		`d of row 2 to version "null" at e does not follow`: loseEvent(1),
		`at d does not follow version "0"`:                  loseEvent(3),
		`row 2 should be "" and is "0"`:                     loseEvent(5),
		`row 3 should be "0" and is ""`:                     loseEvent(6),
		`position d stands twice`:                           addEvent("u 1 2 d"),
		`at g does not follow version "0"`:                  addEvent("c 3 0 g"),
		`with snapshots, the version of row 1`:              addEvent("r 1 1 t"),
		`the truncate at t has no cause`:                    addEvent("t 0 null t"),
		`at c does not follow version "2"`:                  func(e *[][]string) { slices.Reverse((*e)[3:5]) },
	})
}

func TestSoakChecksCatchATamperedResync(t *testing.T) {
	// Row 1 has lost a change before the truncate, and row 2 has gone.
	sound := func() [][]string {
		return soakRows("c 1 0 a, c 2 0 b, u 1 2 x, t 0 null c, u 1 3 d, r 1 4 e, r 3 5 f, u 1 4 g")
	}
	check := func(events [][]string) soakProblems {
		audit := newLedgerAudit()
		audit.mayResync, audit.mayLose = true, true
		return auditOf(audit, events).compare(soakRows("1 4, 3 5"))
	}
	requireCatches(t, sound, check, map[string]func(*[][]string){
		`at x does not follow`:             loseEvent(3),
		`row 3 should be "5" and is ""`:    loseEvent(6),
		`row 1 should be "4" and is "3"`:   loseEvent(7),
		`at h does not follow version "4"`: addEvent("u 1 4 h"),
	})
}

func TestSoakChecksCatchALostCustomerID(t *testing.T) {
	// Ids 1 and 2, of two strangers, were merged into 3. Person 14 was split off from 4, and person 15 has left with 6.
	sound := func() soakSales {
		return soakSales{
			shown:   soakRows("1 11, 2 12, 3 11, 3 12, 4 13, 4 14, 5 14, 6 15"),
			persons: soakRows("11 1 orderer 3, 12 2 orderer 3, 13 3 orderer 4, 14 4 orderer 5"),
			aliases: soakRows("1 3, 2 3"),
		}
	}
	check := func(s soakSales) soakProblems {
		lost, _ := s.lostIDs(soakPeople{truth: map[string]int64{"11": 1, "12": 2, "13": 3, "14": 3, "15": 4}})
		return lost
	}
	requireCatches(t, sound, check, map[string]func(*soakSales){
		"id 1 is lost: it leads to 1": func(s *soakSales) { s.aliases = s.aliases[1:] },
		"id 2 is lost: it leads to 4": func(s *soakSales) { s.aliases[1][1] = "4" },
		"id 1 is lost: it leads to 3": func(s *soakSales) { s.persons[0][3] = "9" },
		"id 5 is lost":                func(s *soakSales) { s.persons[3][3] = "9" },
		"id 6 is lost":                func(s *soakSales) { s.persons = append(s.persons, soakRows("15 5 orderer 9")...) },
	})
}

func TestSoakChecksCatchTamperedAnalytics(t *testing.T) {
	sound := func() soakSales {
		return soakSales{
			sold: soakRows("1 Sprzedana 10, 2 Sprzedana 20"),
			people: soakRows(`11 1 orderer Jan Kowalski M 1980-03-05 jan@wp.example LDE71, 12 1 payer Anna Nowak K 1991-07-12 - -,
				21 2 orderer Ola - K 2010-01-01 - -, 22 2 payer Janek Kowalski M 1980-03-05 - LDE71`),
			orders:    soakRows("1 Sprzedana 10 7, 2 Sprzedana 20 NULL"),
			persons:   soakRows("11 1 orderer 7, 12 1 payer 8, 22 2 payer 7"),
			customers: soakRows("7 1980-03-05 jan@wp.example, 8 1991-07-12 -"),
			aliases:   soakRows("5 7"),
		}
	}
	requireCatches(t, sound, soakSales.problems, map[string]func(*soakSales){
		`order 2 should be "Sprzedana 20 NULL" and is ""`: func(s *soakSales) { s.orders = s.orders[:1] },
		`order 2 should be ""`:                            func(s *soakSales) { s.sold = s.sold[:1] },
		`and is "Sprzedana 11 7"`:                         func(s *soakSales) { s.orders[0][2] = "11" },
		`and is "Sprzedana 10 5"`:                         func(s *soakSales) { s.orders[0][3] = "5" },
		`person 22 should be "2 payer " and is ""`:        func(s *soakSales) { s.persons = s.persons[:2] },
		`and is "1 payer 72 payer 7"`:                     func(s *soakSales) { s.persons = append(soakRows("22 1 payer 7"), s.persons...) },
		`share an LDE id`:                                 func(s *soakSales) { s.persons[2][3] = "8" },
		`customer "8" is missing`:                         func(s *soakSales) { s.customers = s.customers[:1] },
		`customer 9 has 1975-11-30`:                       func(s *soakSales) { s.customers = append(s.customers, soakRows("9 1975-11-30 -")...) },
		`customer 7 has jan@wp.example`:                   func(s *soakSales) { s.people[0][7] = "new@wp.example" },
		`alias 5 of 6`:                                    func(s *soakSales) { s.aliases[0][1] = "6" },
		`alias 8 of 7`:                                    func(s *soakSales) { s.aliases[0][0] = "8" },
	})
}

func TestSoakChecksCatchTamperedStatuses(t *testing.T) {
	sound := func() soakCrawls {
		return soakCrawls{
			seen:   soakRows("1 asin key1 NULL 10:05, 1 asin key2 NULL 10:05"),
			marked: soakRows("1 asin key1 NULL 10:04"), success: soakRows("1 asin key1 NULL 10:04"), crawling: soakRows("1 asin key2 NULL 10:05"),
		}
	}
	requireCatches(t, sound, soakCrawls.problems, map[string]func(*soakCrawls){
		"falsely verified: [1 asin key1 NULL 10:05]": func(c *soakCrawls) { c.success[0][4] = "10:05" },
		"falsely verified: [1 asin key2":             func(c *soakCrawls) { c.marked = append(c.marked, c.crawling...) },
		"falsely verified: [1 asin key1 NULL 10:04]": func(c *soakCrawls) { c.seen[0][2] = "KEY1" },
		"still Crawling":                             func(c *soakCrawls) { c.seen[1][4] = "10:06" },
		"were not Crawling":                          func(c *soakCrawls) { c.overwritten = 1 },
	})
}

func TestSoakChecksCatchGrowth(t *testing.T) {
	leaks := map[string]func(*soakUsage){}
	for name := range soakSlack {
		leaks[name+" grew"] = func(usage *soakUsage) { (*usage)[name] += 50 }
	}
	requireCatches(t, func() soakUsage { return soakUsage{} }, soakUsage{}.growth, leaks)
}
