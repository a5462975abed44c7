package postgres

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/tailrace/tailrace/cdc"
)

// The server describes a table by a relation message before its first row, and again after any change to its definition.
// A row of a partition carries the root's OID, and the partition is described right after its root.

// describe takes a relation message. From here on the table's rows are decoded as it says, or skipped if they cannot be published.
func (d *decoder) describe(ctx context.Context, message *pglogrepl.RelationMessage) error {
	root := d.lastRoot
	d.lastRoot, d.layouts[message.RelationID] = 0, nil
	if err := d.convertNames(ctx, message); err != nil {
		return err
	}
	name, captured, err := d.capturedName(ctx, message)
	switch {
	case err != nil:
	case captured && !d.w.Suspended(name):
		err = d.describeTable(ctx, name, message)
	case !captured && root != 0:
		err = d.describePartition(root, message)
	}
	return d.w.Suspend(err)
}

func (d *decoder) convertNames(ctx context.Context, message *pglogrepl.RelationMessage) (err error) {
	names := []*string{&message.Namespace, &message.RelationName}
	for _, c := range message.Columns {
		names = append(names, &c.Name)
	}
	for _, name := range names {
		if *name, err = d.charset.toString(ctx, []byte(*name)); err != nil {
			return err
		}
	}
	return nil
}

// capturedName returns the name under which a table's rows are published, if they are. The message has the name that the
// table had when the rows were written. If a configured name no longer means the same table, this also suspends that table.
func (d *decoder) capturedName(ctx context.Context, message *pglogrepl.RelationMessage) (name cdc.TableName, captured bool, err error) {
	logged := cdc.TableName{Schema: message.Namespace, Name: message.RelationName}
	followed, isFollowed := d.names[message.RelationID]
	if isFollowed && followed == logged {
		return logged, true, nil
	}
	_, isConfigured := d.settings.Table(logged.Schema, logged.Name)
	if isFollowed && !isConfigured {
		// A table that has got its name back is followed through the time in between.
		if now, err := d.loadTable(ctx, d.db, followed); err != nil || now.OID == message.RelationID {
			return followed, true, err
		}
	}
	if isFollowed {
		err = d.w.Renamed(ctx, followed, logged)
	}
	if isFollowed && err == nil {
		err = d.w.Suspend(missingChanges(followed, "table %s was renamed to %s", followed, logged))
	}
	if isConfigured && err == nil {
		err = d.w.Suspend(replaced(logged))
	}
	return logged, isConfigured, err
}

func (d *decoder) describeTable(ctx context.Context, name cdc.TableName, message *pglogrepl.RelationMessage) error {
	columns := make([]layoutColumn, len(message.Columns))
	for i, c := range message.Columns {
		columns[i] = layoutColumn{name: c.Name, typeOID: c.DataType, inKey: inIdentity(c)}
	}
	kind, err := d.findKey(ctx, name, message, columns)
	if err != nil {
		return err
	}
	l, err := d.newLayout(ctx, name, columns)
	if err != nil {
		return err
	}
	l.Describe = func(previous *cdc.Description) (cdc.Description, error) {
		logged, err := d.loggedColumns(ctx, message, previous)
		return cdc.Description{Columns: logged, KeyKind: kind}, err
	}
	if l.partitioned = d.partitioned[message.RelationID]; l.partitioned {
		d.lastRoot = message.RelationID
	}
	d.layouts[message.RelationID] = l
	return d.w.NoteColumns(l.Table)
}

// inIdentity reports whether the log gives a column's old value. Under replica identity DEFAULT, those columns are the primary key.
func inIdentity(c *pglogrepl.RelationMessageColumn) bool { return c.Flags&1 != 0 }

// findKey marks the key among the columns, and returns its kind. Only under replica identity DEFAULT does the message show the key by itself.
func (d *decoder) findKey(ctx context.Context, name cdc.TableName, message *pglogrepl.RelationMessage, columns []layoutColumn) (cdc.KeyKind, error) {
	identity := string(message.ReplicaIdentity)
	if identity == identityDefault {
		if !slices.ContainsFunc(message.Columns, inIdentity) {
			return "", cdc.Unfit(name, nothingToFix, "table %s had no primary key when it was changed", name)
		}
		return cdc.PrimaryKey, nil
	}
	key, err := d.lastKnownKey(ctx, name, message.RelationID)
	if err != nil {
		return "", err
	}
	found := 0
	for i, c := range columns {
		// Under identity NOTHING no column is marked, and the server allows only inserts, which carry every column.
		columns[i].inKey = slices.Contains(key.columns, c.name) && (c.inKey || identity == identityNothing)
		if columns[i].inKey {
			found++
		}
	}
	if found != len(key.columns) || found == 0 && identity != identityFull {
		return "", cdc.Unfit(name, nothingToFix, unidentifiedRows, name)
	}
	return cmp.Or(key.kind, cdc.WholeRow), d.pending.add(d.w, pendingCheck{table: message.RelationID, xid: d.xid})
}

// lastKnownKey returns a table's present key or, if it has been dropped or renamed, the one that it had.
func (d *decoder) lastKnownKey(ctx context.Context, name cdc.TableName, oid uint32) (tableKey, error) {
	now, err := d.loadTable(ctx, d.db, name)
	if err != nil || now.OID == oid {
		return tableKey{now.KeyKind, now.Key}, err
	}
	if earlier, known := d.keys[oid]; known {
		return earlier, nil
	}
	if described := d.w.Description(name); described != nil {
		return tableKey{described.KeyKind, described.Key}, nil
	}
	return tableKey{now.KeyKind, now.Key}, nil
}

const unidentifiedRows = "for a time, the log did not identify the rows of %s by their present key"

func (d *decoder) describePartition(root uint32, message *pglogrepl.RelationMessage) error {
	if err := d.pending.add(d.w, pendingCheck{table: root, partition: message.RelationID, xid: d.xid}); err != nil {
		return err
	}
	// If a partition's replica identity is another index, the log does not show when an update changes the primary key.
	l := d.layouts[root]
	unlogged := func(i int) bool {
		return !slices.ContainsFunc(message.Columns, func(c *pglogrepl.RelationMessageColumn) bool {
			return c.Name == l.columns[i].name && inIdentity(c)
		})
	}
	identity := string(message.ReplicaIdentity)
	if identity == identityIndex && slices.ContainsFunc(l.key, unlogged) || len(l.key) == 0 && identity != identityFull {
		return missingChanges(l.Name, unidentifiedRows, l.Name)
	}
	return nil
}
