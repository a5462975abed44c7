package monitor

import (
	"slices"

	"github.com/tailrace/tailrace/cdc"
)

// WithOwnership adds what package ownership has found. After a refusal, what NATS shows may be another
// installation's, and the repairs that the status would advise may harm it. So then only the findings are kept.
func (s Status) WithOwnership(findings []cdc.Finding) Status {
	if cdc.Refusal(findings) != nil {
		s = Status{At: s.At, Sources: []Source{}, Consumers: []Consumer{}, Totals: []Total{}}
	}
	s.Problems = slices.Clone(s.Problems)
	for _, finding := range findings {
		s.Problems = append(s.Problems, problemOf("", finding))
	}
	return s
}
