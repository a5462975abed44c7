package identity

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// A member whose order is withdrawn, or whose row is deleted or given to somebody else, becomes absent. Its
// profile keeps keyed hashes of it, and with them its ids and reviews, even if no member is left. The member is
// back when Stage1 sees the same data on what looks like the same order (placement.go). When the person appears
// on another order, or with other contacts, Stage2 recognises them (recognise.go). Once the source has been
// without the person for identity.remember, Stage2 deletes the hashes, and the profile if that leaves it empty.

// absence is a row of identity_absent.
type absence struct {
	id, profile int64
	memberHashes
	// leftAt is when the member left, and lastID the highest customer id at the time.
	leftAt time.Time
	lastID int64
	// orderID names the unsold order on which the source has the person. If there is none, deletedAt is set.
	orderID   string
	deletedAt pgtype.Timestamptz
	seen      profileVersion
}

// absentPrefix cannot be confused with the start of a source's key, being a control character.
const absentPrefix = "\x1f"

// name takes the place of the member's person id in reviews, rejections, history and the anchors of ids.
// The source may give the person id to somebody else, and it may be readable, like an e-mail address.
func (a *absence) name() string { return absentPrefix + strconv.FormatInt(a.id, 10) }

func isAbsent(personID string) bool { return strings.HasPrefix(personID, absentPrefix) }

// absenceID is the reverse of absence.name.
func absenceID(name string) (int64, error) {
	return strconv.ParseInt(strings.TrimPrefix(name, absentPrefix), 10, 64)
}

// expiredAt reports whether the member was to be forgotten before a moment.
func (a *absence) expiredAt(moment time.Time, remember time.Duration) bool {
	return a.deletedAt.Valid && a.deletedAt.Time.Add(remember).Before(moment)
}

// The places in memberHashes.details. They are stored, so a new one goes before detailCount only with a migration.
const (
	surnameDetail = iota
	loyaltyDetail
	emailDetail
	phoneDetail
	addressDetail
	orderDetail
	rowDetail
	roleDetail
	orderedAtDetail
	partyDetail // all co-travellers together
	furtherNamesDetail
	// These two cover the order in place of the first name, birth date and gender, so they outlast a correction of those.
	bothNamesDetail
	surnameAndBirthDetail
	detailCount
)

// memberHashes is what is kept of an absent member. The hash of a detail also covers the first name, birth date
// and gender, so it says nothing to someone who does not know those. A missing value has the hash 0.
type memberHashes struct {
	// lookup covers only the first name, birth date and gender, and data the whole person.
	lookup, data int64
	// row covers the order, the role and the row's id, and nothing of the person. See placeOf.
	row          int64
	details      [detailCount]int64
	coTravellers []int64
}

// shares reports whether both have a detail, and the same.
func (h *memberHashes) shares(other *memberHashes, detail int) bool {
	return h.details[detail] != 0 && h.details[detail] == other.details[detail]
}

// differs reports whether both have a detail, and not the same.
func (h *memberHashes) differs(other *memberHashes, detail int) bool {
	return h.details[detail] != 0 && other.details[detail] != 0 && !h.shares(other, detail)
}

// sameOrder also accepts an order with another id, if it has the same date and party.
func (h *memberHashes) sameOrder(other *memberHashes) bool {
	return h.shares(other, orderDetail) || h.shares(other, orderedAtDetail) && h.shares(other, partyDetail)
}

// hashKey is the store's secret. Hashes are stored, so what goes into them must not change.
type hashKey []byte

func (k hashKey) sum(kind byte, value int64, text string) int64 {
	input := binary.BigEndian.AppendUint64(append(append(make([]byte, 0, 128), k...), kind), uint64(value)) //nolint:gosec // only the bits matter
	sum := sha256.Sum256(append(input, text...))
	return int64(binary.BigEndian.Uint64(sum[:])) //nolint:gosec // likewise
}

func (k hashKey) lookup(p *person.Person) int64 {
	return k.sum('n', int64(p.Birth), string(p.Gender)+p.Keys.First)
}

func (k hashKey) data(m *member) int64 { return k.sum('d', m.fingerprint(), "") }

// order is the hash of a member's order: of its date if it has one, since a reload may give the order another id.
func (k hashKey) order(m *member) int64 {
	if m.orderedAt.IsZero() {
		return k.sum('o', 0, m.orderID)
	}
	return k.sum('o', m.orderedAt.UnixMicro(), "")
}

// rowIDBits are the bits of a row's hash that depend on the row's id.
const rowIDBits = 1<<32 - 1

// placeOf gives the part of a row's hash that covers only the order and the role. So one index finds both a row and all of a place.
func placeOf(row int64) int64 { return row &^ rowIDBits }

func (k hashKey) row(m *member) int64 {
	place := k.sum('p', k.order(m), m.role)
	return placeOf(place) | k.sum('r', place, m.personID)&rowIDBits
}

func (k hashKey) detail(detail int, lookup int64, text string) int64 {
	if text == "" {
		return 0
	}
	return k.sum(byte(detail), lookup, text)
}

// has reports whether an absent member had a detail. Unlike shares, it works for a person with another first name or birth date.
func (k hashKey) has(a *absence, detail int, text string) bool {
	return text != "" && a.details[detail] == k.detail(detail, a.lookup, text)
}

// sharesContact reports whether an absent member had a person's e-mail, phone or loyalty id.
func (k hashKey) sharesContact(a *absence, p *person.Person) bool {
	return k.has(a, emailDetail, p.Email) || k.has(a, phoneDetail, p.Phone) || k.has(a, loyaltyDetail, p.LDE)
}

func (k hashKey) hashes(m *member) memberHashes {
	p := m.decoded()
	h := memberHashes{lookup: k.lookup(&p), data: k.data(m), row: k.row(m)}
	texts := [detailCount]string{
		surnameDetail: p.Keys.Last, furtherNamesDetail: p.Keys.Middle, loyaltyDetail: p.LDE, emailDetail: p.Email, phoneDetail: p.Phone,
		orderDetail: m.orderID, rowDetail: m.personID, roleDetail: m.role, partyDetail: "with " + string(m.coTravellers),
	}
	if p.Keys.House != "" && (p.PostalCode != "" || p.Keys.City != "") {
		texts[addressDetail] = strings.Join([]string{p.Keys.Street, p.Keys.House, p.PostalCode, p.Keys.City}, "\n")
	}
	if !m.orderedAt.IsZero() {
		texts[orderedAtDetail] = strconv.FormatInt(m.orderedAt.UnixMicro(), 10)
	}
	for detail, text := range texts {
		h.details[detail] = k.detail(detail, h.lookup, text)
	}
	h.details[bothNamesDetail] = k.detail(bothNamesDetail, placeOf(h.row), min(p.Keys.First, p.Keys.Last)+" "+max(p.Keys.First, p.Keys.Last))
	h.details[surnameAndBirthDetail] = k.detail(surnameAndBirthDetail, placeOf(h.row)|int64(p.Birth), string(p.Gender)+p.Keys.Last)
	for _, other := range unpack[match.CoTraveller](m.coTravellers) {
		h.coTravellers = append(h.coTravellers, k.coTraveller(h.lookup, other))
	}
	return h
}

// coTraveller is the same whatever the co-traveller's role.
func (k hashKey) coTraveller(lookup int64, other match.CoTraveller) int64 {
	return k.sum('t', lookup, strconv.Itoa(int(other>>1)))
}

func (k hashKey) travelledWith(a *absence, other match.CoTraveller) bool {
	return slices.Contains(a.coTravellers, k.coTraveller(a.lookup, other))
}

// isIncomplete reports whether an absent member's row is among some incomplete ones, and still shows
// whose it is. One that has been wiped of its person, as for an erasure request, counts as deleted.
func (k hashKey) isIncomplete(a *absence, rows map[string]person.Person) bool {
	for id, p := range rows {
		if k.has(a, rowDetail, id) {
			return k.lookup(&p) == a.lookup || k.has(a, surnameDetail, p.Keys.Last) || k.sharesContact(a, &p)
		}
	}
	return false
}

// readAbsent reads the rows whose column has one of the values.
func readAbsent[T int64 | string](tx *storeTx, column string, values []T, visit func(*absence)) {
	tx.collectAbsent(`identity_absent a WHERE `+column+` = ANY($1)`, values, visit)
}

// readAbsentFrom reads the members who are absent from some places. Where order dates have
// no time of day, all the orders of a day have the same places, so it reads only so many of each.
func (tx *storeTx) readAbsentFrom(places []int64, visit func(*absence)) {
	tx.collectAbsent(`unnest($1::bigint[]) place, LATERAL (
		SELECT * FROM identity_absent WHERE row_key BETWEEN place AND place + `+strconv.Itoa(rowIDBits)+` ORDER BY row_key LIMIT 64) a`, places, visit)
}

func (tx *storeTx) collectAbsent(from string, values any, visit func(*absence)) {
	var (
		row     absence
		details []byte
	)
	query := tx.Queue(`
		SELECT id, profile, lookup, data, row_key, details, left_at, last_id, coalesce(order_id, ''), deleted_at, `+profileVersionOf("a")+`
		FROM `+from, values)
	fields := []any{
		&row.id, &row.profile, &row.lookup, &row.data, &row.row, &details, &row.leftAt, &row.lastID,
		&row.orderID, &row.deletedAt, &row.seen.version, &row.seen.partedFrom,
	}
	pgdb.Each(query, fields, func() error {
		a, hashes := row, unpack[int64](details)
		a.coTravellers = hashes[copy(a.details[:], hashes):]
		visit(&a)
		return nil
	})
}

// queueAnyAbsent reads whether there are absent members at all. That spares a first load the search for them.
func (tx *storeTx) queueAnyAbsent(found *bool) {
	pgdb.Scan(tx.Queue(`SELECT EXISTS (SELECT FROM identity_absent WHERE profile > 0)`), found)
}

func (tx *storeTx) insertAbsent(rows []*absence) {
	insert(tx, "identity_absent", "id, profile, lookup, data, row_key, details, left_at, last_id, order_id, deleted_at", rows, func(row **absence) []any {
		a := *row
		details := pack(slices.Concat(a.details[:], a.coTravellers))
		return []any{a.id, a.profile, a.lookup, a.data, a.row, details, a.leftAt, a.lastID, pgtype.Text{String: a.orderID, Valid: a.orderID != ""}, a.deletedAt}
	})
}

func (tx *storeTx) deleteAbsent(rows []*absence) {
	var keys pairs
	for _, a := range rows {
		keys.add(a.profile, a.id)
	}
	if len(rows) > 0 {
		tx.Queue(`DELETE FROM identity_absent WHERE profile = ANY($1) AND id IN (SELECT unnest($2::bigint[]))`, keys.left, keys.right)
	}
}
