package bulk

import (
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// packedRecords holds all the records of a load. They take about a quarter of the memory that match.Records would, and
// have no pointers for the garbage collector to follow.
type packedRecords struct {
	records      []packedRecord
	orders       []order
	roles        []match.Role
	coTravellers []match.CoTraveller
	texts        texts
}

type packedRecord struct {
	personID textRef
	person   textRef // as person.Encode gives it; records with identical data share one
	birth    person.Date
	// The rest are indexes into the lists of packedRecords.
	order, role                      int32
	coTravellersFrom, coTravellersTo int32
}

type order struct {
	id textRef
	at time.Time
}

// pack reads the input. It also returns, for each record, the number of the first one with identical data.
func pack(in Input) (p *packedRecords, firstIdentical []int32) {
	p, firstIdentical = &packedRecords{records: make([]packedRecord, 0, in.Size)}, make([]int32, 0, in.Size)
	seed, firstByHash := maphash.MakeSeed(), make(map[uint64]int32, in.Size/2)
	var encoded []byte
	for records := range in.Orders {
		for i := range records {
			r := &records[i]
			if i == 0 {
				p.orders = append(p.orders, order{p.texts.add(r.OrderID), r.OrderedAt})
			}
			encoded = r.Person.AppendEncoded(encoded[:0])
			hash := maphash.Bytes(seed, encoded)
			first, known := firstByHash[hash]
			if known && p.texts.get(p.records[first].person) == string(encoded) {
				p.add(r, p.records[first].person)
			} else {
				first, firstByHash[hash] = length(p.records), length(p.records)
				p.add(r, p.texts.add(string(encoded)))
			}
			firstIdentical = append(firstIdentical, first)
		}
	}
	return p, firstIdentical
}

// add appends a record of the latest order.
func (p *packedRecords) add(r *match.Record, data textRef) {
	if !slices.Contains(p.roles, r.Role) {
		p.roles = append(p.roles, r.Role)
	}
	from := length(p.coTravellers)
	p.coTravellers = append(p.coTravellers, r.CoTravellers...)
	p.records = append(p.records, packedRecord{
		personID: p.texts.add(r.PersonID), person: data, birth: r.Person.Birth,
		order: length(p.orders) - 1, role: length(p.roles[:slices.Index(p.roles, r.Role)]),
		coTravellersFrom: from, coTravellersTo: length(p.coTravellers),
	})
}

func (p *packedRecords) personID(number int32) string { return p.texts.get(p.records[number].personID) }

// unpack returns the records with some numbers, in that order.
func (p *packedRecords) unpack(numbers []int32) []match.Record {
	records := make([]match.Record, len(numbers))
	for i, number := range numbers {
		packed, r := &p.records[number], &records[i]
		order := &p.orders[packed.order]
		r.PersonID, r.OrderID, r.OrderedAt, r.Role = p.personID(number), p.texts.get(order.id), order.at, p.roles[packed.role]
		r.CoTravellers = slices.Clip(p.coTravellers[packed.coTravellersFrom:packed.coTravellersTo])
		if i > 0 && packed.person == p.records[numbers[i-1]].person {
			r.Person = records[i-1].Person
		} else {
			r.Person, _ = person.Decode(p.texts.get(packed.person)) // pack encoded it
		}
	}
	return records
}

// texts stores many short strings in a few large ones.
type texts struct {
	chunks []string
	last   strings.Builder
}

type textRef struct{ chunk, from, to int32 }

func (t *texts) add(text string) textRef {
	const chunkBytes = 256 << 10
	if len(t.chunks) == 0 || t.last.Len()+len(text) > t.last.Cap() {
		t.last.Reset()
		t.last.Grow(max(chunkBytes, len(text)))
		t.chunks = append(t.chunks, "")
	}
	chunk := length(t.chunks) - 1
	from := int32(t.last.Len()) //nolint:gosec // a chunk is far smaller
	t.last.WriteString(text)
	t.chunks[chunk] = t.last.String()
	return textRef{chunk, from, int32(t.last.Len())} //nolint:gosec // as above
}

func (t *texts) get(ref textRef) string { return t.chunks[ref.chunk][ref.from:ref.to] }

func length[T any](list []T) int32 {
	return int32(len(list)) //nolint:gosec // memory ends long before
}
