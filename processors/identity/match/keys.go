package match

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// Key is a hash of some of a customer's data, such as birth date and surname. Only customers with a key in common are
// compared.
type Key int64

// FanOut is the most customers that the store has to load for one key. It may choose any.
const FanOut = 32

// Keys gives the profile's keys, sorted and distinct: about nine for most customers.
func (p Profile) Keys() []Key {
	if p.keys != nil {
		return p.keys
	}
	return keysOf(p.pointers())
}

func keysOf(records []*Record) []Key {
	keys := make([]Key, 0, 10)
	var previous *person.Person
	for _, r := range records {
		v := &r.Person
		if previous == nil || identityOf(v) != identityOf(previous) {
			keys = appendNameKeys(keys, v)
		}
		if v.LDE != "" {
			keys = append(keys, Key(hash('l', 0, v.LDE)))
		}
		if r.hasOnlyPlace() {
			keys = appendPlaceKeys(keys, v)
		}
		keys = appendHouseholdKeys(keys, r)
		previous = v
	}
	return sortedSet(keys)
}

// appendNameKeys adds keys that each leave out one of first name, surname, birth year and birthday, so that a duplicate
// with one of them wrong is still found. Swapping the two names, or day and month, gives the same keys.
// One more has the birth date and both initials, for a duplicate with a typing error in each name.
func appendNameKeys(keys []Key, v *person.Person) []Key {
	birthday := min(v.Birth.Month(), v.Birth.Day())*100 + max(v.Birth.Month(), v.Birth.Day())
	birth := v.Birth.Year()*10000 + birthday
	for root := range person.Roots(v.Keys.First, v.Gender) {
		first := person.Sound(root)
		keys = append(keys, Key(hash('b', birth, first)))
		for _, part := range surnameParts(v.Keys.Last) {
			if part == "" {
				continue
			}
			last := person.Sound(person.Root(part))
			low, high := min(first, last), max(first, last)
			keys = append(keys,
				Key(hash('b', birth, last)),
				Key(hash('y', v.Birth.Year(), low, high)),
				Key(hash('d', birthday, low, high)))
		}
	}
	first, last := v.Keys.First[:1], v.Keys.Last[:min(len(v.Keys.Last), 1)]
	return append(keys, Key(hash('i', birth, min(first, last), max(first, last), string(v.Gender))))
}

// appendHouseholdKeys adds keys of the address and of co-travellers, which find a duplicate that has two mistakes at
// once. They include the initial and the gender, so that they do not find the whole family.
func appendHouseholdKeys(keys []Key, r *Record) []Key {
	v := &r.Person
	initial := person.Root(v.Keys.First)[:1]
	if v.Keys.House != "" && v.Keys.Street != "" {
		keys = append(keys, Key(hash('a', 0, v.Keys.Street, v.Keys.House, v.PostalCode, initial, string(v.Gender))))
	}
	if len(r.CoTravellers) < MaxCoTravellers {
		// Two are taken, since one may have stayed at home, or be this very person spelt another way.
		for _, other := range r.CoTravellers[:min(len(r.CoTravellers), 2)] {
			keys = append(keys, Key(hash('t', int(other&^participantBit), initial, string(v.Gender))))
		}
	}
	return keys
}

// hasOnlyPlace reports whether a record has no e-mail, phone or co-traveller. It then gets further keys, of its town and
// postal code.
func (r *Record) hasOnlyPlace() bool {
	v := &r.Person
	return len(r.CoTravellers) == 0 && v.Email == "" && v.Phone == ""
}

// appendPlaceKeys adds keys that find a duplicate in the same place even if two of first name, surname and birth date are
// wrong.
func appendPlaceKeys(keys []Key, v *person.Person) []Key {
	first, last := person.Sound(person.Root(v.Keys.First)), person.Sound(person.Root(v.Keys.Last))
	keys = append(keys, Key(hash('n', 0, min(first, last), max(first, last))))
	for _, place := range [...]string{v.PostalCode, v.Keys.City} {
		if place != "" {
			keys = append(keys, Key(hash('p', int(v.Birth), place)), Key(hash('p', 0, place, last)))
		}
	}
	if v.PostalCode != "" {
		keys = append(keys, Key(hash('p', 0, v.PostalCode, first)), Key(hash('p', v.Birth.Year(), v.PostalCode)))
	}
	if v.Keys.City != "" {
		keys = append(keys, Key(hash('p', v.Birth.Year(), v.Keys.City, first)))
	}
	return keys
}

// surnameParts gives the first and the last part of a surname; the second is empty if it has only one.
func surnameParts(key string) [2]string {
	first, rest, _ := strings.Cut(key, " ")
	return [2]string{first, rest[strings.LastIndexByte(rest, ' ')+1:]}
}

// hash must stay the same from release to release, as its results are stored.
func hash(kind byte, number int, texts ...string) int64 {
	buffer := append(make([]byte, 0, 128), kind)
	buffer = binary.AppendVarint(buffer, int64(number))
	for _, text := range texts {
		buffer = append(append(buffer, text...), 0)
	}
	return int64(xxhash.Sum64(buffer))
}

// combine makes one hash of a hash and a small number. A map looks that up much faster than a struct of the two.
func combine[T ~int | ~int32](hash int64, number T) int64 {
	const oddAndIrregular = 0x5851f42d4c957f2d
	return hash + int64(number)*oddAndIrregular
}

func sortedSet[T ~int64 | ~int32 | ~string](values []T) []T {
	slices.Sort(values)
	return slices.Compact(values)
}
