package match

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/tailrace/tailrace/processors/person"
)

// Key is a hash that customers worth comparing have in common. It fits a bigint column.
type Key int64

// FanOut is the most customers that the store need load for one key. Which ones is up to it.
const FanOut = 32

// Term is a hash of a value whose rarity matters. It fits a bigint column.
type Term int64

// Keys gives the profile's keys, sorted and distinct: four or five for most customers.
func (p Profile) Keys() []Key {
	var keys []Key
	for i := range p.Records {
		v := &p.Records[i].Person
		first, last := person.Sound(v.Keys.First), person.Sound(v.Keys.Last)
		keys = append(keys, Key(hash('b', int(v.Birth), first)), Key(hash('b', int(v.Birth), last)),
			Key(hash('y', v.Birth.Year(), first, last)))
		if v.LDE != "" {
			keys = append(keys, Key(hash('l', 0, v.LDE)))
		}
	}
	return sortedSet(keys)
}

// Terms gives the profile's terms, sorted and distinct.
func (p Profile) Terms() []Term {
	var terms []Term
	for i := range p.Records {
		v := &p.Records[i].Person
		terms = append(terms, Term(hash('F', 0, v.Keys.First)), Term(hash('L', 0, v.Keys.Last)))
	}
	return sortedSet(terms)
}

// hash must stay the same from release to release, as its results are stored.
func hash(kind byte, number int, texts ...string) int64 {
	buffer := append(make([]byte, 0, 128), kind)
	buffer = binary.AppendVarint(buffer, int64(number))
	for _, text := range texts {
		buffer = append(append(buffer, text...), 0)
	}
	return int64(xxhash.Sum64(buffer)) //nolint:gosec // any 64 bits will do
}
