package ownership

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/nats-io/nuid"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

const setNamespace = "if this is a second installation, set nats.namespace to a name of its own, such as staging"

// decision is what follows from the evidence.
type decision struct {
	evidence
	refusals, warnings []cdc.Finding
	// ours holds the installation's ids, and id the first. There are several after two configs were joined into one.
	ours []string
	id   string
	// neighbourWithFollowers names a source of another installation that has followers, if there is one.
	neighbourWithFollowers string
	// claim is the record of owners with this installation's sources in it.
	claim   stream.Owners
	changed bool
}

// refusal returns the refusals as one permanent error, or nil.
func (v *decision) refusal() error {
	if len(v.refusals) == 0 {
		return nil
	}
	return cdc.Permanent(cdc.Refusal(v.refusals))
}

// decide decides whose everything is. It fails with errUnsure if that depends on a database that does not answer.
func decide(e evidence) (decision, error) {
	v := decision{evidence: e}
	var (
		established bool // some stream is known to be ours, and is not new
		unsure      error
	)
	for _, s := range e.sources {
		owner, recorded := e.owners.Sources[s.name]
		isNew := owner.Database.Server == "" && !s.used
		switch {
		case s.unreachable != nil && !isNew && !e.private && !slices.Contains(owner.Addresses, s.database.Address) && !slices.Contains(owner.Places, e.place):
			unsure = fmt.Errorf("stream %s exists, and tailrace %w while source %s does not answer: %w", s.stream, errUnsure, s.name, s.unreachable)
			continue
		case s.unreachable == nil && !isNew && !e.fillsStream(s, owner):
			v.refusals = append(v.refusals, s.foreignStream(owner))
			continue
		case recorded:
			v.ours = append(v.ours, owner.Installation)
		}
		established = established || !isNew
	}
	switch {
	case len(v.refusals) > 0:
		return v, nil
	case unsure != nil && !established:
		return v, unsure
	}

	v.ours = append(v.ours, e.recoverID())
	v.id = v.ours[0]
	for _, s := range e.sources {
		if !e.ownsSlot(s, v.ours) {
			v.refusals = append(v.refusals, s.foreignSlot())
		}
	}
	for _, store := range e.stores {
		v.refusals = append(v.refusals, e.decideStore(store, v.ours)...)
	}
	v.decideOthers(established)
	v.claim = e.withClaim(v.id)
	v.changed = !reflect.DeepEqual(v.claim, e.owners)
	for _, slot := range v.claim.Abandoned {
		v.warnings = append(v.warnings, abandonedWarning(slot))
	}
	v.warnOfIdleSlots()
	return v, nil
}

// warnOfIdleSlots names the slots that were last read from this folder and that NATS has no record of, as after a change of namespace.
func (v *decision) warnOfIdleSlots() {
	known := map[string]bool{}
	for _, owner := range v.claim.Sources {
		known[owner.Database.Slot] = true
	}
	for _, slot := range v.claim.Abandoned {
		known[slot.Database.Slot] = true
	}
	for _, s := range v.sources {
		for _, idle := range s.slot.Idle {
			if !known[idle.Slot] && sameFolder(v.place, parseLabel(idle.Label).place) {
				known[idle.Slot] = true
				v.warnings = append(v.warnings, idleWarning(cdc.Database{Address: s.database.Address, Slot: idle.Slot, Publication: idle.Publication}))
			}
		}
	}
}

// recoverID returns the id to use if NATS has none for us: the one from before NATS lost
// its storage or our last source was torn down, or else a new one.
func (e evidence) recoverID() string {
	id := e.claimed
	for _, s := range e.sources {
		if found := parseLabel(s.slot.Label); s.slot.Exists && found.place == e.place {
			id = cmp.Or(id, found.installation)
		}
	}
	for _, store := range e.stores {
		if store.label.place == e.place || slices.Contains(e.owners.TornDown, store.label.installation) {
			id = cmp.Or(id, store.label.installation)
		}
	}
	for _, owner := range e.owners.Sources {
		if owner.Installation == id && e.claimed == "" {
			id = "" // NATS has not lost it. It is that of other sources, perhaps of another config in the same folder.
		}
	}
	return cmp.Or(id, nuid.Next())
}

// sameNames reports whether two databases would be the same if they were on one server.
func sameNames(a, b cdc.Database) bool {
	return a.Slot == b.Slot && slices.ContainsFunc(a.Names, b.Has)
}

func sameDatabase(a, b cdc.Database) bool { return a.Server == b.Server && sameNames(a, b) }

// fillsStream decides whether a source's stream is filled from the database that our URL leads to.
// Yes does not mean that no change is missing: capture finds that out by itself, and stops at a gap.
func (e evidence) fillsStream(s sourceEvidence, owner stream.Owner) bool {
	knownAddress := slices.Contains(owner.Addresses, s.database.Address)
	// Nobody captures another database, and this process runs where a copy has run before.
	onlyUs := (e.private || slices.Contains(owner.Places, e.place)) && !s.capturing
	recordedID, _, _ := strings.Cut(owner.Database.Server, "@")
	switch {
	case owner.Database.Server == "": // an earlier version made the stream
		return s.continues || e.private
	case !sameNames(owner.Database, s.database):
		return false
	case owner.Database.Server == s.database.Server:
		// A staging server that was cloned from production's disk has the same identifier. It has another address, and lacks the log.
		return knownAddress || s.slot.Active || s.continues || s.stopped || onlyUs || !s.used
	}
	// A MySQL GTID names the server that wrote it, so a server that has ours is a replica. PostgreSQL's positions are
	// only counters. So are MariaDB's between two servers with one id, such as the default of 1.
	if s.database.Slot == "" && !strings.HasPrefix(s.database.Server, recordedID+"@") {
		if s.continues || knownAddress && slices.Contains(s.database.Ancestors, recordedID) {
			return true
		}
	}
	// The address now leads to a server that was upgraded or restored.
	return knownAddress && (s.continues || onlyUs)
}

// ownsSlot decides whether capture may read, replace and drop the slot that has the source's name.
func (e evidence) ownsSlot(s sourceEvidence, ours []string) bool {
	switch found := parseLabel(s.slot.Label); {
	case !s.slot.Exists:
		return true
	case s.slot.OtherDatabase != "":
		return false
	case found == label{}: // an earlier version made it, or the publication belongs to another role
		return s.used
	default:
		return slices.Contains(ours, found.installation) || found.place == e.place && !s.slot.Active
	}
}

// hasUnknownReader reports whether somebody else may be reading the slot. Call it only while no copy of ours can be.
func (s sourceEvidence) hasUnknownReader() bool {
	return s.slot.Active && parseLabel(s.slot.Label) == label{}
}

// decideOthers looks at the sources that NATS knows and the config lacks. Installations without consumers may share
// an account if their sources have different names. Consumers cannot, since leases, queues and dead letters have fixed names.
func (v *decision) decideOthers(established bool) {
	for _, other := range v.others {
		owner, recorded := v.owners.Sources[other.name]
		removed, renamed := slices.Contains(v.ours, owner.Installation), v.mayBeFormerSource(owner)
		if recorded && (removed || renamed) && !other.capturing {
			v.warnings = append(v.warnings, removedWarning(other.name, owner.Database))
		}
		if removed || established && !recorded || v.private && !recorded {
			continue
		}
		if other.followed {
			v.neighbourWithFollowers = other.name
		}
		if v.hasConsumers && other.followed || !established && (v.hasConsumers || other.followed) {
			v.refusals = append(v.refusals, sharedConsumers(other.name, recorded && renamed && !other.capturing))
		}
	}
}

// mayBeFormerSource reports whether a source that the config lacks may be a former one of ours, although it shares no id
// with those that remain: it was captured from this place, or a configured source of another name reads its database.
func (e evidence) mayBeFormerSource(owner stream.Owner) bool {
	return e.private || slices.Contains(owner.Places, e.place) || slices.ContainsFunc(e.sources, func(s sourceEvidence) bool {
		s.database.Slot = owner.Database.Slot
		return s.unreachable == nil && sameDatabase(owner.Database, s.database)
	})
}

// withClaim returns the record of owners with the examined sources as ours.
func (e evidence) withClaim(id string) stream.Owners {
	claim := e.owners
	claim.Sources = maps.Clone(e.owners.Sources)
	for _, s := range e.sources {
		owner, recorded := claim.Sources[s.name]
		if s.unreachable != nil && (recorded || s.used) {
			continue
		}
		// Capture will start afresh in this database. The slot that it read before may still be on the other server.
		replaced := owner.Database.Server != s.database.Server || !slices.Contains(owner.Addresses, s.database.Address) && !s.slot.Exists && !s.stopped
		if replaced && s.used && !s.continues {
			claim.Abandoned = abandon(claim.Abandoned, s.name, owner)
		}
		if replaced || !slices.Equal(owner.Database.Names, s.database.Names) {
			owner.Database = s.database
			owner.Database.Ancestors = nil
		}
		owner.Installation, owner.Followers = cmp.Or(owner.Installation, id), s.followers
		owner.Addresses, owner.Places = remember(owner.Addresses, s.database.Address), remember(owner.Places, e.place)
		for _, store := range e.stores {
			if store.Source == s.name && store.unreachable == nil {
				stores := map[string]string{}
				maps.Copy(stores, owner.Stores)
				stores[store.Setting], owner.Stores = store.address, stores
			}
		}
		claim.Sources[s.name] = owner
	}
	return claim
}

// abandon returns the list with an owner's slot in it, if its database has slots.
func abandon(slots []stream.AbandonedSlot, source string, owner stream.Owner) []stream.AbandonedSlot {
	if owner.Database.Slot == "" {
		return slots
	}
	return append(slices.Clone(slots), stream.AbandonedSlot{Source: source, Installation: owner.Installation, Database: owner.Database})
}

// remember returns a short list of the latest values, with this one in it.
func remember(latest []string, value string) []string {
	const most = 16
	if slices.Contains(latest, value) {
		return latest
	}
	return append(slices.Clone(latest[max(len(latest)-most+1, 0):]), value)
}
