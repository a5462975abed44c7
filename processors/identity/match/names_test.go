package match_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// customersFor counts the customers that come of persons who share a surname, a birth date and all contacts.
// Each is written as "first name/gender" and has an order of their own.
func customersFor(t *testing.T, persons string) int {
	t.Helper()
	people := strings.Split(persons, ", ")
	orders := parseOrders(slices.Repeat([]string{"A - Rossi - 2001-06-14 role=orderer" + home}, len(people))...)
	for i, text := range people {
		p := &orders[i].Persons[0]
		p.FirstName, p.Gender, _ = strings.Cut(text, "/")
	}
	s := newStore(t).run(slices.Values(orders), 1)
	assert.Len(t, newStore(t).run(slices.Values(orders), len(orders)).customers, len(s.customers), "%s, in one batch", persons)
	return len(s.customers)
}

func TestTwinsWithSimilarNamesStayApart(t *testing.T) {
	for _, twins := range []string{
		"Roberto/M, Roberta/F", "Francesco/M, Francesca/F", "Francis/M, Frances/F", "René/M, Renée/F", "Louis/M, Louise/F", "Amir/M, Amira/F",
		"Claudio/M, Claudia/F", "Paolo/M, Paola/F", "Antonio/M, Antonia/F", "Julio/M, Julia/F", "Emilio/M, Emilia/F", "Mario/M, Maria/F", "Martin/M, Martine/F",
		"Simone/M, Simona/F", "Andrea/M, Andreea/F", "Nicola/M, Nicole/F", "Samir/M, Samirah/F", "Marius/M, Maria/F", "Radek/M, Radka/F",
		"Alex/M, Alexandra/F", "Gabriel/M, Gabrielle/F", "Валентин/M, Валентина/F", "José María/M, María José/F", "Roberto/M, Roberto/M, Roberta/F, Roberta/F",

		"Jean-Pierre/M, Jean-Luc/M", "Jean Marc/M, Jean Marie/M", "Thi Lan/F, Thi Huong/F", "Thi Lan/F, Thi Lam/F", "Thi Ngoc Anh/F, Thi Ngoc Han/F",
		"Xiao Ming/M, Xiao Ling/M", "Min-jun/M, Min-seo/M", "Minjun/M, Min-seo/M", "Abdul Rahman/M, Abdul Rahim/M", "Anna Maria/F, Anna Marta/F",
		"María del Carmen/F, María del Pilar/F", "Jean-Pierre/M, Jean/M, Jean-Luc/M",

		"ケン/M, ゲン/M", "ケンタロウ/M, ゲンタロウ/M", "太郎/M, 次郎/M", "丽/F, 娜/F", "민준/M, 민서/M", "सीमा/F, सोमा/F", "มาลี/F, มาลิ/F", "حسن/M, حسين/M",
	} {
		assert.Equal(t, 2, customersFor(t, twins), twins)
	}
}

func TestSpellingsOfOneNameAreMerged(t *testing.T) {
	for _, spellings := range []string{
		"Ｙｕｋｉ/F, Yuki/F", "ｹﾞﾝ/M, ゲン/M, げん/M", "Roberto/M, Robetro/M", "Roberto/M, Roberto/F", "Kasia/M, Katarzyna/F", "Ola/M, Olga/F", "Katazryna/M, Katarzyna/F", "Νικόλαος/M, ΝΙΚΟΛΑΣ/M",
		"Maria/M, Marysia/F", "Martuna/M, Martyna/F", "Ewelins/M, Ewelina/F", "Moniak/M, Monika/F", "Adam/M, Ada/M", "Wiesława/F, Wiesław/F",
		"Jean-Pierre/M, Jean Pierre/M, Jeanpierre/M", "Jean-Pierre/M, Jean/M", "Jean-Pierre/M, Jean P./M", "Jean-Pierre/M, Jean-Peirre/M",
		"Anna Maria/F, Anna Mraia/F", "Jean Luc/M, JeanL uc/M", "Anna Maria/F, Anna Marysia/F", "Anna Maria/F, Anna Maria Zofia/F",
	} {
		assert.Equal(t, 1, customersFor(t, spellings), spellings)
	}
}

func TestALoyaltyIDOnTwoPeopleGoesToReview(t *testing.T) {
	const card = " lde=LDE40719265"
	for name, c := range map[string]struct {
		orders []string
		review bool
	}{
		"strangers":        {[]string{jan + home + card, "B Zofia Lis K 1955-01-20" + away + card}, true},
		"spouses":          {[]string{jan + home + card, ewa + home + card}, true},
		"twins":            {[]string{jan + home + card, "B Piotr Kowalski M 1980-03-05" + home + card}, true},
		"father and son":   {[]string{jan + home + card, "B Jan Kowalski M 2005-08-19" + home + card}, true},
		"two participants": {[]string{jan + card + ";B Jan Kowalsky M 1980-03-05" + card}, true},
		"a mistyped day":   {[]string{jan + home + card, "A Jan Kowalski M 1980-03-06" + home + card}, false},
		"married, moved":   {[]string{ewa + home + card, "E Ewa Wrona K 1982-11-23" + away + card}, false},
	} {
		s := evaluatedStore(t, c.orders...)
		require.Len(t, s.links, 1, name)
		assert.Equal(t, c.review, s.links[0].Review, name)
	}

	assert.Len(t, evaluatedStore(t, jan+" lde=999999999", "B Zofia Lis K 1955-01-20 lde=999999999").customers, 2, "a filler")

	s := newStore(t)
	s.rulings = []match.Ruling{{Same: true, A: []string{"1"}, B: []string{"2"}}}
	s.run(slices.Values(parseOrders(jan+card, ewa+card)), 1)
	assert.False(t, s.links[0].Review, "a reviewer has answered already")
}
