package cdc

import (
	"errors"
	"fmt"
)

// Permanent marks a handler's error as one that retrying cannot cure. The batch is halved until
// the event or key to blame is found, which becomes a dead letter. The error's text must hold no personal data.
func Permanent(err error) error { return &permanentError{err} }

// IsPermanent reports whether Permanent made the error.
func IsPermanent(err error) bool {
	_, ok := errors.AsType[*permanentError](err)
	return ok
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

// GapError means that some changes cannot be had. Only a snapshot repairs that.
type GapError struct {
	Cause string `json:"cause"`
	// Source is the source whose snapshot is the repair. Readers leave it to capture to fill in.
	Source string `json:"source"`
}

// Gap returns an error that stops a source until `tailrace snapshot` is run.
func Gap(format string, args ...any) error {
	return &GapError{Cause: fmt.Sprintf(format, args...)}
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
