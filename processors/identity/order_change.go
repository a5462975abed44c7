package identity

import (
	"slices"
	"time"

	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// orderChange is how an order's members differ from its persons in the source. Nothing in this file does I/O.
type orderChange struct {
	id   string
	from origin
	// added have no profile yet.
	added              []arrival
	changed            []memberChange
	removed, unchanged []knownMember
	// later holds the new persons whom a later batch stores: see awaitOldOrders.
	later []member
	// unsold holds the persons of an order that is not sold. They are no members.
	unsold  []member
	skipped int
	// incomplete holds the persons who lack a name, gender or birth date, by row id. It is set only if a member has left.
	incomplete map[string]person.Person
	// absent holds the absent members whose persons were on this order when Stage1 last saw it.
	absent []*absence
	// vacated holds the absent members whose places the order's new persons may have taken: see takeover.go.
	vacated []*trackedAbsence
	// replacesOrder says that another order of the batch has the same date, and is losing members.
	replacesOrder bool
	// undoneSince is when the first of the edits was made that the change undoes.
	undoneSince time.Time

	// versions holds the versions at which the profiles that the change rests on were read.
	// alsoLocks lists further profiles that must be locked, in any version.
	versions  map[int64]int64
	alsoLocks []int64
}

// knownMember is a member with the state that its profile had at the time.
type knownMember struct {
	member
	seen profileVersion
}

// memberChange is one person before and after. They may have another row id.
type memberChange struct {
	before knownMember
	after  member
	// undoes says that the row is back at the data that it had before an earlier edit.
	undoes bool
	// overwritten says that the row now holds another member. Only rowEdits lists such changes.
	overwritten bool
}

func (c *memberChange) hasNewData() bool { return c.isEdit() && !c.undoes }

func (c *memberChange) isEdit() bool {
	return c.before.person != c.after.person || c.before.role != c.after.role
}

// renamed reports whether two encoded persons differ in name or birth date.
func renamed(before, after string) bool {
	a, b := (&member{person: before}).decoded(), (&member{person: after}).decoded()
	return a.Keys.First != b.Keys.First || a.Keys.Last != b.Keys.Last || a.Birth != b.Birth
}

// samePerson lists the ways to tell that a row is a known member, the surest first. Row ids alone would not do:
// an application may save an order by inserting its persons anew, and a reload may give a row id to somebody else.
var samePerson = []func(old, now *member) bool{
	func(old, now *member) bool {
		return old.personID == now.personID && old.person == now.person && old.role == now.role
	},
	func(old, now *member) bool { // a namesake who has got this row's former contacts has not moved out of it
		return old.personID == now.personID && samePlace(old, now) && editOf(old, now) == match.OtherDetails
	},
	func(old, now *member) bool { return samePlace(old, now) && old.person == now.person },
	func(old, now *member) bool {
		return old.personID == now.personID && editOf(old, now) == match.OtherDetails
	},
	func(old, now *member) bool { return samePlace(old, now) && editOf(old, now) == match.OtherDetails },
	func(old, now *member) bool {
		return old.personID == now.personID && editOf(old, now) >= match.OneValueReplaced
	},
	func(old, now *member) bool { return samePlace(old, now) && editOf(old, now) >= match.Corrected },
	func(old, now *member) bool { return samePlace(old, now) && editOf(old, now) >= match.OneValueReplaced },
}

// The later ways compare each person with each member. In a huge order that would take minutes, so
// its edited persons count as removed and added instead, and Stage2 recognises them.
const (
	lastCheapWay = 3
	maxPairs     = 250_000
)

// samePlace also compares the order's date, as the order's id too may have been given to another.
func samePlace(old, now *member) bool {
	return old.role == now.role && old.orderedAt.Equal(now.orderedAt)
}

func editOf(old, now *member) match.Edit {
	before, after := old.decoded(), now.decoded()
	return match.ClassifyEdit(&before, &after)
}

// compare pairs the persons that an order should have with the members that it has.
func compare(wanted []member, known []knownMember) *orderChange {
	change := &orderChange{}
	change.pairUp(wanted, known, nil)
	return change
}

// pairUp adds to the change, and sets its added and removed. Rows that fit equally well are paired in
// the sequence of their ids, which a reload keeps. hadBefore, if not nil, is tried before samePerson.
func (c *orderChange) pairUp(wanted []member, known []knownMember, hadBefore func(old, now *member) bool) {
	slices.SortFunc(wanted, func(a, b member) int { return match.CompareIDs(a.personID, b.personID) })
	slices.SortFunc(known, func(a, b knownMember) int { return match.CompareIDs(a.personID, b.personID) })
	c.added, c.removed = make([]arrival, 0, len(wanted)), nil
	pairBy := func(fits func(old, now *member) bool, pair func(knownMember, member)) {
		if len(known) == 0 {
			return
		}
		wanted = slices.DeleteFunc(wanted, func(now member) bool {
			for i := range known {
				if fits(&known[i].member, &now) {
					pair(known[i], now)
					known = slices.Delete(known, i, i+1)
					return true
				}
			}
			return false
		})
	}
	sameRow := func(old, now *member) bool { return old.personID == now.personID }
	few := func() bool { return len(known)*len(wanted) <= maxPairs }
	if hadBefore != nil {
		pairBy(func(old, now *member) bool { return sameRow(old, now) && hadBefore(old, now) }, c.pairOrReplace)
		pairBy(hadBefore, c.pairOrReplace)
	}
	for way, same := range samePerson {
		if way <= lastCheapWay || few() {
			pairBy(same, c.pair)
		}
	}
	pairBy(sameRow, c.replace)
	if few() {
		pairBy(samePlace, c.replace)
	}
	for i := range wanted {
		c.added = append(c.added, arrival{member: wanted[i]})
	}
	c.removed = append(c.removed, known...)
	for _, old := range c.removed {
		c.restsOn(old.profile, old.seen)
	}
}

// pairByHistory pairs an order's edited, new and removed persons anew if one has the former data of a member
// whom it was not paired with. Wrong data can make two travellers so alike that their looks no longer tell who is who.
func (c *orderChange) pairByHistory(hadBefore func(old, now *member) bool) {
	var wanted []member
	known := slices.Clone(c.removed)
	for i := range c.added {
		wanted = append(wanted, c.added[i].member)
	}
	for _, edit := range c.changed {
		if edit.isEdit() {
			wanted, known = append(wanted, edit.after), append(known, edit.before)
		}
	}
	misplaced := func(row rowState) bool {
		return (row.before == nil || !hadBefore(&row.before.member, row.now)) &&
			slices.ContainsFunc(known, func(old knownMember) bool { return hadBefore(&old.member, row.now) })
	}
	if len(known)*len(wanted) <= maxPairs && slices.ContainsFunc(c.candidates(), misplaced) {
		c.changed = slices.DeleteFunc(c.changed, func(edit memberChange) bool { return edit.isEdit() })
		c.pairUp(wanted, known, hadBefore)
	}
}

// replace notes that somebody else has taken a member's row, or its role in a new row.
func (c *orderChange) replace(old knownMember, now member) {
	c.removed, c.added = append(c.removed, old), append(c.added, arrival{member: now, replaces: old.personID})
}

func (c *orderChange) pairOrReplace(old knownMember, now member) {
	if editOf(&old.member, &now) == match.SomebodyElse {
		c.replace(old, now)
	} else {
		c.pair(old, now)
	}
}

// removedByID gives the removed members by their person ids.
func (c *orderChange) removedByID() map[string]*knownMember {
	removed := make(map[string]*knownMember, len(c.removed))
	for i := range c.removed {
		removed[c.removed[i].personID] = &c.removed[i]
	}
	return removed
}

func (c *orderChange) pair(old knownMember, now member) {
	if now.personID == old.personID && now.sameAs(&old.member) {
		c.unchanged = append(c.unchanged, old)
		return
	}
	now.profile = old.profile
	c.changed = append(c.changed, memberChange{before: old, after: now})
	c.restsOn(old.profile, old.seen)
}

// restsOn notes that the change is right only if the profile is still as it was seen. The profile that
// it was parted from is locked too, since that one's reviews and ids may name its members.
func (c *orderChange) restsOn(profile int64, seen profileVersion) {
	if c.versions == nil {
		c.versions = map[int64]int64{}
	}
	if version, known := c.versions[profile]; !known || seen.version < version {
		c.versions[profile] = seen.version
	}
	if seen.partedFrom != 0 {
		c.alsoLocks = append(c.alsoLocks, seen.partedFrom)
	}
}
