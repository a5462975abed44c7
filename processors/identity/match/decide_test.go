package match_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// parseOrders reads orders whose rows are separated by ";" and look like
// "A Jan Kowalski M 1980-03-05 email=… lde=… role=…". The letter says who it really is.
func parseOrders(texts ...string) []synth.Order {
	var orders []synth.Order
	var rows int64
	for i, text := range texts {
		order := synth.Order{ID: int64(i + 1), OrderedAt: time.Date(2024, 1, 1+i, 0, 0, 0, 0, time.UTC)}
		for row := range strings.SplitSeq(text, ";") {
			f := strings.Fields(row)
			rows++
			p := synth.Person{ID: rows, Truth: int64(f[0][0]), Role: "participant"}
			p.Raw = person.Raw{FirstName: f[1], LastName: f[2], Gender: f[3], BirthDate: f[4]}
			fields := map[string]*string{
				"email": &p.Email, "phone": &p.Phone, "street": &p.Street, "postal": &p.PostalCode, "city": &p.City, "lde": &p.LDE, "role": &p.Role,
			}
			for _, setting := range f[5:] {
				name, value, _ := strings.Cut(setting, "=")
				*fields[name] = value
			}
			order.Persons = append(order.Persons, p)
		}
		orders = append(orders, order)
	}
	return orders
}

const (
	home   = " email=dom@example.com phone=601234987 street=Długa5/2 postal=00-950 city=Warszawa"
	away   = " email=inny@example.com phone=509876123 street=Polna17 postal=30-001 city=Kraków"
	orders = " role=orderer"
	jan    = "A Jan Kowalski M 1980-03-05"
	ewa    = "E Ewa Kowalska K 1982-11-23"
)

var cases = map[string][]string{
	"diminutive":           {jan + home, "A JANEK Kowalski M 1980-03-05 email=dom@example.com"},
	"ambiguous diminutive": {"A Olga Lis K 1990-05-17", "A Ola Lis K 1990-05-17"},
	"no diacritics":        {"A Łukasz Żółć M 1980-03-05", "A lukasz zolc M 1980-03-05"},
	"Cyrillic":             {"A Олена Шевченко K 1990-05-17", "A Olena Shevchenko K 1990-05-17", "A Olena Szewczenko K 1990-05-17"},
	"Cyrillic as passports spell it": {
		"A Ірина Ковальська K 1990-05-17", "A Iryna Kovalska K 1990-05-17", "B Сергій Гончаренко M 1984-02-20", "B Serhii Honcharenko M 1984-02-20",
		"C Дар'я Мельник K 2001-09-13", "C Daria Melnyk K 2001-09-13", "D Євген Кравчук M 1975-06-28", "D Yevhen Kravchuk M 1975-06-28",
	},
	"spelt by ear":                         {"A Jan Dąbrowski M 1980-03-05", "A Jan Dombrowski M 1980-03-05"},
	"married name":                         {"A Anna Lis K 1990-05-17" + home, "A Anna Wrona K 1990-05-17 phone=601234987"},
	"married name known by a co-traveller": {jan + ";B Anna Lis K 1990-05-17", jan + ";B Anna Kowalska K 1990-05-17"},
	"double-barrelled":                     {"A Anna Lis K 1990-05-17", "A Anna Wrona-Lis K 1990-05-17"},
	"swapped names":                        {jan, "A Kowalski Jan M 1980-03-05"},
	"swapped foreign names":                {"A Tarquin Okonkwo M 1980-03-05", "A Okonkwo Tarquin M 1980-03-05"},
	"mistyped year":                        {jan + home, "A Jan Kowalski M 1981-03-05" + home},
	"day and month swapped":                {jan + home, "A Jan Kowalski M 1980-05-03" + home},
	"wrong gender":                         {jan + home, "A Jan Kowalski K 1980-03-05" + home},
	"two mistakes":                         {jan + home, "A Jan Kowlaski M 1980-03-06" + home},
	"a mistake in each name":               {"A Przemysław Dudek M 1980-03-05 email=dom@example.com", "A Przemyslwa Dudke M 1980-03-05 email=dom@example.com"},
	"a diminutive's second source, and a mistyped day": {"A Sławomir Lis M 1980-03-05 phone=601234987", "A Sławek Lis M 1980-03-06 phone=601234987"},
	"several mistakes abroad": {
		"A Frederick Thornbury M 1951-07-14 postal=LS61AB city=Leeds", "A Fredrick Thronbury M 1951-07-19 postal=LS61AB city=Leds",
	},
	"moved house":                     {jan + orders + home, jan + orders + away},
	"one person in three roles":       {jan + orders + home + ";" + jan + " role=payer;A Janek Kowalsky M 1980-03-05"},
	"loyalty id outranks everything":  {jan + " lde=7;A Ewa Lis K 1955-01-20 lde=7"},
	"placeholder loyalty id":          {jan + " lde=0", ewa + " lde=0"},
	"two loyalty ids":                 {jan + " lde=1", "B Jan Kowalski M 1980-03-05 lde=2"},
	"spouses":                         {"A Kamil Lis M 1980-03-05" + home, "B Kamila Lis K 1980-03-15" + home},
	"twins":                           {"A Zofia Lis K 2010-06-01" + home, "B Hanna Lis K 2010-06-01" + home},
	"twins of like names":             {"A Maria Lis K 2010-06-01" + home, "B Marta Lis K 2010-06-01" + home},
	"twin brothers of like names":     {"A Marek Lis M 2010-06-01" + home, "B Jarek Lis M 2010-06-01" + home},
	"twin brother and sister":         {"A Daniel Lis M 2010-06-01" + home, "B Daniela Lis K 2010-06-01" + home},
	"twins in two scripts":            {"A Марія Мельник K 2010-06-01" + home, "B Marta Melnyk K 2010-06-01" + home},
	"foreign twins":                   {"A Emeka Okonkwo M 2010-06-01" + home, "B Chidi Okonkwo M 2010-06-01" + home},
	"father and son":                  {jan + home + ";" + ewa, "B Jan Kowalski M 2005-08-19" + home + ";" + ewa},
	"two participants, the same data": {jan + ";B Jan Kowalski M 1980-03-05"},
	"strangers born on one day":       {"A Anna Lis K 1990-05-17", "B Anna Wrona K 1990-05-17"},
	"namesakes with lives of their own": {
		jan + orders + home + ";" + ewa, "B Jan Kowalski M 1980-03-05" + orders + away + ";C Zofia Lis K 1979-02-02",
		jan + orders + home + ";" + ewa, "B Jan Kowalski M 1980-03-05" + orders + away + ";C Zofia Lis K 1979-02-02",
	},
	"namesakes who each travelled alone once": {
		jan + orders + home + ";" + ewa, "B Jan Kowalski M 1980-03-05" + orders + away + ";C Zofia Lis K 1979-02-02",
		jan + orders + home + ";" + jan, "B Jan Kowalski M 1980-03-05" + orders + away + ";B Jan Kowalski M 1980-03-05",
		jan + orders + home + ";" + ewa, "B Jan Kowalski M 1980-03-05" + orders + away + ";C Zofia Lis K 1979-02-02",
	},
	"a shared diminutive is no bridge": {
		"A Olga Lis K 2010-06-01" + home, "B Aleksandra Lis K 2010-06-01" + home, "A Olga Lis K 2010-06-01" + home,
		"A Ola Lis K 2010-06-01" + home + ";B Aleksandra Lis K 2010-06-01",
	},
	"a later order parts what was merged": {
		"A Aiko Sato K 2010-06-01" + home, "B Aika Sato K 2010-06-01" + home,
		"A Aiko Sato K 2010-06-01" + home + ";B Aika Sato K 2010-06-01" + home,
	},
}

func TestWhoIsWho(t *testing.T) {
	for name, texts := range cases {
		t.Run(name, func(t *testing.T) {
			orders := parseOrders(texts...)
			for range 2 {
				for _, perBatch := range []int{1, 100} {
					accuracy := newStore(t).run(slices.Values(orders), perBatch).accuracy(orders)
					assert.Zero(t, accuracy.False(), "false pairs")
					assert.Zero(t, accuracy.Missed(), "missed pairs")
				}
				slices.Reverse(orders)
			}
		})
	}
}

func evaluatedStore(t *testing.T, texts ...string) *store {
	t.Helper()
	return newStore(t).run(slices.Values(parseOrders(texts...)), 1)
}

func TestATypingErrorDoesNotChainTwins(t *testing.T) {
	s := evaluatedStore(t, "A Maria Lis K 2010-06-01"+home, "A Marua Lis K 2010-06-01"+home, "B Marta Lis K 2010-06-01"+home)
	assert.NotEqual(t, s.owner["1"], s.owner["3"])
}

func TestRareNamesProveMore(t *testing.T) {
	score := func(name string) float64 {
		s := newStore(t).run(synth.Orders(synth.Options{Seed: 1, Persons: 5000}), 1000)
		s.links = nil
		for _, order := range parseOrders("A "+name+" K 1991-02-17 email=a@example.com", "A "+name+" K 1991-02-17") {
			order.ID, order.Persons[0].ID = -order.ID, -order.ID
			s.add(order)
		}
		s.evaluatePending()
		require.Len(t, s.links, 1)
		return s.links[0].Score
	}
	assert.Greater(t, score("Ludomira Trzmielak"), score("Anna Nowak")+2)
}

func TestAnAgentsContactProvesNothing(t *testing.T) {
	const agent = " email=biuro@example.com"
	pair := []string{"A Anna Lis K 1990-05-17" + agent, "B Anna Wrona K 1990-05-17" + agent}
	alone := evaluatedStore(t, pair...)
	require.Equal(t, alone.owner["1"], alone.owner["2"])

	for i := range 300 {
		pair = append(pair, "C "+stranger(i)+agent)
	}
	s := newStore(t).run(slices.Values(parseOrders(pair...)), 1000)
	assert.NotEqual(t, s.owner["1"], s.owner["2"])
}

func TestRefreshDetachesWhatNoLongerFits(t *testing.T) {
	s := evaluatedStore(t, jan+" lde=7", jan+home, ewa+" lde=7")
	require.Len(t, s.customers, 1)

	s.remove("1")
	b := s.load()
	plan := match.Decide(b)
	require.Len(t, plan.Splits, 1)
	require.Len(t, plan.Splits[0].Detached, 1)
	assert.Negative(t, plan.Splits[0].Detached[0].Link.Score)
	s.apply(b, plan)
	s.evaluatePending()
	assert.Len(t, s.customers, 2)
}

func doubtfulMerge(t *testing.T) (*store, match.Link) {
	t.Helper()
	s := evaluatedStore(t, jan+home, jan+home, "B Jan Kowalski M 1950-03-05"+home)
	require.Len(t, s.customers, 1)
	require.True(t, s.links[0].Review)
	return s, s.links[0]
}

func TestRejectionLasts(t *testing.T) {
	s, link := doubtfulMerge(t)
	s.rulings = []match.Ruling{{A: link.A, B: link.B}}
	s.markAllPending()
	s.evaluatePending()
	assert.Equal(t, s.owner["1"], s.owner["2"])
	assert.NotEqual(t, s.owner["1"], s.owner["3"])

	// Even a loyalty id on both sides does not bring them together again.
	for _, order := range parseOrders(jan+home+" lde=7", "B Jan Kowalski M 1950-03-05"+home+" lde=7") {
		order.ID, order.Persons[0].ID = order.ID+10, order.ID+10
		s.add(order)
		s.evaluatePending()
	}
	assert.NotEqual(t, s.owner["1"], s.owner["3"])
}

func TestConfirmationOutlastsTheRefresh(t *testing.T) {
	for _, confirmed := range []bool{true, false} {
		s, link := doubtfulMerge(t)
		if confirmed {
			s.rulings = []match.Ruling{{Same: true, A: link.A, B: link.B}}
		}
		s.thresholds = match.Thresholds{Review: 15, Merge: 20}
		s.markAllPending()
		s.evaluatePending()
		assert.Equal(t, confirmed, s.owner["1"] == s.owner["3"])
	}
}

func TestReasonsAddUpAndHoldNoPersonalData(t *testing.T) {
	link := evaluatedStore(t, jan+home, "A Jan Kowalsk M 1980-03-05 email=dom@example.com").links[0]
	findings, sum := map[string]string{}, 0.0
	for _, reason := range link.Reasons {
		findings[reason.Field] = reason.Finding
		sum += reason.Bits
	}
	assert.Subset(t, findings, map[string]string{"first name": "same", "surname": "one typing error", "birth date": "same", "e-mail": "same"})
	assert.InDelta(t, link.Score, sum, 0.5)
	assert.False(t, link.Review)

	stored, err := json.Marshal(link)
	require.NoError(t, err)
	assert.NotRegexp(t, `(?i)jan|kowalsk|1980|example`, string(stored))
}

func TestSummary(t *testing.T) {
	var p match.Profile
	for _, order := range parseOrders(
		"A Aleksandra Żak K 1990-05-17 lde=7"+away, "A Aleksandra Wiśniewska K 1990-05-17"+home,
		"A OLA WISNIEWSKA K 1990-05-17 email=ola@example.com", "A Wisniewsa Aleksandra K 1990-05-18",
	) {
		p.Records = append(p.Records, recordsOf(order)...)
	}
	assert.Equal(t, match.Summary{
		FirstName: "Aleksandra", LastName: "Wiśniewska", Gender: person.Female, Birth: 1990_05_18,
		Emails: []string{"dom@example.com", "inny@example.com", "ola@example.com"}, Phones: []string{"+48509876123", "+48601234987"},
		Street: "Długa5/2", PostalCode: "00-950", City: "Warszawa", LDE: "7",
	}, p.Summary())
	assert.Empty(t, match.Profile{}.Summary().FirstName)
}

func TestAccuracy(t *testing.T) {
	var a match.Accuracy[string, int]
	for i, truth := range []string{"a", "a", "a", "b", "b"} {
		a.Add(truth, []int{1, 1, 2, 2, 2}[i])
	}
	assert.Equal(t, []int64{4, 2, 2}, []int64{a.True, a.False(), a.Missed()})
	assert.InDelta(t, 0.5, a.F1(), 1e-9)
}

func TestANewSurnameIsLikelierAfterYears(t *testing.T) {
	surnameBits := func(years int, household string) float64 {
		orders := parseOrders("A Anna Lis K 1990-05-17"+household, "A Anna Wrona K 1990-05-17"+household)
		orders[1].OrderedAt = orders[0].OrderedAt.AddDate(years, 0, 0)
		reasons := match.NewComparer(match.Batch{}).Compare(recordsOf(orders[0]), recordsOf(orders[1])).Reasons
		return reasons[slices.IndexFunc(reasons, func(r match.Reason) bool { return r.Field == "surname" })].Bits
	}
	assert.Greater(t, surnameBits(4, home), surnameBits(1, home))
	assert.Greater(t, surnameBits(1, home), surnameBits(0, home))
	assert.InDelta(t, surnameBits(1, ""), surnameBits(4, ""), 0.1, "strangers")
}
