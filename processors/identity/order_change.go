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
	lastCheapWay = 2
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
	for way, same := range samePerson {
		if len(known) == 0 || way > lastCheapWay && len(known)*len(wanted) > maxPairs {
			break
		}
		wanted = slices.DeleteFunc(wanted, func(now member) bool {
			for i := range known {
				if same(&known[i].member, &now) {
					change.pair(known[i], now)
					known = slices.Delete(known, i, i+1)
					return true
				}
			}
			return false
		})
	}
	change.added, change.removed = make([]arrival, len(wanted)), known
	for i := range wanted {
		change.added[i].member = wanted[i]
	}
	for _, old := range known {
		change.restsOn(old.profile, old.seen)
	}
	return change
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
