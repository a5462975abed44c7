package stream

import (
	"context"
	"strings"

	"github.com/tailrace/tailrace/cdc"
)

// Owners records whose streams these are. It is one value in NATS, so that
// of two installations that start at the same moment only one can store its claim.
type Owners struct {
	// Sources holds the owner of each source's stream. It lacks a stream that an earlier version made, until that is adopted.
	Sources map[string]Owner `json:"sources"`
	// Abandoned lists the slots that no source reads any more, and that tailrace has not been able to drop.
	Abandoned []AbandonedSlot `json:"abandoned,omitempty"`
	// TornDown holds the ids of the latest installations that tore a source down. One that has no source left is still known by its store.
	TornDown []string `json:"torn_down,omitempty"`

	// Revision is that of the stored value, or zero if there is none.
	Revision uint64 `json:"-"`
}

// Owner says which installation fills a source's stream, and from which database.
type Owner struct {
	// Installation is a random id that an installation's sources share.
	Installation string `json:"installation"`
	// Database has no Server until the database has been reached.
	Database cdc.Database `json:"database"`
	// Addresses are the latest ones that have led to the database, and Places where the latest copies ran.
	Addresses []string `json:"addresses,omitempty"`
	Places    []string `json:"places,omitempty"`
	// Followers names the consumers that read the stream. The installation that has any also has the queues and dead letters.
	Followers []string `json:"followers,omitempty"`
	// Stores holds the address of each follower's store, by the setting that names it.
	Stores map[string]string `json:"stores,omitempty"`
}

// AbandonedSlot is a slot that was left behind when its source moved to another database, or was removed.
type AbandonedSlot struct {
	Source       string       `json:"source"`
	Installation string       `json:"installation"`
	Database     cdc.Database `json:"database"`
}

const ownersKey = "owners"

// Owners reads the record of owners.
func (b *Bus) Owners(ctx context.Context) (Owners, error) {
	owners, revision, err := Load[Owners](ctx, b.state, ownersKey)
	owners.Revision = revision
	if owners.Sources == nil {
		owners.Sources = map[string]Owner{}
	}
	return owners, err
}

// SaveOwners stores a changed record. Like Swap, it fails if another process has stored one since it was read.
func (b *Bus) SaveOwners(ctx context.Context, owners Owners) error {
	return Swap(ctx, b.state, ownersKey, owners, owners.Revision)
}

// FollowedSources names the sources for which some follower has a saved cursor.
func (b *Bus) FollowedSources(ctx context.Context) (sources []string, err error) {
	keys, err := Keys(ctx, b.JetStream, b.state, b.Stream("*").Cursors().key("*"))
	for _, key := range keys {
		sources = append(sources, strings.Split(key, ".")[1])
	}
	return sources, err
}
