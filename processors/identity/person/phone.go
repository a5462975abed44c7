package person

import (
	"regexp"
	"strings"

	"github.com/nyaruka/phonenumbers"
)

const (
	polishCode   = 48
	polishDigits = 9
)

// phone gives a number in E.164, or "" for a placeholder. A number without a country code is Polish.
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

// plainPolishNumber reads the usual spellings of a mobile number without
// the library, which takes longer than all other fields of a person together.
func plainPolishNumber(text string) (national string, ok bool) {
	digits := keepOnly(text, func(r rune) bool { return r != ' ' && r != '-' })
	split := max(len(digits)-polishDigits, 0)
	prefix, national := digits[:split], digits[split:]
	return national, (prefix == "" || prefix == "0" || prefix == "+48" || prefix == "0048" || prefix == "48") &&
		len(national) == polishDigits && national[0] >= '5' && strings.Trim(national, "0123456789") == ""
}

// afterFirstNumber matches what may follow a phone number in its field: another number, or the ".0" of a spreadsheet.
var afterFirstNumber = regexp.MustCompile(`(?i)[,;/|]| (lub|albo|or|i) | \+|\.0$`)

// anyPhone is phone for every spelling. It keeps a number that no country has, since two records can still agree on it.
func anyPhone(text string) string {
	number, exists := parsePhone(text)
	for _, at := range afterFirstNumber.FindAllStringIndex(text, 3) {
		if exists {
			break
		}
		if first, ok := parsePhone(text[:at[0]]); ok {
			number, exists = first, true
		}
	}
	if number == nil || isPlaceholderNumber(phonenumbers.GetNationalSignificantNumber(number)) {
		return ""
	}
	return phonenumbers.Format(number, phonenumbers.E164)
}

// parsePhone reads one number, and says whether it can exist. The number is nil if the text has none.
func parsePhone(text string) (number *phonenumbers.PhoneNumber, exists bool) {
	number, err := phonenumbers.Parse(text, "PL")
	if err != nil {
		if before, after, found := strings.Cut(text, "+00"); found {
			return parsePhone(before + "+" + after)
		}
		return nil, false
	}
	if number.GetCountryCode() != polishCode || canExist(number) {
		return number, canExist(number)
	}
	// The library does not expect the 0 that was dialled first in Poland until 2009, nor a country code without "+".
	digits := phonenumbers.GetNationalSignificantNumber(number)
	spellings := []string{"+48" + strings.TrimPrefix(digits, "0")}
	if bare := strings.TrimPrefix(digits, "0"); strings.HasPrefix(bare, "48") || bare == digits && len(digits) > polishDigits+1 {
		spellings = append(spellings, "+"+bare)
	}
	for _, spelling := range spellings {
		if repaired, err := phonenumbers.Parse(spelling, "PL"); err == nil && canExist(repaired) {
			return repaired, true
		}
	}
	return number, false
}

// canExist asks of a Polish number only the right length, so that ranges newer than the library pass too.
func canExist(number *phonenumbers.PhoneNumber) bool {
	if number.GetCountryCode() != polishCode {
		return phonenumbers.IsValidNumber(number)
	}
	digits := phonenumbers.GetNationalSignificantNumber(number)
	return len(digits) == polishDigits && digits[0] != '0'
}

// isPlaceholderNumber takes a number without its country code. One such as 500000000 is a placeholder too.
func isPlaceholderNumber(digits string) bool {
	const shortest, countingUp, countingDown = 7, "01234567890", "9876543210"
	return len(digits) < shortest || strings.Trim(digits[1:], digits[1:2]) == "" ||
		strings.Contains(countingUp, digits) || strings.Contains(countingDown, digits)
}
