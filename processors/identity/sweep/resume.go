package sweep

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cespare/xxhash/v2"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/processors/identity/bulk"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// resumeFile keeps a sweep's progress: a checksum, then a bulk.State, which has no personal data.
// The checksum also covers the sample and the settings, so the file fits no other sweep.
type resumeFile struct {
	path        string // empty if nothing is kept
	fingerprint uint64
}

// CannotResume is the warning for a sweep whose progress cannot be kept.
const CannotResume = "cannot keep the progress in data_dir; if this sweep is interrupted, it will start afresh"

const (
	checksumBytes = 8
	draftSuffix   = ".new"
)

// resumeFile is named by the origin alone, so that a changed sample replaces its own leftovers.
func (s *Sample) resumeFile(job Job, thresholds match.Thresholds) *resumeFile {
	if job.ResumeDir == "" {
		return &resumeFile{}
	}
	digest := xxhash.New()
	fmt.Fprintf(digest, "%q %v %q %q %v", job.Version, thresholds, s.settings.Roles, s.settings.SoldStatus, s.layout)
	for _, r := range s.rows {
		_, _ = digest.WriteString(r.packed) // a hash cannot fail
		_, _ = digest.WriteString(fieldSeparator)
	}
	return &resumeFile{filepath.Join(job.ResumeDir, fmt.Sprintf("sweep-%016x", xxhash.Sum64String(s.origin))), digest.Sum64()}
}

func (f *resumeFile) checksum(state []byte) uint64 { return xxhash.Sum64(state) ^ f.fingerprint }

func (f *resumeFile) read(ctx context.Context) (state bulk.State, found bool) {
	content, err := os.ReadFile(f.path)
	if err != nil {
		return state, false
	}
	if len(content) < checksumBytes || binary.BigEndian.Uint64(content) != f.checksum(content[checksumBytes:]) {
		zerolog.Ctx(ctx).Info().Msg("the sample or the settings changed since the interrupted sweep; starting afresh")
		return state, false
	}
	err = gob.NewDecoder(bytes.NewReader(content[checksumBytes:])).Decode(&state)
	return state, err == nil
}

// write gives up after a failure, since the sweep can finish without the file.
func (f *resumeFile) write(ctx context.Context, load *bulk.Load) {
	if f.path == "" {
		return
	}
	if err := f.replace(load.State()); err != nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg(CannotResume)
		_ = f.remove() // the warning covers it
		f.path = ""
	}
}

func (f *resumeFile) replace(state bulk.State) error {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(state); err != nil {
		return err
	}
	content := append(binary.BigEndian.AppendUint64(nil, f.checksum(encoded.Bytes())), encoded.Bytes()...)
	if err := os.WriteFile(f.path+draftSuffix, content, 0o600); err != nil {
		return err
	}
	return os.Rename(f.path+draftSuffix, f.path)
}

func (f *resumeFile) remove() error {
	if f.path == "" {
		return nil
	}
	for _, path := range []string{f.path + draftSuffix, f.path} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// explain adds to an error that the work is not lost, if that is so.
func (f *resumeFile) explain(err error) error {
	if f.path == "" {
		return err
	}
	return fmt.Errorf("%w; the matching is kept, and the next sweep of this sample will resume", err)
}
