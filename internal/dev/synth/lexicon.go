package synth

import (
	"slices"
	"strings"
	"sync"

	"github.com/tailrace/tailrace/internal/lib/names"
)

// urn draws names as often as people bear them.
type urn struct {
	names []string
	upTo  []int // running total of bearers
}

func newUrn(list names.List, bearers func(names.Name) int) urn {
	var u urn
	total := 0
	for _, name := range list.Read() {
		total += bearers(name)
		u.names, u.upTo = append(u.names, name.Text), append(u.upTo, total)
	}
	return u
}

func (u urn) draw(d random) string {
	at, _ := slices.BinarySearch(u.upTo, 1+d.IntN(u.upTo[len(u.upTo)-1]))
	return u.names[at]
}

type urns struct{ women, men, girls, boys, surnames urn }

var polish = sync.OnceValue(func() urns {
	living := func(n names.Name) int { return n.Living }
	young := func(n names.Name) int { return n.Young }
	older := func(n names.Name) int { return max(n.Living-n.Young, 0) }
	return urns{
		women: newUrn(names.FirstFemale, older), men: newUrn(names.FirstMale, older),
		girls: newUrn(names.FirstFemale, young), boys: newUrn(names.FirstMale, young),
		surnames: newUrn(names.LastMale, living),
	}
})

func (d random) firstName(female bool, born int) string {
	switch {
	case female && born >= 2000:
		return polish().girls.draw(d)
	case female:
		return polish().women.draw(d)
	case born >= 2000:
		return polish().boys.draw(d)
	}
	return polish().men.draw(d)
}

// surname is in its masculine form. A quarter of Poles bear one too rare for the list.
func (d random) surname() string {
	name := polish().surnames.draw(d)
	if d.chance(0.75) {
		return name
	}
	letters := []rune(name)
	return string(letters[:min(len(letters), 4)]) + pick(d, "al", "er", "osz", "un", "ab", "il", "arz", "ot") +
		pick(d, "ski", "ewicz", "ak", "czyk", "a", "ek", "owski")
}

func feminine(surname string) string {
	if strings.HasSuffix(surname, "ski") || strings.HasSuffix(surname, "cki") || strings.HasSuffix(surname, "dzki") {
		return surname[:len(surname)-1] + "a"
	}
	return surname
}

// nicknames reads "Name:Nick,Nick" entries. The lists here are kept apart from the ones that
// matching uses, so that tests can find gaps in those.
func nicknames(table string) map[string][]string {
	byName := map[string][]string{}
	for entry := range strings.FieldsSeq(table) {
		name, forms, _ := strings.Cut(entry, ":")
		byName[name] = strings.Split(forms, ",")
	}
	return byName
}

var diminutives = nicknames(`Anna:Ania,Anka,Aniusia Katarzyna:Kasia,Kaśka Maria:Marysia Małgorzata:Gosia,Małgosia
	Agnieszka:Aga Barbara:Basia Ewa:Ewka,Ewunia Magdalena:Magda,Madzia Elżbieta:Ela Joanna:Asia,Joasia Krystyna:Krysia
	Aleksandra:Ola,Oleńka Olga:Ola Monika:Monia Zofia:Zosia Teresa:Tereska Natalia:Natalka Julia:Julka Danuta:Danusia
	Karolina:Karola Marta:Martusia Beata:Beatka Dorota:Dorotka Alicja:Ala Alina:Ala Jolanta:Jola Zuzanna:Zuzia Hanna:Hania
	Wiktoria:Wika Urszula:Ula Izabela:Iza Sylwia:Sylwiunia Agata:Aga,Agatka Piotr:Piotrek,Piotruś Krzysztof:Krzysiek
	Tomasz:Tomek Andrzej:Jędrek Paweł:Pawełek Michał:Michaś Jan:Janek,Jaś Jakub:Kuba Adam:Adaś Mateusz:Mati
	Grzegorz:Grzesiek Stanisław:Staszek Wojciech:Wojtek Dariusz:Darek Maciej:Maciek Zbigniew:Zbyszek Jerzy:Jurek
	Bartosz:Bartek Bartłomiej:Bartek Ryszard:Rysiek Tadeusz:Tadek Jarosław:Jarek Sławomir:Sławek Antoni:Antek
	Aleksander:Olek Franciszek:Franek Przemysław:Przemek Szymon:Szymek Kacper:Kacperek Marcel:Marcelik`)

var (
	cities = strings.Split("Warszawa,Kraków,Wrocław,Łódź,Poznań,Gdańsk,Szczecin,Lublin,Bydgoszcz,Białystok,Katowice,"+
		"Gdynia,Częstochowa,Radom,Rzeszów,Toruń,Kielce,Gliwice,Olsztyn,Bielsko-Biała,Zielona Góra,Opole,Płock,Nowy Sącz", ",")
	villageStems = strings.Fields(`Brzoz Dęb Lip Sosn Wierzb Jawor Grab Klon Buk Olsz Jod Wilk Sokoł Orł Żuraw Bobr Tur
		Kamien Piask Glin Staw Młyn Kowal Rybak Jan Piotr Marc Wojciech Stanisław Michał`)
	villageEndings = strings.Fields("ów owo owice owiec ówka iny niki any in ice")
	streets        = strings.Split("Polna,Leśna,Słoneczna,Krótka,Szkolna,Ogrodowa,Lipowa,Łąkowa,Brzozowa,Kwiatowa,Kościelna,"+
		"Sosnowa,Zielona,Parkowa,Akacjowa,Kolejowa,Adama Mickiewicza,Tadeusza Kościuszki,Henryka Sienkiewicza,"+
		"Juliusza Słowackiego,Jana Pawła II,3 Maja,11 Listopada,Wojska Polskiego,Długa,Spacerowa,Dworcowa,Wspólna", ",")
	// Reserved domains, so that nothing made up here can reach anybody.
	mailDomains = strings.Fields("poczta.example skrzynka.example mail.example example.com example.org")
)
