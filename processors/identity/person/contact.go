package person

import (
	"slices"
	"strings"
	"unicode"

	"github.com/nyaruka/phonenumbers"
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

func email(text string) string {
	text = strings.TrimPrefix(strings.ToLower(strings.ReplaceAll(text, " ", "")), "mailto:")
	text = strings.ReplaceAll(strings.Trim(text, "<>.,;"), ",", ".")
	mailbox, domain, _ := strings.Cut(text, "@")
	if mailbox == "" || !strings.Contains(domain, ".") || placeholderMailboxes[mailbox] || strings.HasPrefix(domain, "brak.") {
		return ""
	}
	return text
}

func phone(text string) string {
	if text == "" || IsRounded(text) {
		return ""
	}
	if national, ok := plainPolishNumber(text); ok {
		if isPlaceholderNumber(national) {
			return ""
		}
		return "+48" + national
	}
	return anyPhone(text)
}

// plainPolishNumber spares the usual case the library, which costs more than all other fields together.
func plainPolishNumber(text string) (national string, ok bool) {
	digits := keepOnly(text, func(r rune) bool { return r != ' ' && r != '-' })
	split := max(len(digits)-9, 0)
	prefix, national := digits[:split], digits[split:]
	return national, (prefix == "" || prefix == "+48" || prefix == "0048" || prefix == "48") &&
		len(national) == 9 && national[0] >= '5' && strings.Trim(national, "0123456789") == ""
}

func anyPhone(text string) string {
	number, err := phonenumbers.Parse(text, "PL")
	if err != nil || isPlaceholderNumber(phonenumbers.GetNationalSignificantNumber(number)) {
		return ""
	}
	return phonenumbers.Format(number, phonenumbers.E164)
}

func isPlaceholderNumber(digits string) bool {
	const shortest, countingUp, countingDown = 7, "01234567890", "9876543210"
	return len(digits) < shortest || strings.Trim(digits[1:], digits[1:2]) == "" ||
		strings.Contains(countingUp, digits) || strings.Contains(countingDown, digits)
}

// IsRounded reports whether a spreadsheet has turned a long number into one such as 4,86E+10,
// which many different numbers become.
func IsRounded(text string) bool {
	digits, exponent, found := strings.Cut(text, "E+")
	return found && strings.Trim(digits+exponent, "0123456789.,") == ""
}

// loyaltyID drops ids such as "0", "LDE000" and "brak": an equal id merges with certainty, so
// a placeholder taken for one would join strangers.
func loyaltyID(text string) string {
	id := strings.ToUpper(keepOnly(text, isAlphanumeric))
	if isPlaceholder(words(text)) || strings.Trim(strings.TrimPrefix(id, "LDE"), "0") == "" ||
		IsRounded(text) || text == "-1" || id == "NIE" || id == "TAK" || id == "NA" {
		return ""
	}
	return id
}

// postalCode writes five digits the Polish way, 00-950.
func postalCode(text string) string {
	code := strings.ToUpper(keepOnly(text, isAlphanumeric))
	switch {
	case isPlaceholder(words(text)):
		return ""
	case len(code) == 5 && keepOnly(code, unicode.IsDigit) == code:
		return code[:2] + "-" + code[2:]
	}
	return code
}

func city(text string) (display, key string) {
	key = words(text)
	if isPlaceholder(key) {
		return "", ""
	}
	if key == "w wa" || key == "wwa" {
		return "Warszawa", "warszawa"
	}
	return properCase(text), key
}
