package search

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// maxTerms bounds the work that one query can cause. Further words are ignored.
const maxTerms = 12

// readers take what they understand out of a query, in this order. What is left is words.
// A reader returns a term without alternatives if the text is not its kind of value after all.
var readers = slices.Concat(
	[]reader{{regexp.MustCompile(`[^\s,;<>():]*@[^\s;<>()]*`), readEmail}},
	dateReaders,
	[]reader{
		{regexp.MustCompile(`\blde(?: id)?[-: ]*(\d[\d-]*\b(?: \d+\b)*)`), readLoyaltyID},
		{regexp.MustCompile(`(?:\btel(?:efon)?[.:]* ?|[(+]+|\b)\d[\d ()./‐‑–-]{4,}\d\b`), readNumber},
		{regexp.MustCompile(`[\pL\d-]{2,}(?:[._][\pL\d-]{2,})+`), readPartOfEmail},
	},
)

type reader struct {
	pattern *regexp.Regexp
	read    func(groups []string) term
}

// Parse reads a query. Any text is valid, though it may find nobody.
func Parse(typed string) Query {
	text := person.Tidy(typed)
	q := Query{Empty: text == ""}
	if onlyID := q.readIDs(strings.TrimSpace(typed), text); onlyID {
		return q
	}
	for _, r := range readers {
		text = r.pattern.ReplaceAllStringFunc(foldLatin(text), func(found string) string {
			t := r.read(r.pattern.FindStringSubmatch(found))
			if len(t.alternatives) == 0 {
				return found
			}
			q.terms = append(q.terms, t)
			return " "
		})
	}
	words := person.Words(text)
	for _, word := range words {
		q.terms = append(q.terms, readWord(word, len(words)+len(q.terms) == 1))
	}
	q.terms = q.terms[:min(len(q.terms), maxTerms)]
	return q
}

// foldLatin is person.Fold, but for words in other scripts, which person.Words must see as they were typed.
func foldLatin(text string) string {
	words := strings.Fields(text)
	for i, word := range words {
		if folded := person.Fold(word); strings.Contains(word, "@") || !strings.ContainsFunc(folded, func(r rune) bool { return r > 0xff }) {
			words[i] = folded
		}
	}
	return strings.Join(words, " ")
}

var idPattern = regexp.MustCompile(`(?i)^(?:(order|zam[oó]wienie|customer|klient) )?(?:(?:nr|no|id)[.:]? )?(#? ?)(\S+)$`)

// readIDs understands "14671", "#14671", "order 14671" and "customer 14671". It reports whether the text can only be an id.
func (q *Query) readIDs(typed, tidied string) (onlyID bool) {
	if tidied == "" {
		return false
	}
	q.OrderIDs = []string{strings.ToValidUTF8(strings.ReplaceAll(typed, "\x00", ""), "")}
	groups := idPattern.FindStringSubmatch(tidied)
	if groups == nil {
		return false
	}
	kind, id := strings.ToLower(groups[1]), groups[3]
	number, err := strconv.ParseInt(id, 10, 64)
	if kind != "customer" && kind != "klient" {
		q.OrderIDs = append(q.OrderIDs, id, strings.ToUpper(id), strings.ToLower(id))
	}
	if err == nil && (kind == "" || kind == "customer" || kind == "klient") {
		q.CustomerID = number
	}
	return err == nil && kind+groups[2] != ""
}

func readEmail(groups []string) (t term) {
	address := strings.ReplaceAll(strings.Trim(groups[0], ".,"), ",", ".")
	if domain, onlyDomain := strings.CutPrefix(address, "@"); onlyDomain {
		t.add(domainKind, domain, shownName)
		t.addPrefix(domainKind, domain, sameStart)
		return t
	}
	t.add(emailKind, address, shownName)
	t.addPrefix(emailKind, address, sameStart)
	return t
}

// readPartOfEmail reads "jan.kowalski" and "wp.example".
func readPartOfEmail(groups []string) (t term) {
	t.addPrefix(emailKind, groups[0]+"@", shownName)
	t.add(domainKind, groups[0], shownName)
	t.addPrefix(emailKind, groups[0], sameStart)
	return t
}

func readLoyaltyID(groups []string) (t term) {
	t.add(loyaltyKind, digitsOf(groups[1]), shownName)
	return t
}

// readNumber reads a phone number or its last digits. Such a number may also be a loyalty id, or a date as yyyymmdd.
func readNumber(groups []string) (t term) {
	const shortestEnding = 6
	digits := digitsOf(groups[0])
	if p, _ := person.Normalize(person.Raw{Phone: groups[0]}); p.Phone != "" {
		t.add(phoneKind, backwards(digitsOf(p.Phone)), shownName)
	}
	if ending := strings.TrimLeft(digits, "0"); len(ending) >= shortestEnding {
		t.addPrefix(phoneKind, backwards(ending), asTyped)
	}
	t.add(loyaltyKind, digits, shownName)
	if _, isDate := person.ParseDate(digits); isDate {
		t.add(birthKind, digits, shownName)
	}
	return t
}

// readWord takes a single letter for an initial, unless it is all that was typed.
func readWord(word string, alone bool) term {
	const shortestHeard = 4
	t := term{optional: person.IsTitleOrParticle(word)}
	t.add(nameKind, word, shownName)
	t.add(loyaltyKind, loyaltyKey(word), asTyped)
	if digits := digitsOf(word); digits != "" {
		if digits == word && len(word) == len("yyyy") {
			t.addPrefix(birthKind, word, shownName)
		}
		return t
	}
	t.add(cityKind, word, asTyped)
	for _, gender := range []person.Gender{person.Female, person.Male} {
		if formal := person.Formal(word, gender); formal != word {
			t.add(nameKind, formal, asTyped)
		}
	}
	for _, form := range append(person.Forms(word), person.OtherGender(word)) {
		if form != word {
			t.add(nameKind, form, otherForm)
		}
	}
	if len(word) > 1 || !alone {
		t.addPrefix(nameKind, word, sameStart)
	}
	if len(word) > 2 {
		t.addPrefix(cityKind, word, sameStart)
	}
	if len(word) >= shortestHeard {
		t.add(soundKind, soundOf(word), soundsAlike)
	}
	return t
}
