package ownership

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/stream"
)

// evidence is all the facts that the rules use.
type evidence struct {
	// place is where this process runs (see placeOf), and claimed the installation id that it last stored, if any.
	place, claimed string
	// private says that NATS is embedded, so that no other installation can have made its streams.
	private bool
	owners  stream.Owners
	sources []sourceEvidence
	stores  []storeEvidence
	// others are the sources that NATS knows and the config lacks. Like stores, it is empty unless the whole installation is examined.
	others []otherSource
	// hasConsumers says that the config has a processor.
	hasConsumers bool
}

// sourceEvidence is what is known of one configured source.
type sourceEvidence struct {
	name, stream string
	followers    []string
	// database holds only the address if the server is unreachable.
	database    cdc.Database
	slot        cdc.SlotState
	unreachable error
	// used says that the stream has held a message.
	used bool
	// capturing says that some process reports that it is capturing the source.
	capturing bool
	// continues says that the database has the log that follows the stream, and stopped that capture has recorded a gap.
	// They are looked up only where the record of owners leaves a doubt.
	continues, stopped bool
}

type otherSource struct {
	name                string
	followed, capturing bool
}

// examine gathers the evidence and applies the rules, for the named sources or, given none, for the whole installation.
func (in *Installation) examine(ctx context.Context, sources []string, patience time.Duration) (decision, error) {
	for {
		e, err := in.gather(ctx, sources, patience)
		if err != nil {
			return decision{}, err
		}
		v, err := decide(e)
		if errors.Is(err, errUnsure) && patience < longPatience {
			patience = longPatience
			continue
		}
		if err != nil || len(v.refusals) == 0 || in.bus == nil {
			return v, err
		}
		// Another copy that starts at the same moment may have made what is refused. It stores its claim first.
		if now, err := in.bus.Owners(ctx); err != nil || now.Revision == e.owners.Revision {
			return v, err
		}
	}
}

func (in *Installation) gather(ctx context.Context, sources []string, patience time.Duration) (e evidence, err error) {
	in.mu.Lock()
	e = evidence{place: in.place, claimed: in.claimed, private: in.config.NATS.Embedded(), hasConsumers: len(in.processors.All) > 0}
	in.mu.Unlock()
	whole := sources == nil
	if whole {
		sources = in.config.SourceNames()
	}
	e.sources, e.stores = in.askDatabases(ctx, sources, whole, patience)
	if in.bus == nil {
		e.owners.Sources = map[string]stream.Owner{}
		return e, nil
	}

	if e.owners, err = in.bus.Owners(ctx); err != nil {
		return e, err
	}
	for i := range e.sources {
		if err := in.askNATS(ctx, &e.sources[i], e.owners.Sources[e.sources[i].name]); err != nil {
			return e, err
		}
	}
	for i := range e.stores {
		if err := e.stores[i].askNATS(ctx, in.bus); err != nil {
			return e, err
		}
	}
	if whole {
		e.others, err = in.findOthers(ctx, e.owners)
	}
	return e, err
}

// askDatabases asks all at once.
func (in *Installation) askDatabases(ctx context.Context, names []string, withStores bool, patience time.Duration) ([]sourceEvidence, []storeEvidence) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var asking sync.WaitGroup
	defer asking.Wait()

	sources := make([]sourceEvidence, len(names))
	for i, name := range names {
		s := &sources[i]
		s.name, s.stream, s.followers = name, stream.NamesOf(in.config.NATS).Stream(name), in.processors.Followers(name)
		asking.Go(func() {
			source := in.sources[name].(cdc.Identifier)
			if s.database, s.slot, s.unreachable = source.Identify(ctx); s.unreachable != nil {
				s.database, s.slot = cdc.Database{Address: source.Address()}, cdc.SlotState{}
			}
		})
	}
	var stores []storeEvidence
	for _, processor := range in.processors.All {
		if withStores && processor.Exclusive != nil {
			stores = append(stores, storeEvidence{Exclusive: processor.Exclusive})
		}
	}
	for i := range stores {
		asking.Go(func() { stores[i].unreachable = stores[i].read(ctx) })
	}
	return sources, stores
}

func (in *Installation) askNATS(ctx context.Context, s *sourceEvidence, owner stream.Owner) error {
	source := in.bus.Stream(s.name)
	if err := source.VerifyOwn(ctx); err != nil {
		return err
	}
	view, err := source.View(ctx)
	if errors.Is(err, stream.ErrNoStream) {
		return nil
	}
	if err != nil {
		return err
	}
	s.used = view.LastSeq > 0
	recognised := sameDatabase(owner.Database, s.database) && (s.slot.Active || slices.Contains(owner.Addresses, s.database.Address))
	if !s.used || s.unreachable != nil || recognised {
		return nil
	}

	if s.capturing, err = in.isCaptured(ctx, s.name); err != nil {
		return err
	}
	gap, err := source.Requests().Gap(ctx)
	if s.stopped = gap != nil; err != nil {
		return err
	}
	if owner.Database.Server == "" {
		if same, err := hasOurSchemas(ctx, source, view, s.database); !same {
			return err
		}
	}
	from, err := capture.ResumePoint(ctx, source, in.config.Sources[s.name])
	if err == nil {
		err = in.sources[s.name].Verify(ctx, from)
	}
	if s.continues = err == nil; cdc.IsGap(err) {
		return nil
	}
	return err
}

// hasOurSchemas reports whether a stream with no owner on record has events from our databases. All of
// a MySQL server's databases share one log, so only the stream's tables tell which of them it holds.
func hasOurSchemas(ctx context.Context, source *stream.Stream, view stream.View, database cdc.Database) (bool, error) {
	if database.Slot != "" {
		return true, nil
	}
	checkpoint, err := view.Newest(ctx, source.Subject(stream.StartCheckpoint))
	if checkpoint == nil && err == nil {
		checkpoint, err = view.Newest(ctx, source.Subject(stream.RoutineCheckpoint))
	}
	if checkpoint == nil {
		return false, err
	}
	schemas := gjson.GetBytes(checkpoint.Data, "tables.#.schema").Array()
	return len(schemas) == 0 || slices.ContainsFunc(schemas, func(schema gjson.Result) bool { return database.Has(schema.Str) }), nil
}

func (in *Installation) isCaptured(ctx context.Context, source string) (bool, error) {
	report, up, err := in.bus.Parts.Leader(ctx, stream.CapturePart(source))
	return up && (report.State == stream.Running || report.State == stream.Full), err
}

// findOthers finds a source of an earlier version, which has no owner on record, by its followers' cursors.
func (in *Installation) findOthers(ctx context.Context, owners stream.Owners) (others []otherSource, err error) {
	followed, err := in.bus.FollowedSources(ctx)
	if err != nil {
		return nil, err
	}
	names := slices.Clone(followed)
	for name := range owners.Sources {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if in.config.Sources[name] != nil {
			continue
		}
		other := otherSource{name: name, followed: slices.Contains(followed, name) || len(owners.Sources[name].Followers) > 0}
		if _, other.capturing, err = in.bus.Parts.Leader(ctx, stream.CapturePart(name)); err != nil {
			return nil, err
		}
		others = append(others, other)
	}
	return others, nil
}
