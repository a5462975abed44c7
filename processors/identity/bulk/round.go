package bulk

import (
	"slices"

	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// queue holds the ids of the pending customers, in buckets by birth date. So nearly all records of a person are
// evaluated in the same round, and are unpacked, compared and merged only once.
type queue [buckets][]int64

const buckets = 4093 // a prime, which spreads the dates evenly

func bucketOf(birth person.Date) int { return int(birth) % buckets }

func (l *Load) enqueue(id int64) {
	bucket := &l.queue[bucketOf(l.records.records[id].birth)]
	*bucket = append(*bucket, id)
	l.pending += l.size(id)
}

func (l *Load) size(id int64) int { return len(l.appendMembers(make([]int32, 0, 32), id)) }

// dequeue takes the customers for one round. Small rounds are faster, since they fit the processor's cache.
// Their number is bounded, because each reads all keys of the index.
func (l *Load) dequeue() (ids []int64) {
	const usualRecords, mostRounds = 6000, 150
	left := l.pending - max(usualRecords, l.Len()/mostRounds)
	for i := range l.queue {
		bucket := &l.queue[i]
		slices.Sort(*bucket)
		for ; len(*bucket) > 0; *bucket = (*bucket)[1:] {
			if l.pending <= left {
				return ids
			}
			ids = append(ids, (*bucket)[0])
			l.pending -= l.size((*bucket)[0])
		}
		*bucket = nil
	}
	return ids
}

// Round evaluates some of the pending customers. It returns the plan that it has applied,
// whose links give the reasons for each merge and split.
func (l *Load) Round() match.Plan {
	batch := match.Batch{
		Evaluate: l.precomputed(l.dequeue()), Counts: l.counts, Customers: l.people, Counted: true, Thresholds: l.thresholds,
	}
	batch.Candidates = l.precomputed(l.evaluated.candidates(batch.Evaluate))
	plan := match.Decide(batch)
	l.apply(batch, plan)
	return plan
}

func (l *Load) precomputed(ids []int64) []match.Profile {
	return parallel.Map(ids, func(id int64) match.Profile {
		p := l.Customer(id)
		p.PrecomputeKeys()
		return p
	})
}

func (l *Load) apply(batch match.Batch, plan match.Plan) {
	// unchanged loses each customer that the plan splits or merges.
	unchanged := make(map[int64]*match.Profile, len(batch.Evaluate)+len(batch.Candidates))
	for _, profiles := range [][]match.Profile{batch.Evaluate, batch.Candidates} {
		for i := range profiles {
			unchanged[profiles[i].ID] = &profiles[i]
		}
	}
	keys := parallel.Map(plan.Merges, func(merge match.Merge) []match.Key {
		keys := make([]match.Key, 0, 256)
		for _, id := range merge.Customers {
			keys = append(keys, unchanged[id].Keys()...)
		}
		slices.Sort(keys)
		return slices.Clone(slices.Compact(keys))
	})
	for _, split := range plan.Splits {
		delete(unchanged, split.Kept.ID)
		l.split(split)
	}
	for i, merge := range plan.Merges {
		numbers := make([]int32, 0, len(merge.Records))
		for _, id := range merge.Customers {
			if l.evaluated.has(id) {
				l.evaluated.remove(id)
				l.countHabits(*unchanged[id], -1)
			}
			delete(unchanged, id)
			numbers = l.appendMembers(numbers, id)
		}
		l.keepReviews(merge.Links, numbers)
		if id := l.group(numbers); merge.Again {
			l.enqueue(id)
		} else {
			l.markEvaluated(match.Profile{ID: id, Records: merge.Records}, keys[i])
		}
	}
	for _, p := range batch.Evaluate {
		if unchanged[p.ID] != nil {
			l.markEvaluated(p, p.Keys())
		}
	}
}

// markEvaluated makes a customer a candidate for later rounds.
func (l *Load) markEvaluated(p match.Profile, keys []match.Key) {
	l.evaluated.add(p.ID, keys)
	l.countHabits(p, +1)
}

func (l *Load) split(split match.Split) {
	numberOf := l.byPersonID(l.appendMembers(nil, split.Kept.ID))
	regroup := func(records []match.Record) {
		numbers := make([]int32, len(records))
		for i := range records {
			numbers[i] = numberOf[records[i].PersonID]
		}
		l.enqueue(l.group(numbers))
	}
	regroup(split.Kept.Records)
	for _, group := range split.Detached {
		regroup(group.Records)
	}
}

// keepReviews takes the links and the record numbers of one merge.
func (l *Load) keepReviews(links []match.Link, numbers []int32) {
	if !slices.ContainsFunc(links, func(link match.Link) bool { return link.Review }) {
		return
	}
	numberOf := l.byPersonID(numbers)
	side := func(personIDs []string) (side []int32) {
		for _, id := range personIDs {
			side = append(side, numberOf[id])
		}
		return side
	}
	for _, link := range links {
		if link.Review {
			l.reviews = append(l.reviews, Review{side(link.A), side(link.B)})
		}
	}
}

func (l *Load) byPersonID(numbers []int32) map[string]int32 {
	numberOf := make(map[string]int32, len(numbers))
	for _, number := range numbers {
		numberOf[l.records.personID(number)] = number
	}
	return numberOf
}
