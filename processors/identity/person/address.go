package person

import (
	"strings"
)

// postalCode writes five digits the Polish way, 00-950.
func postalCode(text string) string {
	if isPlaceholder(words(text)) {
		return ""
	}
	code := strings.ToUpper(keepOnly(text, isAlphanumeric))
	if len(code) == 5 && strings.Trim(code, "0123456789") == "" {
		return code[:2] + "-" + code[2:]
	}
	return code
}

// city gives the name to show and its key. It knows the usual abbreviation of Warszawa.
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
