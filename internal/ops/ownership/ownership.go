// Package ownership keeps installations from taking each other's streams, slots and stores.
//
// The copies of an installation need not share a secret, so an installation is recognised
// by its databases. NATS records the database that fills each stream, with a random id
// for the installation. That id is also written, as a label, on its slots and stores.
//
//   - A stream is ours if our URL leads to the recorded database, or to a server that continues its log.
//   - A slot or a store is ours if its label has our id. If NATS has lost the id, it is ours if it was last used from this place:
//     the same host, data_dir and NATS account.
//   - The queues and dead letters are ours unless a source of another installation has followers.
//
// rules.go holds these decisions, evidence.go gathers the facts for them, and changes.go has the steps that a user takes on purpose.
package ownership

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors"
)

// How long a database may take to say which one it is. One that is down must not hold up every command.
const (
	shortPatience = 3 * time.Second
	longPatience  = 20 * time.Second
)

// errUnsure means that a database does not answer, and that nothing else shows whose its stream is.
var errUnsure = errors.New("cannot tell whether it is this installation's")

// Installation is the installation that a config describes. It is safe for concurrent use.
type Installation struct {
	config     *config.Config
	sources    map[string]capture.Source
	processors processors.Set
	// bus is nil if tailrace has never used this NATS. Only Check works then.
	bus   *stream.Bus
	place string

	mu sync.Mutex
	// claimed is the id that this process last stored. It outlasts a loss of NATS's storage.
	claimed string
}

// New connects to nothing.
func New(c *config.Config, sources map[string]capture.Source, set processors.Set, bus *stream.Bus) *Installation {
	return &Installation{config: c, sources: sources, processors: set, bus: bus, place: placeOf(c)}
}

var urlPassword = regexp.MustCompile(`:[^:@/,]*@`)

// placeOf returns two hashes, joined by a hyphen: of where this process runs, and of where it keeps its streams.
func placeOf(c *config.Config) string {
	hash := func(values ...string) string {
		return fmt.Sprintf("%.6x", sha256.Sum256(fmt.Appendf(nil, "%q", values)))
	}
	host, _ := os.Hostname()          // without it, the folder and the account still tell places apart
	dir, _ := filepath.Abs(c.DataDir) // likewise
	url := urlPassword.ReplaceAllString(c.NATS.URL, "@")
	return hash(host, dir) + "-" + hash(url, filepath.Base(c.NATS.Credentials), c.NATS.Domain, c.NATS.Namespace)
}

// sameFolder reports whether two places have one host and data_dir.
func sameFolder(a, b string) bool {
	folder, _, _ := strings.Cut(a, "-")
	return strings.HasPrefix(b, folder+"-")
}

// Check returns a finding for all that belongs to another installation, and a warning
// for each slot or stream that this one has left behind. It changes nothing.
func (in *Installation) Check(ctx context.Context) ([]cdc.Finding, error) {
	v, err := in.examine(ctx, nil, shortPatience)
	return slices.Concat(v.refusals, v.warnings), err
}

// Verify is Check for a command that must not go on unless all is this installation's. A refusal is cdc.Permanent.
func (in *Installation) Verify(ctx context.Context) error {
	v, err := in.examine(ctx, nil, shortPatience)
	return cmp.Or(err, v.refusal())
}

// VerifySource is Verify for one source's stream and slot.
func (in *Installation) VerifySource(ctx context.Context, name string) error {
	v, err := in.examine(ctx, []string{name}, longPatience)
	return cmp.Or(err, v.refusal())
}

// VerifyDeadLetters is Verify, and also refuses an installation without consumers if another one on the same NATS account has some.
func (in *Installation) VerifyDeadLetters(ctx context.Context) error {
	v, err := in.examine(ctx, nil, shortPatience)
	if err == nil && len(v.refusals) == 0 && v.neighbourWithFollowers != "" {
		v.refusals = append(v.refusals, sharedConsumers(v.neighbourWithFollowers, false))
	}
	return cmp.Or(err, v.refusal())
}

// VerifyConsumerNames refuses a consumer of the user's that a follower would replace with its own.
func (in *Installation) VerifyConsumerNames(ctx context.Context) error {
	if in.bus == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, shortPatience)
	defer cancel()
	for name := range in.sources {
		// Other errors pass: a follower's consumer has one replica, and gives no answer while its server is down.
		if err := in.bus.Stream(name).VerifyOwn(ctx, in.processors.Followers(name)...); cdc.IsPermanent(err) {
			return err
		}
	}
	return nil
}

// Claim records that the streams and stores are this installation's. `run` calls it before it starts any part.
// If something is another's, the error is cdc.Permanent.
//
// provision creates the streams. The stores are labelled only after it has succeeded, so that a
// first start that NATS refuses does not keep the operator from trying another server.
func (in *Installation) Claim(ctx context.Context, provision func() error) error {
	for {
		v, err := in.claim(ctx, nil, shortPatience)
		if err != nil {
			return err
		}
		if err := in.VerifyConsumerNames(ctx); err != nil {
			return err
		}
		if err := provision(); err != nil {
			return err
		}
		if !in.labelStores(ctx, v) {
			continue
		}
		for _, warning := range v.warnings {
			zerolog.Ctx(ctx).Warn().Str("fix", warning.Fix).Msg(warning.Problem)
		}
		return nil
	}
}

// claim stores the claim in NATS, unless something is refused.
func (in *Installation) claim(ctx context.Context, sources []string, patience time.Duration) (decision, error) {
	for {
		v, err := in.examine(ctx, sources, patience)
		if err := cmp.Or(err, v.refusal()); err != nil {
			return v, err
		}
		if v.changed {
			err = in.bus.SaveOwners(ctx, v.claim)
		}
		if err == nil {
			in.mu.Lock()
			in.claimed = v.id
			in.mu.Unlock()
		}
		if !stream.IsConflict(err) {
			return v, err
		}
	}
}

// labelStores writes our label on each store. It returns false if another installation has labelled one since it was examined.
func (in *Installation) labelStores(ctx context.Context, v decision) bool {
	for _, store := range v.stores {
		switch err := store.relabel(ctx, label{v.id, in.place}); {
		case errors.Is(err, errLabelChanged):
			return false
		case err != nil: // the store's own consumers report it if it is down or lacks a privilege
			zerolog.Ctx(ctx).Warn().Err(err).Msgf("could not record in %s whose it is", store.Setting)
		}
	}
	return true
}

// Guard returns the named source for capture to read. Whenever capture starts, it tests again whose the stream and
// the slot are: the database may have been down when `run` started, and its address may lead elsewhere by now.
func (in *Installation) Guard(name string) capture.Source {
	return &guard{Source: in.sources[name], in: in, name: name}
}

type guard struct {
	capture.Source
	in   *Installation
	name string
	// seen is what the last Verify found, and label what the slot should say.
	seen  sourceEvidence
	label label
}

func (g *guard) Verify(ctx context.Context, from capture.Resume) error {
	v, err := g.in.claim(ctx, []string{g.name}, longPatience)
	if err != nil {
		return err
	}
	g.seen, g.label = v.sources[0], label{v.claim.Sources[g.name].Installation, g.in.place}
	if g.seen.unreachable != nil {
		return g.seen.unreachable
	}
	return g.Source.Verify(ctx, from)
}

func (g *guard) Open(ctx context.Context, from capture.Resume) (capture.Reader, error) {
	if from.LogPosition == "" && g.seen.hasUnknownReader() { // starting afresh would replace the slot
		return nil, cdc.Refusal([]cdc.Finding{g.seen.foreignSlot()})
	}
	reader, err := g.Source.Open(ctx, from)
	keeper, hasSlot := g.Source.(cdc.SlotKeeper)
	comment := g.seen.slot.Label
	usersComment := comment != "" && parseLabel(comment) == label{}
	if err == nil && hasSlot && !usersComment && comment != g.label.String() {
		if err := keeper.Label(ctx, g.label.String()); err != nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("could not record on the publication whose it is")
		}
	}
	return reader, err
}

// label is what a slot or a store says of its owner. It is zero if it says nothing.
type label struct{ installation, place string }

const labelFormat = "tailrace installation %s last used this from place %s"

func (l label) String() string { return fmt.Sprintf(labelFormat, l.installation, l.place) }

func parseLabel(text string) (l label) {
	if _, err := fmt.Sscanf(text, labelFormat, &l.installation, &l.place); err != nil {
		return label{}
	}
	return l
}
