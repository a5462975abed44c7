package identity

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// profile is a row of identity_profiles with its members. Profile.ID is the profile's number.
type profile struct {
	match.Profile
	// version rises with every change, so that a plan made without the row's lock can be checked.
	version int64
	archive archiveState
	// evaluatedAt is when Stage2 last evaluated new data of the profile.
	evaluatedAt time.Time
	parting     parting
	// customer is 0 until Stage2 first evaluates the profile. The rest is empty until then, and while all members are absent.
	customer int64
	summary  string
	keys     []match.Key
	terms    []match.Term
	// searchHash is the hash of the profile's entry in the search index.
	searchHash int64

	// passedOn says that the profile has been evaluated, and so may have a history, but has no id: see passOnInterimIDs.
	passedOn bool

	// unstored holds the members of a profile that a load has created, and has yet to write: see load_step.go.
	unstored []member
	// These say what a round of Stage2 has done to the profile.
	membersMoved, partingChanged bool
}

// shown reports whether the profile is a customer in analytics, or about to be.
func (p *profile) shown() bool { return p.summary != "" }

// profileVersion is the state of a profile at the moment when one of its members was read.
type profileVersion struct {
	version int64
	// partedFrom is 0 unless the profile has a parent that still exists: see reunion.go.
	partedFrom int64
}

// profileVersionOf gives the two columns of a profileVersion, in a query of a table with a column `profile`.
func profileVersionOf(alias string) string {
	from := ` FROM identity_profiles p WHERE p.profile = ` + alias + `.profile)`
	return `(SELECT version` + from + `, (SELECT coalesce((SELECT profile FROM identity_profiles WHERE profile = p.parted_from), 0)` + from
}

// member is a row of identity_members.
type member struct {
	profile           int64
	orderID, personID string
	role              string
	orderedAt         time.Time
	person            string // as person.Person.Encode gives it
	coTravellers      []byte
}

const memberColumns = `profile, order_id, person_id, role, ordered_at, person, fellows`

func (m *member) fields() []any {
	return []any{&m.profile, &m.orderID, &m.personID, &m.role, &m.orderedAt, &m.person, &m.coTravellers}
}

func memberOf(r *match.Record) member {
	return member{
		orderID: r.OrderID, personID: r.PersonID, role: string(r.Role), orderedAt: r.OrderedAt,
		person: r.Person.Encode(), coTravellers: pack(r.CoTravellers),
	}
}

func membersOf(records []match.Record) []member {
	members := make([]member, len(records))
	for i := range records {
		members[i] = memberOf(&records[i])
	}
	return members
}

func (m *member) record() (match.Record, error) {
	p, err := person.Decode(m.person)
	if err != nil {
		return match.Record{}, cdc.Permanent(err)
	}
	return match.Record{
		PersonID: m.personID, OrderID: m.orderID, Role: match.Role(m.role), OrderedAt: m.orderedAt.UTC(),
		Person: p, CoTravellers: unpack[match.CoTraveller](m.coTravellers),
	}, nil
}

// decoded gives the zero person, who differs from any other, if the stored one cannot be read.
func (m *member) decoded() person.Person {
	p, _ := person.Decode(m.person)
	return p
}

// fingerprint finds members with identical data. Should two different people ever share one, Stage2's refresh separates them again.
func (m *member) fingerprint() int64 {
	return int64(xxhash.Sum64String(m.person)) //nolint:gosec // any 64 bits will do
}

func (m *member) sameAs(other *member) bool {
	return m.sameButForCoTravellers(other) && slices.Equal(m.coTravellers, other.coTravellers)
}

func (m *member) sameButForCoTravellers(other *member) bool {
	return m.person == other.person && m.role == other.role && m.orderedAt.Equal(other.orderedAt)
}

// memberArrays holds what identifies members column by column, as unnest takes it.
type memberArrays struct {
	profiles            []int64
	orderIDs, personIDs []string
}

func columnsOf(members []member) memberArrays {
	var c memberArrays
	for i := range members {
		m := &members[i]
		c.profiles = append(c.profiles, m.profile)
		c.orderIDs, c.personIDs = append(c.orderIDs, m.orderID), append(c.personIDs, m.personID)
	}
	return c
}

// pack lets a list of hashes travel as one element of an array parameter.
func pack[T ~int32 | ~int64](values []T) []byte {
	packed := make([]byte, 0, len(values)*binary.MaxVarintLen64)
	for _, value := range values {
		packed = binary.AppendVarint(packed, int64(value))
	}
	return packed
}

func unpack[T ~int32 | ~int64](packed []byte) []T {
	var values []T
	for value, size := binary.Varint(packed); size > 0; value, size = binary.Varint(packed) {
		values, packed = append(values, T(value)), packed[size:]
	}
	return values
}

// plain converts to the type for which the driver has a fast encoder.
func plain[T ~int64](values []T) []int64 {
	converted := make([]int64, len(values))
	for i, value := range values {
		converted[i] = int64(value)
	}
	return converted
}

// How readProfiles treats other transactions. Each transaction waits for profiles in only one
// statement, in order of number and holding no other profile, so there is no deadlock.
const (
	waitForLocks = ` ORDER BY profile FOR UPDATE`
	skipLocked   = ` FOR UPDATE SKIP LOCKED`
)

// lockingFor lets only a small batch wait. A large one always meets some lock, and
// would rather put off a few keys than stand still with thousands.
func lockingFor(keys int) string {
	if keys > 200 {
		return skipLocked
	}
	return waitForLocks
}

// readProfiles reads, and perhaps locks, those of the profiles that exist. It leaves out their members.
func (tx *storeTx) readProfiles(numbers []int64, locking string, into map[int64]*profile) {
	var (
		row         profile
		keys, terms []byte
	)
	query := tx.Queue(`
		SELECT profile, version, shelf, evaluated_at, customer, summary, search_hash, keys, terms, coalesce(parted_from, 0), coalesce(parted_at, 'epoch'), parted_by
		FROM identity_profiles WHERE profile = ANY($1)`+locking, numbers)
	fields := []any{
		&row.ID, &row.version, (*int16)(&row.archive), &row.evaluatedAt, &row.customer, &row.summary, &row.searchHash, &keys, &terms,
		&row.parting.from, &row.parting.at, &row.parting.by,
	}
	pgdb.Each(query, fields, func() error {
		p := row
		p.keys, p.terms, p.passedOn = unpack[match.Key](keys), unpack[match.Term](terms), p.customer == 0 && p.evaluatedAt.Unix() > 0
		into[p.ID] = &p
		return nil
	})
}

// readVersions is readProfiles for a caller that needs only the versions, the ids, the state of the archives and evaluatedAt.
func (tx *storeTx) readVersions(numbers []int64, locking string, into map[int64]*profile) {
	var row profile
	query := tx.Queue(`SELECT profile, version, customer, shelf, evaluated_at FROM identity_profiles WHERE profile = ANY($1)`+locking, numbers)
	pgdb.Each(query, []any{&row.ID, &row.version, &row.customer, (*int16)(&row.archive), &row.evaluatedAt}, func() error {
		p := row
		into[p.ID] = &p
		return nil
	})
}

// readMembers fills in the records of profiles that were read before. Reading in that order means
// that a change in between leaves the version out of date, never the records.
func (tx *storeTx) readMembers(numbers []int64, into map[int64]*profile) {
	tx.collectMembers("", numbers, into)
}

func (tx *storeTx) collectMembers(condition string, numbers []int64, into map[int64]*profile) {
	var m member
	pgdb.Each(tx.Queue(`SELECT `+memberColumns+` FROM identity_members WHERE profile = ANY($1)`+condition, numbers), m.fields(), func() error {
		record, err := m.record()
		if p := into[m.profile]; p != nil {
			p.Records = append(p.Records, record)
		}
		return err
	})
}

// insertNewProfiles adds profiles that Stage2 has yet to evaluate.
func (tx *storeTx) insertNewProfiles(numbers []int64) {
	insert(tx, "identity_profiles", "profile", numbers, func(number *int64) []any { return []any{*number} })
}

// insertEvaluatedProfiles adds the profiles of a load, which were never stored before their evaluation.
func (tx *storeTx) insertEvaluatedProfiles(profiles []*profile) {
	insert(tx, "identity_profiles", "profile, customer, summary, search_hash, keys, terms, shelf, evaluated_at", profiles, func(row **profile) []any {
		p := *row
		return []any{p.ID, p.customer, p.summary, p.searchHash, pack(p.keys), pack(p.terms), int16(p.archive), p.evaluatedAt}
	})
}

func (tx *storeTx) insertMembers(members []member) {
	insert(tx, "identity_members", memberColumns+", fingerprint", members, func(m *member) []any {
		return []any{m.profile, m.orderID, m.personID, m.role, m.orderedAt, m.person, m.coTravellers, m.fingerprint()}
	})
}

// numbers is a supply of values from a sequence.
type numbers []int64

func (tx *storeTx) reserve(sequence string, count int, into *numbers) {
	if count > 0 {
		pgdb.Scan(tx.Queue(`SELECT ARRAY(SELECT nextval('`+sequence+`') FROM generate_series(1, $1::integer))`, count), (*[]int64)(into))
	}
}

func (n *numbers) next() int64 {
	next := (*n)[0]
	*n = (*n)[1:]
	return next
}
