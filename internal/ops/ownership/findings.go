package ownership

import (
	"fmt"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

func (s sourceEvidence) foreignStream(owner stream.Owner) cdc.Finding {
	from := "a database that " + s.database.Address + " does not continue"
	switch recorded := owner.Database.Address; recorded {
	case "":
	case s.database.Address:
		from = "another server that also had the address " + recorded
	default:
		from = fmt.Sprintf("%s, and sources.%s.url leads to another database, %s", recorded, s.name, s.database.Address)
	}
	return cdc.Finding{
		Problem: fmt.Sprintf("stream %s holds the changes of %s", s.stream, from),
		Fix: setNamespace + ". If the source has moved on purpose, stop its capture and run " +
			"`tailrace snapshot " + s.name + " --new-database`, which replaces all that was read from the old one",
	}
}

func (s sourceEvidence) foreignSlot() cdc.Finding {
	slot := s.database.Slot
	switch {
	case s.slot.OtherDatabase != "":
		return cdc.Finding{
			Problem: fmt.Sprintf("source %s needs the slot name %s, which database %s of the same server uses", s.name, slot, s.slot.OtherDatabase),
			Fix:     "rename the source, or set nats.namespace",
		}
	case s.slot.Active:
		return cdc.Finding{Problem: fmt.Sprintf("slot %s is being read by another installation of tailrace that has a source named %s", slot, s.name), Fix: setNamespace}
	}
	return cdc.Finding{
		Problem: fmt.Sprintf("slot %s belongs to another installation of tailrace, or to this one from before NATS's storage was lost", slot),
		Fix:     fmt.Sprintf("%s. If there is no other installation, run `tailrace snapshot %s --take-over`", setNamespace, s.name),
	}
}

func sharedConsumers(other string, maybeRenamed bool) cdc.Finding {
	finding := cdc.Finding{
		Problem: fmt.Sprintf("an installation with the source %s uses this NATS account, and the two would share their consumers' leases, queues and dead letters", other),
		Fix:     setNamespace,
	}
	if maybeRenamed {
		finding.Fix += fmt.Sprintf(". If %s is this installation's former source, run `tailrace teardown %[1]s`", other)
	}
	return finding
}

func dropStatement(database cdc.Database) string {
	return fmt.Sprintf("SELECT pg_drop_replication_slot('%s'); DROP PUBLICATION IF EXISTS %s;", database.Slot, database.Publication)
}

func removedWarning(source string, database cdc.Database) cdc.Finding {
	finding := cdc.Finding{
		Warning: true,
		Problem: fmt.Sprintf("source %s is not in the config, but its stream is still kept", source),
		Fix:     fmt.Sprintf("if it was removed or renamed for good, run `tailrace teardown %s`", source),
	}
	if database.Slot != "" {
		finding.Problem += fmt.Sprintf(", and its slot %s keeps WAL on %s", database.Slot, database.Address)
		finding.Fix += "; to drop only the slot, run there: " + dropStatement(database)
	}
	return finding
}

func abandonedWarning(slot stream.AbandonedSlot) cdc.Finding {
	return cdc.Finding{
		Warning: true,
		Problem: fmt.Sprintf("source %s has left slot %s behind on %s, where it keeps WAL until it is dropped", slot.Source, slot.Database.Slot, slot.Database.Address),
		Fix: fmt.Sprintf("on that server, if it still exists, run: %s Then end this warning with `tailrace teardown %s --forget-old-slots`",
			dropStatement(slot.Database), slot.Source),
	}
}

func idleWarning(database cdc.Database) cdc.Finding {
	return cdc.Finding{
		Warning: true,
		Problem: fmt.Sprintf("slot %s keeps WAL on %s, and nothing reads it; it was last read with this data_dir, under another namespace or source name", database.Slot, database.Address),
		Fix:     "unless another config still uses it, run there: " + dropStatement(database),
	}
}
