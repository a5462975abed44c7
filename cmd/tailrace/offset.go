package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/cdc/stream"
)

// offsetFlags are --from-seq and --from-time.
type offsetFlags struct {
	seq  uint64
	time string
}

func (f *offsetFlags) register(cmd *cobra.Command) {
	cmd.Flags().Uint64Var(&f.seq, "from-seq", 0, "start at this stream sequence")
	cmd.Flags().StringVar(&f.time, "from-time", "", "start at what was stored at this time: 2027-01-31T12:00:00Z, 2027-01-31 12:00 (local), or 15m for that long ago")
	cmd.MarkFlagsMutuallyExclusive("from-seq", "from-time")
}

func (f *offsetFlags) offset() (stream.Offset, error) {
	if f.time == "" {
		return stream.Offset{Seq: f.seq}, nil
	}
	if ago, err := time.ParseDuration(f.time); err == nil {
		return stream.Offset{Time: time.Now().Add(-ago.Abs())}, nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, f.time, time.Local); err == nil {
			return stream.Offset{Time: at}, nil
		}
	}
	return stream.Offset{}, fmt.Errorf("--from-time is %q; write it as 2027-01-31T12:00:00Z, \"2027-01-31 12:00\" in local time, or 15m for that long ago", f.time)
}
