package identity

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Kind is a kind of decision.
type Kind string

// What Stage1 decides about a person.
const (
	skipped   Kind = "skipped"
	created   Kind = "created"
	attached  Kind = "attached"
	updated   Kind = "updated"
	unchanged Kind = "unchanged"
	removed   Kind = "removed"
)

// What Stage2 and reviewers decide about a profile. All but deleted appear in a customer's history.
const (
	Merged          Kind = "merged"
	MergedForReview Kind = "merged_for_review"
	Detached        Kind = "detached"
	Confirmed       Kind = "confirmed"
	Rejected        Kind = "rejected"
	MergedByHand    Kind = "merged_by_hand"
	SplitByHand     Kind = "split_by_hand"
	Undone          Kind = "undone"
	deleted         Kind = "deleted"
)

var (
	decisionsMade = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "tailrace_identity_decisions_total",
		Help: "Decisions about persons and profiles, by kind.",
	}, []string{"kind"})
	analyticsLatency = promauto.NewHistogram(prometheus.HistogramOpts{
		Name:    "tailrace_identity_latency_seconds",
		Help:    "Time from a commit in the source to the commit of its order in analytics.",
		Buckets: []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 60, 300},
	})
)

// decisionCounts counts a transaction's decisions, to be reported once it has committed.
type decisionCounts map[Kind]int

func (t decisionCounts) report() {
	for kind, count := range t {
		decisionsMade.WithLabelValues(string(kind)).Add(float64(count))
	}
}

// declareKinds makes every series exist from the start, so that rates count the first decisions too.
func declareKinds() {
	for _, kind := range []Kind{skipped, created, attached, updated, unchanged, removed, Merged, MergedForReview, Detached, Confirmed, Rejected, MergedByHand, SplitByHand, Undone, deleted} {
		decisionsMade.WithLabelValues(string(kind))
	}
}
