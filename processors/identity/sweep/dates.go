package sweep

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// DateOrder says how to read a date such as 01/02/1980.
type DateOrder string

// The orders. Without one, the sample's other dates must settle it.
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
	var unreadable [fieldCount]trouble
	var example fields
	for i, r := range b.rows {
		f := r.fields()
		for _, date := range dateFields {
			t, ok := parseTime(f[date], order)
			switch {
			case !ok && strings.ContainsAny(f[date], "123456789"):
				if unreadable[date].add(r.line); example[date] == "" {
					example[date] = f[date]
				}
				f[date] = ""
			case !ok:
				f[date] = ""
			case date == birthDate:
				f[date] = t.Format(time.DateOnly)
			default:
				f[date] = t.UTC().Format(time.RFC3339)
			}
		}
		b.rows[i].packed = f.pack()
	}
	for _, date := range dateFields {
		if t := unreadable[date]; t.count > len(b.rows)/5 {
			return fmt.Errorf("line %d: %s is %.40q, one of %d that cannot be read; save the column as 1980-03-25 or 25.03.1980, with the year in full",
				t.firstLine, date, example[date], t.count)
		}
		b.warn(unreadable[date], fmt.Sprintf("values of %s not understood, taken as missing", date))
	}
	return nil
}

var slashed = regexp.MustCompile(`^(\d\d?)/(\d\d?)/\d{4}`)

// dateOrder lets dates such as 25/03/1980 settle the order. Those with dots or hyphens have the day first.
func (b *builder) dateOrder() (DateOrder, error) {
	if b.options.DateOrder != "" {
		return b.options.DateOrder, nil
	}
	var dayFirst, monthFirst, open trouble
	for _, r := range b.rows {
		f := r.fields()
		for _, date := range dateFields {
			parts := slashed.FindStringSubmatch(f[date])
			if parts == nil {
				continue
			}
			first, _ := strconv.Atoi(parts[1]) // both are digits
			second, _ := strconv.Atoi(parts[2])
			switch {
			case first > 12:
				dayFirst.add(r.line)
			case second > 12:
				monthFirst.add(r.line)
			case first != second:
				open.add(r.line)
			}
		}
	}
	const fix = "say which with --date-order dmy or mdy"
	switch {
	case dayFirst.count > 0 && monthFirst.count > 0:
		return "", fmt.Errorf("line %d has a date with the day first, and line %d one with the month first; %s", dayFirst.firstLine, monthFirst.firstLine, fix)
	case monthFirst.count > 0:
		return MonthFirst, nil
	case dayFirst.count == 0 && open.count > 0:
		return "", fmt.Errorf("line %d has a date that could start with the day or the month; %s", open.firstLine, fix)
	}
	return DayFirst, nil
}

var (
	// Spreadsheets count days from here.
	serialEpoch = time.Date(1899, time.December, 30, 0, 0, 0, 0, time.UTC)
	serial      = regexp.MustCompile(`^\d{5}([.,]\d+)?$`)

	clockLayouts = []string{"15:04:05Z07:00", "15:04:05Z07", "15:04:05", "15:04", "3:04:05 PM", "3:04 PM"}
	wordyLayouts = []string{"2 January 2006", "2 Jan 2006", "2-Jan-2006", "January 2, 2006", "Jan 2, 2006"}
	polishMonths = strings.NewReplacer(
		"stycznia", "Jan", "lutego", "Feb", "marca", "Mar", "kwietnia", "Apr", "maja", "May", "czerwca", "Jun", "lipca", "Jul",
		"sierpnia", "Aug", "września", "Sep", "października", "Oct", "listopada", "Nov", "grudnia", "Dec", " r.", "")
)

// parseTime reads a date, and the time of day if there is one. Without a zone it is taken as UTC.
func parseTime(text string, order DateOrder) (time.Time, bool) {
	if order == MonthFirst {
		if parts := slashed.FindStringSubmatch(text); parts != nil {
			text = parts[2] + "/" + parts[1] + text[len(parts[1])+1+len(parts[2]):]
		}
	}
	if date, ok := person.ParseDate(text); ok {
		return withClock(date.Time(), text[strings.IndexAny(text, "T ")+1:]), true
	}
	if serial.MatchString(text) {
		days, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
		return serialEpoch.Add(time.Duration(days * 24 * float64(time.Hour))).Round(time.Second), err == nil
	}
	return parseAny(polishMonths.Replace(text), wordyLayouts)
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
