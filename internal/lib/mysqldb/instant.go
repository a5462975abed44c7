package mysqldb

import (
	"math"
	"time"
)

// Zones says which time zones an application writes its times in. A nil zone means UTC.
type Zones struct {
	// Datetime is the zone of DATETIME columns.
	Datetime *time.Location
	// Timestamp is nil if TIMESTAMP columns hold true instants. An application that writes
	// Tokyo's wall clock through a UTC session stores instants nine hours late; this is then Asia/Tokyo.
	Timestamp *time.Location
}

// Instant is a point in time, in microseconds since 1970.
type Instant int64

// NoTime stands for NULL and for a zero date.
const NoTime Instant = math.MinInt64

// InstantOf converts a time.
func InstantOf(t time.Time) Instant { return Instant(t.UnixMicro()) }

// After reports whether both are real times and i is strictly the later.
func (i Instant) After(other Instant) bool { return other != NoTime && i > other }

// Add moves a real time by d, and leaves NoTime as it is.
func (i Instant) Add(d time.Duration) Instant {
	if i == NoTime {
		return i
	}
	return i + Instant(d.Microseconds())
}

// Time returns the instant in UTC.
func (i Instant) Time() time.Time { return time.UnixMicro(int64(i)).UTC() }

func (i Instant) String() string {
	if i == NoTime {
		return "NULL"
	}
	return i.Time().Format(time.RFC3339Nano)
}

// MarshalJSON gives the time in UTC, or null for NoTime.
func (i Instant) MarshalJSON() ([]byte, error) {
	if i == NoTime {
		return []byte("null"), nil
	}
	return i.Time().MarshalJSON()
}

// UnmarshalJSON undoes MarshalJSON.
func (i *Instant) UnmarshalJSON(text []byte) error {
	*i = parseInstant(`"`+time.RFC3339Nano+`"`, string(text), time.UTC)
	return nil
}

func parseInstant(layout, text string, zone *time.Location) Instant {
	at, err := time.ParseInLocation(layout, text, zone)
	if err != nil {
		return NoTime
	}
	return InstantOf(at)
}
