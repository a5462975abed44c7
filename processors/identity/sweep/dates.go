package sweep

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/processors/identity/person"
	"github.com/tailrace/tailrace/processors/identity/sheet"
)

// DateOrder says how to read a date such as 01/02/1980.
type DateOrder string

// The values of --date-order. Without the flag, the sample's other dates must show which it is.
const (
	DayFirst   DateOrder = "dmy"
	MonthFirst DateOrder = "mdy"
)

var dateFields = []field{orderedAt, birthDate}

// standardiseDates rewrites dates in ISO form. A few unreadable ones count as missing, as they
// would in the source; many mean that the whole column is in a form that is not understood.
func (b *builder) standardiseDates() error {
	order, err := b.dateOrder()
	if err != nil {
		return err
	}
	var unreadable [fieldCount]sheet.Lines
	var example fields
	originals := make([][]string, len(b.rows))
	parallel.For(len(b.rows), func(i int) { originals[i] = b.rows[i].standardiseDates(order) })
	for i, texts := range originals {
		for n, text := range texts {
			if date := dateFields[n]; text != "" {
				unreadable[date].Add(b.rows[i].line)
				example[date] = cmp.Or(example[date], text)
			}
		}
	}
	for _, date := range dateFields {
		if t := unreadable[date]; t.Count > len(b.rows)/5 {
			return fmt.Errorf("line %d: %s is %.40q, one of %d that cannot be read; save the column as 1980-03-25 or 25.03.1980, with the year in full",
				t.First, date, example[date], t.Count)
		}
		b.warn(unreadable[date], fmt.Sprintf("values of %s not understood, taken as missing", date))
	}
	return nil
}

// standardiseDates returns nil, or else for each of dateFields the text that could not be read, if any.
func (r *row) standardiseDates(order DateOrder) (unreadable []string) {
	before := r.fields()
	f := before
	for n, date := range dateFields {
		t, ok := parseTime(f[date], order)
		switch {
		case !ok && strings.ContainsAny(f[date], "123456789"):
			if unreadable == nil {
				unreadable = make([]string, len(dateFields))
			}
			unreadable[n], f[date] = f[date], ""
		case !ok:
			f[date] = ""
		case date == birthDate:
			f[date] = t.Format(time.DateOnly)
		default:
			f[date] = t.UTC().Format(time.RFC3339)
		}
	}
	if f != before {
		r.packed = f.pack()
	}
	return unreadable
}

var slashedDate = regexp.MustCompile(`^(\d\d?)/(\d\d?)/\d{4}`)

// dateOrder finds the order from dates that can be read only one way, such as 25/03/1980. Those with dots or hyphens have the day first.
func (b *builder) dateOrder() (DateOrder, error) {
	if b.options.DateOrder != "" {
		return b.options.DateOrder, nil
	}
	var dayFirst, monthFirst, ambiguous sheet.Lines
	for _, r := range b.rows {
		if strings.Count(r.packed, "/") < 2 {
			continue
		}
		for _, date := range dateFields {
			parts := slashedDate.FindStringSubmatch(r.field(date))
			if parts == nil {
				continue
			}
			first, _ := strconv.Atoi(parts[1]) // both are digits
			second, _ := strconv.Atoi(parts[2])
			switch {
			case first > 12:
				dayFirst.Add(r.line)
			case second > 12:
				monthFirst.Add(r.line)
			case first != second:
				ambiguous.Add(r.line)
			}
		}
	}
	const fix = "say which with --date-order dmy or mdy"
	switch {
	case dayFirst.Count > 0 && monthFirst.Count > 0:
		return "", fmt.Errorf("line %d has a date with the day first, and line %d one with the month first; %s", dayFirst.First, monthFirst.First, fix)
	case monthFirst.Count > 0:
		return MonthFirst, nil
	case dayFirst.Count == 0 && ambiguous.Count > 0:
		return "", fmt.Errorf("line %d has a date that could start with the day or the month; %s", ambiguous.First, fix)
	}
	return DayFirst, nil
}

var (
	// Spreadsheets write a date as the number of days since dayZero.
	dayZero   = time.Date(1899, time.December, 30, 0, 0, 0, 0, time.UTC)
	dayNumber = regexp.MustCompile(`^\d{5}([.,]\d+)?$`)

	clockLayouts     = []string{"15:04:05Z07:00", "15:04:05Z07", "15:04:05", "15:04", "3:04:05 PM", "3:04 PM"}
	monthNameLayouts = []string{"2 January 2006", "2 Jan 2006", "2-Jan-2006", "January 2, 2006", "Jan 2, 2006"}
	polishMonths     = strings.NewReplacer(
		"stycznia", "Jan", "lutego", "Feb", "marca", "Mar", "kwietnia", "Apr", "maja", "May", "czerwca", "Jun", "lipca", "Jul",
		"sierpnia", "Aug", "września", "Sep", "października", "Oct", "listopada", "Nov", "grudnia", "Dec", " r.", "")
)

// parseTime reads a date, and the time of day if there is one. Without a zone it is taken as UTC.
func parseTime(text string, order DateOrder) (time.Time, bool) {
	if order == MonthFirst {
		if parts := slashedDate.FindStringSubmatch(text); parts != nil {
			text = parts[2] + "/" + parts[1] + text[len(parts[1])+1+len(parts[2]):]
		}
	}
	if date, ok := person.ParseDate(text); ok {
		return withClock(date.Time(), text[strings.IndexAny(text, "T ")+1:]), true
	}
	if dayNumber.MatchString(text) {
		days, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
		return dayZero.Add(time.Duration(days * 24 * float64(time.Hour))).Round(time.Second), err == nil
	}
	return parseAny(polishMonths.Replace(text), monthNameLayouts)
}

func withClock(day time.Time, text string) time.Time {
	if !strings.Contains(text, ":") {
		return day
	}
	clock, _ := parseAny(text, clockLayouts) // midnight if it cannot be read
	return time.Date(day.Year(), day.Month(), day.Day(), clock.Hour(), clock.Minute(), clock.Second(), 0, clock.Location())
}

func parseAny(text string, layouts []string) (time.Time, bool) {
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}
