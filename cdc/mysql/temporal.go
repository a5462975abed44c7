package mysql

import (
	"bytes"
	"time"
)

// Dates and times take two steps. appendTemporal prints a value from the log as a query in UTC
// would, and appendTemporalJSON finishes that text, whether it came from the log or from a query.

// temporalSize is the length of a stored value with scale digits of a second.
func temporalSize(k kind, scale int) int {
	whole := 3
	switch k {
	case kindDatetime:
		whole = 5
	case kindTimestamp:
		whole = 4
	}
	return whole + fractionSize(scale)
}

func fractionSize(scale int) int { return (scale + 1) / 2 }

// microsPerUnit gives the unit of a fraction by its size.
var microsPerUnit = [...]uint64{0, 10_000, 100, 1}

func appendTemporal(dst []byte, k kind, data []byte, scale int) []byte {
	if k == kindDate {
		date := littleEndian(data)
		return appendDate(dst, date>>9, date>>5&15, date&31)
	}
	value := bigEndian(data)
	if k != kindTimestamp { // stored with an offset, so that the bytes sort
		value -= 1 << (8*len(data) - 1)
		if int64(value) < 0 {
			dst, value = append(dst, '-'), -value
		}
	}
	size := fractionSize(scale)
	whole, micros := value>>(8*size), value&(1<<(8*size)-1)*microsPerUnit[size]
	switch {
	case k == kindTime:
		dst = appendPackedClock(dst, whole)
	case k == kindDatetime || whole == 0:
		dst = appendPackedDatetime(dst, whole)
	default:
		instant := time.Unix(int64(whole), 0).UTC()
		year, month, day := instant.Date()
		dst = append(appendDate(dst, uint64(year), uint64(month), uint64(day)), ' ')
		dst = appendClock(dst, whole/3600%24, whole/60%60, whole%60)
	}
	return appendFraction(dst, micros, scale)
}

func appendPackedDatetime(dst []byte, packed uint64) []byte {
	return appendPackedClock(append(appendPackedDate(dst, packed), ' '), packed&(1<<17-1))
}

func appendPackedDate(dst []byte, packed uint64) []byte {
	months := packed >> 22
	return appendDate(dst, months/13, months%13, packed>>17&31)
}

func appendPackedClock(dst []byte, packed uint64) []byte {
	return appendClock(dst, packed>>12&1023, packed>>6&63, packed&63)
}

func appendDate(dst []byte, year, month, day uint64) []byte {
	dst = append(appendPadded(dst, year, 4), '-')
	dst = append(appendPadded(dst, month, 2), '-')
	return appendPadded(dst, day, 2)
}

func appendClock(dst []byte, hour, minute, second uint64) []byte {
	hourDigits := 2
	if hour >= 100 {
		hourDigits = 3
	}
	dst = append(appendPadded(dst, hour, hourDigits), ':')
	dst = append(appendPadded(dst, minute, 2), ':')
	return appendPadded(dst, second, 2)
}

func appendFraction(dst []byte, micros uint64, scale int) []byte {
	if scale == 0 {
		return dst
	}
	dst = appendPadded(append(dst, '.'), micros, 6)
	return dst[:len(dst)-6+scale]
}

// appendTemporalJSON writes a DATETIME or TIMESTAMP in the form of RFC 3339, unless its date
// is one that no calendar has, such as the zero date. All else stays as the server prints it.
func appendTemporalJSON(dst []byte, k kind, text []byte) []byte {
	dst = append(dst, '"')
	if k == kindDate || k == kindTime || len(text) < len(time.DateTime) || !realDate(text) {
		return append(append(dst, text...), '"')
	}
	date, clock, fraction := text[:10], text[11:19], text[19:]
	dst = append(append(append(dst, date...), 'T'), clock...)
	dst = append(dst, bytes.TrimRight(fraction, ".0")...)
	if k == kindTimestamp {
		dst = append(dst, 'Z')
	}
	return append(dst, '"')
}

func realDate(text []byte) bool {
	pair := func(at int) int { return int(text[at]-'0')*10 + int(text[at+1]-'0') }
	year, month, day := pair(0)*100+pair(2), pair(5), pair(8)
	if month == 0 || day == 0 {
		return false
	}
	return day <= 28 || time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC).Day() == day
}
