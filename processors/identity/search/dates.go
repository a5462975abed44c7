package search

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// monthNames has, for each month, its Polish and English names and abbreviations and its Roman numeral, after person.Fold.
var monthNames = [12]string{
	"stycznia styczen sty january jan i", "lutego luty lut february feb ii", "marca marzec mar march iii",
	"kwietnia kwiecien kwi april apr iv", "maja maj may v", "czerwca czerwiec cze june jun vi",
	"lipca lipiec lip july jul vii", "sierpnia sierpien sie august aug viii", "wrzesnia wrzesien wrz september sept sep ix",
	"pazdziernika pazdziernik paz october oct x", "listopada listopad lis november nov xi", "grudnia grudzien gru december dec xii",
}

const (
	born    = `(?:\b(?:ur|born)[.:]? ?)?`
	day     = `(\d{1,2})(?:st|nd|rd|th|-?go)?`
	polishR = `(?: ?r(?:oku)?\b\.?|\b)` // as in "16.12.1995 r."
)

var dateReaders = []reader{
	{regexp.MustCompile(born + `\b(\d{4})[-./ ](\d{1,2})[-./ ](\d{1,2})\b`), func(g []string) term { return readDate(g[1], g[2], g[3]) }},
	{regexp.MustCompile(born + `\b` + day + `[-./ ]+(?:of )?(\d{1,2}|[a-z]+)[-./, ]+(\d{4})` + polishR), func(g []string) term { return readDate(g[3], g[2], g[1]) }},
	{regexp.MustCompile(born + `\b([a-z]+)\.? ` + day + `,? (\d{4})\b`), func(g []string) term { return readDate(g[3], g[1], g[2]) }},
	{regexp.MustCompile(born + `\b(\d{1,2})[./](\d{1,2})[./](\d{2})` + polishR), func(g []string) term {
		return term{alternatives: slices.Concat(readDate("19"+g[3], g[2], g[1]).alternatives, readDate("20"+g[3], g[2], g[1]).alternatives)}
	}},
	{regexp.MustCompile(`(?:^| )((?:19|20)\d\d)-(0[1-9]|1[0-2])(?: |$)`), func(g []string) (t term) {
		t.addPrefix(birthKind, g[1]+g[2], shownName)
		return t
	}},
}

// readDate takes the month as a number or a name. If there is no such date, it tries the month first, as in 12/16/1995.
func readDate(year, month, day string) (t term) {
	if at := slices.IndexFunc(monthNames[:], func(names string) bool { return slices.Contains(strings.Fields(names), month) }); at >= 0 {
		month = fmt.Sprint(at + 1)
	}
	date, valid := person.ParseDate(year + "-" + month + "-" + day)
	if !valid {
		date, valid = person.ParseDate(year + "-" + day + "-" + month)
	}
	if valid && date.Year() >= 1900 && date.Year() < 2100 { // otherwise it is likelier part of a phone number
		t.add(birthKind, digitsOf(date.String()), shownName)
	}
	return t
}
