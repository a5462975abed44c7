package ownership

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

func TestWhoseStreamItIs(t *testing.T) {
	postgres := func(server, address string) cdc.Database {
		return cdc.Database{Server: server, Address: address, Names: []string{"shop"}, Slot: "tailrace_db_shop"}
	}
	mysql := func(server, address string, ancestors ...string) cdc.Database {
		return cdc.Database{Server: server, Address: address, Names: []string{"shop"}, Ancestors: ancestors}
	}
	for _, c := range []struct {
		name                            string
		recorded, found                 cdc.Database
		continues, capturing, samePlace bool
		ours                            bool
	}{
		{name: "another spelling", recorded: postgres("7", "a"), found: postgres("7", "b"), continues: true, ours: true},
		{name: "a failover that lost the slot", recorded: postgres("7", "a"), found: postgres("7", "a"), ours: true},
		{name: "a clone", recorded: postgres("7", "a"), found: postgres("7", "b")},
		{name: "pg_upgrade", recorded: postgres("7", "a"), found: postgres("8", "a"), continues: true, ours: true},
		{name: "a server whose positions happen to fit", recorded: postgres("7", "a"), found: postgres("8", "b"), continues: true},
		{name: "localhost on another machine", recorded: postgres("7", "a"), found: postgres("8", "a")},
		{name: "a restore at the same address", recorded: postgres("7", "a"), found: postgres("8", "a"), samePlace: true, ours: true},
		{name: "a twin of the whole machine", recorded: postgres("7", "a"), found: postgres("8", "a"), samePlace: true, capturing: true},
		{name: "an edited URL", recorded: postgres("7", "a"), found: postgres("8", "b"), samePlace: true},
		{name: "a promoted replica", recorded: mysql("u", "a"), found: mysql("v", "b", "u"), continues: true, ours: true},
		{name: "a replica promoted while behind", recorded: mysql("u", "a"), found: mysql("v", "a", "u"), ours: true},
		{name: "staging loaded from a dump", recorded: mysql("u", "a"), found: mysql("v", "b", "u")},
		{name: "a promoted MariaDB replica", recorded: mysql("1@a", "a"), found: mysql("2@b", "b", "1"), continues: true, ours: true},
		{name: "two MariaDB servers with the default id", recorded: mysql("1@a", "a"), found: mysql("1@b", "b", "1"), continues: true},
		{name: "MariaDB in a new container", recorded: mysql("1@a", "a"), found: mysql("1@b", "a", "1"), continues: true, ours: true},
	} {
		owner := stream.Owner{Installation: "id", Database: c.recorded, Addresses: []string{c.recorded.Address}, Places: []string{"first"}}
		e := evidence{
			place:   "second",
			owners:  stream.Owners{Sources: map[string]stream.Owner{"db": owner}},
			sources: []sourceEvidence{{name: "db", database: c.found, used: true, continues: c.continues, capturing: c.capturing}},
		}
		if c.samePlace {
			e.place = "first"
		}
		v, err := decide(e)
		require.NoError(t, err, c.name)
		require.Equal(t, c.ours, v.refusal() == nil, c.name)
		if c.ours { // a claim that changed at every start would make copies retry for ever
			e.owners = v.claim
			again, err := decide(e)
			require.NoError(t, err, c.name)
			require.NoError(t, again.refusal(), c.name)
			require.False(t, again.changed, c.name)
		}
	}
}
