package person

import (
	"strings"
	"time"
)

// Date is a calendar day as the number yyyymmdd. Zero means missing.
type Date int32

// DateOf is the day on which t falls in its own location.
func DateOf(t time.Time) Date {
	year, month, day := t.Date()
	return Date(year*10000 + int(month)*100 + day)
}

// Year is the year of the date.
func (d Date) Year() int { return int(d) / 10000 }

// Month is the month of the date, from 1 to 12.
func (d Date) Month() int { return int(d) / 100 % 100 }

// Day is the day of the month.
func (d Date) Day() int { return int(d) % 100 }

// Time is the start of the day in UTC.
func (d Date) Time() time.Time {
	return time.Date(d.Year(), time.Month(d.Month()), d.Day(), 0, 0, 0, 0, time.UTC)
}

// String gives yyyy-mm-dd, or nothing for a missing date.
func (d Date) String() string {
	if d == 0 {
		return ""
	}
	return d.Time().Format(time.DateOnly)
}

// Where the year comes last the day comes first, as in Poland.
var dateLayouts = []string{time.DateOnly, "2.1.2006", "2-1-2006", "2/1/2006", "2006-1-2", "2006.1.2", "2006/1/2", "20060102"}

// ParseDate reads a date written in digits, and ignores a time of day after it.
func ParseDate(text string) (Date, bool) {
	if end := strings.IndexAny(text, "T r"); end >= 0 { // "r" as in "5.03.1980r."
		text = text[:end]
	}
	for _, layout := range dateLayouts {
		if t, err := time.Parse(layout, text); err == nil {
			return DateOf(t), true
		}
	}
	return 0, false
}

// birthDate drops the dates that forms, spreadsheets and databases use for "unknown".
func birthDate(text string) Date {
	d, _ := ParseDate(text)
	if d == 1900_01_01 || d == 1899_12_30 || d == 1899_12_31 || d == 1753_01_01 || d <= 1000_01_01 || d.Year() > 2999 {
		return 0
	}
	return d
}
