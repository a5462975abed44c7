package bulk

import (
	"sync"

	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// estimateCounts counts the terms of all records. Counting only the customers evaluated so far would not do: the first round
// has everybody with some birth dates, and would take them for duplicates too readily if it did not know how many others there are.
func estimateCounts(records *packedRecords, firstIdentical []int32) (counts map[match.Term]int, people int) {
	var byBirth [buckets][]int32
	for number, first := range firstIdentical {
		if number == int(first) {
			bucket := &byBirth[bucketOf(records.records[number].birth)]
			*bucket = append(*bucket, first)
		}
	}
	var adding sync.Mutex
	counts = make(map[match.Term]int, len(firstIdentical)/2)
	parallel.For(buckets, func(bucket int) {
		versions := records.unpack(byBirth[bucket])
		profiles := make([]match.Profile, len(versions))
		for i := range versions {
			profiles[i].Records = versions[i : i+1]
		}
		inBucket, born := match.EstimateCounts(profiles)

		adding.Lock()
		defer adding.Unlock()
		people += born
		for term, count := range inBucket {
			counts[term] += count
		}
	})
	return counts, people
}

func (l *Load) countHabits(p match.Profile, change int) {
	for _, term := range p.Habits() {
		l.counts[term] += change
	}
}
