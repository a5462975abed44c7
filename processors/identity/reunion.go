package identity

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// A member can be the only link between others, as when it has the e-mail of one and the phone of another. If it leaves,
// the refresh splits the profile. Each new profile, an offshoot, then remembers its parent, the profile that kept the id; together they are a
// family. When the member is back, the offshoots return to the parent, which keeps its id. Their own ids become aliases.

// parting says how a profile was split off because members had left. The zero value says that it was not.
type parting struct {
	from int64
	at   time.Time
	// by holds the ids of those absent members. One that has been forgotten is 0.
	by []int64
}

func (tx *storeTx) setParting(profile int64, p parting) {
	tx.Queue(`UPDATE identity_profiles SET (parted_from, parted_at, parted_by) = (nullif($2::bigint, 0), $3, $4) WHERE profile = $1`, profile, p.from, nullable(p.at), p.by)
}

// reunion is a merge of offshoots back into their parent.
type reunion struct {
	match.Merge
	parent int64
}

// queueOffshoots notes the offshoots of some parents.
func (r *round) queueOffshoots(tx *storeTx, parents []int64) {
	var offshoot, parent int64
	pgdb.Each(tx.Queue(`SELECT profile, parted_from FROM identity_profiles WHERE parted_from = ANY($1)`, parents), []any{&offshoot, &parent}, func() error {
		if !slices.Contains(r.families[parent], offshoot) {
			r.families[parent] = append(r.families[parent], offshoot)
		}
		return nil
	})
}

// readFamilies adds to the round the rest of the families of its profiles.
func (r *round) readFamilies(ctx context.Context, tx *storeTx) error {
	parents := map[int64]bool{}
	for _, p := range r.evaluated {
		if p.parting.from != 0 {
			parents[p.parting.from] = true
		}
	}
	if len(parents)+len(r.families) == 0 {
		return nil
	}
	existing := map[int64]*profile{}
	r.queueOffshoots(tx, sortedKeys(parents))
	tx.readVersions(sortedKeys(parents), "", existing)
	if err := tx.flush(ctx); err != nil {
		return err
	}

	var others []int64
	for parent, offshoots := range r.families {
		if parents[parent] && existing[parent] == nil { // it has been merged into another, or forgotten
			for _, number := range offshoots {
				if p := r.evaluated[number]; p != nil {
					p.parting, p.partingChanged = parting{}, true
				}
			}
			delete(r.families, parent)
			continue
		}
		slices.Sort(offshoots)
		others = append(append(others, parent), offshoots...)
	}
	return r.addProfiles(ctx, tx, others)
}

// addProfiles adds to the round those of the profiles that it lacks, and can lock without waiting.
func (r *round) addProfiles(ctx context.Context, tx *storeTx, numbers []int64) error {
	var (
		others  []int64
		keys    []string
		pending workList
	)
	for _, number := range numbers {
		if r.evaluated[number] == nil && r.busy[number] == nil {
			others, keys = append(others, number), append(keys, profileKey(number))
		}
	}
	if len(others) == 0 {
		return nil
	}
	added := map[int64]*profile{}
	tx.readProfiles(others, skipLocked, added)
	tx.peek(Stage2, keys, &pending)
	if err := r.readContents(ctx, tx, others, added); err != nil {
		return err
	}
	maps.Copy(r.evaluated, added)
	r.noteNeeds(pending)
	r.pending = append(r.pending, pending...)
	return nil
}

// family returns a parent and its offshoots, or nil if the round does not have them all.
func (r *round) family(parent int64) []*profile {
	family := []*profile{r.evaluated[parent]}
	for _, number := range r.families[parent] {
		family = append(family, r.evaluated[number])
	}
	if slices.Contains(family, nil) {
		return nil
	}
	return family
}

// postponeIncompleteFamilies leaves for later the families of which a profile is locked or postponed.
func (r *round) postponeIncompleteFamilies() {
	for parent, offshoots := range r.families {
		if r.family(parent) == nil {
			r.postponeAll(append([]int64{parent}, offshoots...))
		}
	}
}

// findReunions takes a batch with its evidence read.
func (r *round) findReunions(batch match.Batch) (reunions []reunion) {
	for _, parent := range sortedKeys(r.families) {
		if family := r.family(parent); family != nil {
			if found := r.reunite(family, batch); len(found.Customers) > 1 && len(found.Records) > 0 {
				reunions = append(reunions, found)
			}
		}
	}
	return reunions
}

// reunite takes back an offshoot without asking the matcher if all is as it was before the split. If only some
// of the members are back, or there is new data, it takes back an offshoot that a refresh would not split off again.
func (r *round) reunite(family []*profile, batch match.Batch) reunion {
	var (
		hasNewData, anyBack bool
		evaluatedAt         time.Time
	)
	absent := map[int64]bool{0: true}
	for _, p := range family {
		hasNewData, anyBack = hasNewData || r.hasNewData(p), anyBack || !r.needs[p.ID].backFrom.IsZero()
		evaluatedAt = latest(evaluatedAt, p.evaluatedAt)
		for _, a := range r.absent[p.ID] {
			absent[a.id] = true
		}
	}

	parent := family[0]
	found, abridged := reunion{match.Merge{Customers: []int64{parent.ID}, Records: parent.Records}, parent.ID}, parent.Abridged
	for _, offshoot := range family[1:] {
		whole := match.Profile{ID: parent.ID, Records: slices.Concat(found.Records, offshoot.Records), Abridged: abridged || offshoot.Abridged, RefreshOnly: true}
		bothPresent := len(found.Records) > 0 && len(offshoot.Records) > 0
		asBefore := !hasNewData && !evaluatedAt.After(offshoot.parting.at) && !slices.ContainsFunc(offshoot.parting.by, func(id int64) bool { return absent[id] })
		if !asBefore && (!bothPresent || !hasNewData && !anyBack || !holdsTogether(whole, batch)) {
			continue
		}
		if bothPresent {
			found.Links = append(found.Links, match.Link{
				A: []string{found.Records[0].PersonID}, B: []string{offshoot.Records[0].PersonID},
				Reasons: []match.Reason{{Field: "order", Finding: "the withdrawn appearance that joined them is back"}},
			})
		}
		found.Customers, found.Records, abridged = append(found.Customers, offshoot.ID), whole.Records, whole.Abridged
	}
	return found
}

func holdsTogether(p match.Profile, batch match.Batch) bool {
	batch.Evaluate, batch.Candidates = []match.Profile{p}, nil
	return len(match.Decide(batch).Splits) == 0
}

// reunite merges offshoots into their parent. The work that any of them had pending falls to the parent.
func (o *outcome) reunite(found reunion) {
	sources := make([]*profile, len(found.Customers))
	for i, number := range found.Customers {
		sources[i] = o.evaluated[number]
	}
	parent := o.evaluated[found.parent]
	o.join(found.Merge, deriveMerged(found.Merge), sources, parent, parent.customer)
	if o.isNearNewData(found.Customers...) {
		o.compareLater(parent.ID, o.originOf(found.Customers...))
	}
	for _, item := range o.takenWork {
		if slices.Contains(found.Customers, profileNumber(item.key)) {
			item.key, item.cause = profileKey(parent.ID), ""
			o.work = append(o.work, item)
		}
	}
}
