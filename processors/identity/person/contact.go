package person

import (
	"slices"
	"strings"
	"unicode"
)

var placeholderMailboxes = set(`brak brakmaila brakemaila brakadresu brak.maila brak.email niema nie.ma niemam nie
	none null noemail nomail no.email no-email noreply no-reply test unknown xx xxx xxxx`)

const contactSeparator = "\x1e"

// JoinContacts makes one Raw.Email or Raw.Phone of the values of several columns, some of which may be empty.
func JoinContacts(values []string) string {
	return strings.Trim(strings.Join(values, contactSeparator), contactSeparator)
}

// contacts normalises each of the joined values. It sorts them, so the column that a value is in does not matter.
func contacts(joined string, normalize func(string) string) (first, more string) {
	if !strings.Contains(joined, contactSeparator) {
		return normalize(tidy(joined)), ""
	}
	var values []string
	for text := range strings.SplitSeq(joined, contactSeparator) {
		if value := normalize(tidy(text)); value != "" {
			values = append(values, value)
		}
	}
	slices.Sort(values)
	first, more, _ = strings.Cut(strings.Join(slices.Compact(values), " "), " ")
	return first, more
}

// email gives an address in lower case, or "" for a placeholder or for text that is no address.
func email(text string) string {
	if text == "" {
		return ""
	}
	text = strings.TrimPrefix(strings.ToLower(strings.ReplaceAll(text, " ", "")), "mailto:")
	text = strings.ReplaceAll(strings.Trim(text, "<>.,;"), ",", ".")
	mailbox, domain, _ := strings.Cut(text, "@")
	if mailbox == "" || !strings.Contains(domain, ".") || placeholderMailboxes[mailbox] || strings.HasPrefix(domain, "brak.") {
		return ""
	}
	return text
}

// IsRounded reports whether a spreadsheet has turned a long number into one such as 4,86E+10,
// which many different numbers become.
func IsRounded(text string) bool {
	digits, exponent, found := strings.Cut(text, "E+")
	return found && strings.Trim(digits+exponent, "0123456789.,") == ""
}

// isFillerNumber reports whether digits are what people type when they have no number: 999999, 123456, 987654 or 121212.
func isFillerNumber(digits string) bool {
	const countingUp, countingDown = "01234567890123", "9876543210"
	for period := 1; period <= 3 && 3*period <= len(digits); period++ {
		if digits[period:] == digits[:len(digits)-period] {
			return true
		}
	}
	return strings.Contains(countingUp, digits) || strings.Contains(countingDown, digits)
}

// fillerIDs are words that people type in place of a loyalty id, without their spaces.
var fillerIDs = set(`NIE TAK NA ND BD NO YES NONE NULL NIL BRAK BRAKKARTY BRAKID BRAKNUMERU BRAKLDE NIEMA NIEMAM NIEPOSIADA
	NIEPOSIADAM NOCARD NOTAMEMBER TEST DUMMY NOWY NOWA NEW GUEST ABC ASDF QWERTY`)

// loyaltyID gives an id in upper case without punctuation, or "" for a filler such as "0", "LDE99999999" or "brak".
// An equal id always merges two customers, so a filler that passed for an id would join strangers.
func loyaltyID(text string) string {
	const shortestFiller = 5 // 7, 123 and 2222 can be the real ids of a young programme
	if isPlaceholder(words(text)) || IsRounded(text) || text == "-1" {
		return ""
	}
	id := strings.ToUpper(keepOnly(text, isAlphanumeric))
	own := strings.TrimPrefix(id, "LDE")
	digits := strings.TrimLeftFunc(own, unicode.IsLetter)
	switch {
	case fillerIDs[strings.ToUpper(Fold(own))], strings.Trim(own, "0") == "", strings.Trim(own, "X") == "":
		return ""
	case len(digits) >= 3 && (strings.Trim(digits, "9") == "" || strings.Trim(digits, "0") == ""):
		return ""
	case len(digits) >= shortestFiller && isFillerNumber(digits), len(own) >= shortestFiller && isFillerNumber(own):
		return ""
	}
	return id
}
