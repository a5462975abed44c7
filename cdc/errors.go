package cdc

import (
	"errors"
	"fmt"
)

// Permanent wraps a consumer's error to say that retrying cannot cure it. The batch is then halved until
// the event or key to blame is found, which becomes a dead letter. The error's text must hold no personal data.
func Permanent(err error) error { return &permanentError{err} }

// IsPermanent reports whether Permanent made the error.
func IsPermanent(err error) bool {
	_, ok := errors.AsType[*permanentError](err)
	return ok
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

// GapError means that some changes are missing between the stream and the source's log. A snapshot repairs that.
type GapError struct {
	Cause string `json:"cause"`
	// Source is the source whose snapshot is the repair. Readers leave it empty, and capture fills it in.
	Source string `json:"source"`
	// Recheck says that the changes may still become readable, so capture keeps trying. Any other gap stays until it is repaired.
	Recheck bool `json:"recheck,omitempty"`
}

// Gap returns an error that stops a source until `tailrace snapshot` is run, even across restarts.
// It is only for changes that are surely lost, never for a state that may pass.
func Gap(format string, args ...any) error {
	return &GapError{Cause: fmt.Sprintf(format, args...)}
}

// ProvisionalGap returns a gap that also ends without a snapshot, once the source passes verification again. For example, the url
// may lead to the wrong server, or a privilege may be missing. It is not for a restored server, which could come to pass merely by being written to.
func ProvisionalGap(format string, args ...any) error {
	return &GapError{Cause: fmt.Sprintf(format, args...), Recheck: true}
}

// Of returns a copy of the gap that names its source.
func (e GapError) Of(source string) *GapError {
	e.Source = source
	return &e
}

func (e *GapError) Error() string {
	if e.Source == "" {
		return e.Cause
	}
	return fmt.Sprintf("%s. To read the tables afresh, run: tailrace snapshot %s", e.Cause, e.Source)
}

// IsGap reports whether the error is a GapError.
func IsGap(err error) bool {
	_, gap := errors.AsType[*GapError](err)
	return gap
}

// TableError is a problem with one table, which must not stop the others.
type TableError struct{ Finding }

// Unfit returns a TableError. The problem says what was found and names the table; fix says what to do about it.
func Unfit(table TableName, fix, problem string, args ...any) error {
	return &TableError{Finding{Table: table, Problem: fmt.Sprintf(problem, args...), Fix: fix}}
}

func (e *TableError) Error() string { return e.Problem + ". Fix: " + e.Fix }

// SplitTableErrors takes apart an error that errors.Join may have made. It returns the findings of its TableErrors, and the rest.
func SplitTableErrors(err error) (findings []Finding, rest error) {
	unfit, found := errors.AsType[*TableError](err)
	if !found {
		return nil, err
	}
	for wrapped := err; wrapped != nil; wrapped = errors.Unwrap(wrapped) {
		if joined, ok := wrapped.(interface{ Unwrap() []error }); ok {
			for _, err := range joined.Unwrap() {
				more, other := SplitTableErrors(err)
				findings, rest = append(findings, more...), errors.Join(rest, other)
			}
			return findings, rest
		}
	}
	return []Finding{unfit.Finding}, nil
}

// WithDetail attaches a server's own text to an error. That text may quote personal data, so it is
// left out of the error's message, and with it out of logs and alerts. Only a dead letter shows it.
func WithDetail(err error, detail string) error { return &detailedError{err, detail} }

// DetailOf returns the text that WithDetail attached, or "".
func DetailOf(err error) string {
	if detailed, ok := errors.AsType[*detailedError](err); ok {
		return detailed.detail
	}
	return ""
}

type detailedError struct {
	error
	detail string
}

func (e *detailedError) Unwrap() error { return e.error }
