package ownership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

// examineAll is examine for a step that needs the named source to answer, if it is configured and has a slot.
func (in *Installation) examineAll(ctx context.Context, name string) (decision, sourceEvidence, error) {
	v, err := in.examine(ctx, nil, longPatience)
	at := slices.IndexFunc(v.sources, func(s sourceEvidence) bool { return s.name == name })
	if err != nil || at < 0 {
		return v, sourceEvidence{}, err
	}
	if _, hasSlot := in.sources[name].(cdc.SlotKeeper); hasSlot {
		err = v.sources[at].unreachable
	}
	return v, v.sources[at], err
}

// MoveSource makes a source's stream that of the database which its URL now leads to, and records a gap for a snapshot
// to repair. It drops the old slot if it can. It does nothing if the database is the one on record.
func (in *Installation) MoveSource(ctx context.Context, name string) error {
	v, s, err := in.examineAll(ctx, name)
	if err := cmp.Or(err, s.unreachable); err != nil {
		return err
	}
	owner := v.owners.Sources[name]
	if !slices.Contains(v.refusals, s.foreignStream(owner)) {
		return nil
	}
	if s.capturing {
		if err := in.bus.Parts.AwaitIdle(ctx, stream.CapturePart(name)); err != nil {
			return fmt.Errorf("%w, and reads the other database; stop it first, or %s", err, setNamespace)
		}
	}
	// A slot that is already in the new database is ours only if we left it there.
	isThere := func(slot stream.AbandonedSlot) bool {
		return sameDatabase(slot.Database, s.database) && s.slot.Exists
	}
	s.used = slices.ContainsFunc(v.owners.Abandoned, isThere)
	if !v.ownsSlot(s, []string{owner.Installation}) {
		return cdc.Refusal([]cdc.Finding{s.foreignSlot()})
	}

	// The gap comes first: the new database must never be read from the old one's log position.
	gap := &cdc.GapError{Source: name, Cause: "it has moved to " + s.database.Address}
	if err := in.bus.Stream(name).Requests().RecordGap(ctx, gap); err != nil {
		return err
	}
	err = in.update(ctx, func(owners *stream.Owners) {
		owners.Abandoned = abandon(slices.DeleteFunc(owners.Abandoned, isThere), name, owner)
		owner.Installation = cmp.Or(owner.Installation, v.recoverID())
		owner.Database, owner.Addresses, owner.Places = s.database, []string{s.database.Address}, []string{in.place}
		owners.Sources[name] = owner
	})
	if err != nil {
		return err
	}
	return in.dropAbandoned(ctx, v.sources, name)
}

// TakeOver takes a source's slot, and the stores that follow it, from an installation whose NATS storage is gone.
// It refuses a slot that is being read. Capture then makes a new slot.
func (in *Installation) TakeOver(ctx context.Context, name string) error {
	v, s, err := in.examineAll(ctx, name)
	if err != nil {
		return err
	}
	takesSlot := slices.Contains(v.refusals, s.foreignSlot())
	if v.id == "" || v.neighbourWithFollowers != "" || takesSlot && (s.slot.Active || s.slot.OtherDatabase != "") {
		return cdc.Refusal(v.refusals)
	}
	v.stores = slices.DeleteFunc(v.stores, func(store storeEvidence) bool { return store.Source != name })
	for _, store := range v.stores {
		if len(v.decideStore(store, v.ours)) == 0 {
			continue
		}
		if err := in.bus.Parts.AwaitIdle(ctx, store.Follower); err != nil {
			return fmt.Errorf("%w; stop it first, or %s", err, setNamespace)
		}
	}
	if takesSlot {
		if err := in.sources[name].(cdc.SlotKeeper).DropIdleSlot(ctx); err != nil {
			return err
		}
	}
	if err := in.bus.SaveOwners(ctx, v.claim); err != nil {
		return err
	}
	for _, store := range v.stores {
		if err := cmp.Or(store.unreachable, store.relabel(ctx, label{v.id, in.place})); err != nil {
			return fmt.Errorf("take over %s: %w", store.Setting, err)
		}
	}
	return nil
}

// Knows returns an error unless a source is in the config, or has left a stream or a slot behind.
func (in *Installation) Knows(ctx context.Context, name string) error {
	owners, err := in.bus.Owners(ctx)
	_, recorded := owners.Sources[name]
	if err != nil || recorded || slices.ContainsFunc(owners.Abandoned, func(slot stream.AbandonedSlot) bool { return slot.Source == name }) {
		return err
	}
	_, err = in.config.Source(name)
	return err
}

// Teardown removes a source's stream, slot and publication, and fails while the source is captured. The
// source may be one that the config no longer has. A slot that cannot be dropped is then kept on record.
func (in *Installation) Teardown(ctx context.Context, name string) error {
	v, _, err := in.examineAll(ctx, name)
	if err != nil {
		return err
	}
	source, configured := in.sources[name]
	owner, recorded := v.owners.Sources[name]
	switch {
	case configured && len(v.refusals) > 0, v.id == "":
		return cdc.Refusal(v.refusals)
	case !configured && !recorded:
		return in.dropAbandoned(ctx, v.sources, name)
	case !configured && !slices.Contains(v.ours, owner.Installation) && !v.mayBeFormerSource(owner):
		return fmt.Errorf("source %s belongs to another installation, so tear it down with a config that has it; %s", name, setNamespace)
	}
	if err := in.bus.Parts.AwaitIdle(ctx, stream.CapturePart(name)); err != nil {
		return fmt.Errorf("%w; stop it first, or it would make everything again", err)
	}
	if configured {
		if _, s, err := in.examineAll(ctx, name); err != nil {
			return err
		} else if s.hasUnknownReader() {
			return cdc.Refusal([]cdc.Finding{s.foreignSlot()})
		}
		if err := source.Teardown(ctx); err != nil {
			return err
		}
	}
	if err := in.bus.Stream(name).Delete(ctx); err != nil {
		return err
	}
	err = in.update(ctx, func(owners *stream.Owners) {
		if recorded {
			owners.TornDown = remember(owners.TornDown, owner.Installation)
		}
		if delete(owners.Sources, name); !configured {
			owners.Abandoned = abandon(owners.Abandoned, name, owner)
		}
	})
	if err != nil {
		return err
	}
	return in.dropAbandoned(ctx, v.sources, name)
}

// OldSlots returns a warning for each slot that a source has left behind.
func (in *Installation) OldSlots(ctx context.Context, name string) (warnings []cdc.Finding, err error) {
	owners, err := in.bus.Owners(ctx)
	for _, slot := range owners.Abandoned {
		if slot.Source == name {
			warnings = append(warnings, abandonedWarning(slot))
		}
	}
	return warnings, err
}

// ForgetOldSlots ends the warnings about the slots that a source has left behind.
func (in *Installation) ForgetOldSlots(ctx context.Context, name string) error {
	if err := in.Verify(ctx); err != nil {
		return err
	}
	return in.forget(ctx, func(slot stream.AbandonedSlot) bool { return slot.Source == name })
}

func (in *Installation) forget(ctx context.Context, which func(stream.AbandonedSlot) bool) error {
	return in.update(ctx, func(owners *stream.Owners) { owners.Abandoned = slices.DeleteFunc(owners.Abandoned, which) })
}

// dropAbandoned drops those of a source's old slots that are on the server of some configured source.
// It connects to no other server, because it must not send a password to an address that it has only read from NATS.
func (in *Installation) dropAbandoned(ctx context.Context, sources []sourceEvidence, name string) error {
	owners, err := in.bus.Owners(ctx)
	for _, slot := range owners.Abandoned {
		at := slices.IndexFunc(sources, func(s sourceEvidence) bool { return s.database.Server == slot.Database.Server })
		// On a clone of the old server, the slot of that name is the one in use.
		inUse := slices.ContainsFunc(sources, func(s sourceEvidence) bool { return sameDatabase(s.database, slot.Database) })
		if slot.Source != name || at < 0 || inUse {
			continue
		}
		if err := dropIfOurs(ctx, in.sources[sources[at].name].(cdc.SlotKeeper).Neighbour(slot.Database), slot); err != nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msgf("could not drop slot %s", slot.Database.Slot)
			continue
		}
		err = errors.Join(err, in.forget(ctx, func(other stream.AbandonedSlot) bool { return sameDatabase(other.Database, slot.Database) }))
	}
	return err
}

// dropIfOurs succeeds without dropping a slot that another installation has taken meanwhile.
func dropIfOurs(ctx context.Context, old cdc.SlotKeeper, abandoned stream.AbandonedSlot) error {
	_, slot, err := old.Identify(ctx)
	switch found := parseLabel(slot.Label); {
	case err != nil:
		return err
	case slot.OtherDatabase != "", found != label{} && found.installation != abandoned.Installation:
		return nil
	case !slot.Exists && old.Address() != abandoned.Database.Address:
		return errors.New("this server does not have it, but may be a clone of the one that does")
	}
	if err := old.DropIdleSlot(ctx); err != nil {
		return err
	}
	return old.Teardown(ctx)
}

// update changes the record of owners, and starts again if another process changes it first.
func (in *Installation) update(ctx context.Context, change func(*stream.Owners)) error {
	for {
		owners, err := in.bus.Owners(ctx)
		if err != nil {
			return err
		}
		change(&owners)
		if err := in.bus.SaveOwners(ctx, owners); !stream.IsConflict(err) {
			return err
		}
	}
}
