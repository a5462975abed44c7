package webhook

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/tailrace/tailrace/cdc"
)

// MySQL logs the change of a parent row, and not what foreign keys then do to its children.
// An endpoint can do the same to its own rows only if it is sent the parent's events.

// loadCascades reads the foreign keys that are in force at the cursor.
func (f *follower) loadCascades(ctx context.Context) error {
	descriptions, err := f.stream.History().Descriptions(ctx, f.cursor.Seq)
	f.cascades = map[cdc.TableName][]cdc.Cascade{}
	f.noteCascades(ctx, slices.Collect(maps.Values(descriptions))...)
	return err
}

// noteCascades takes in new descriptions, and warns of each cascade into one of the sink's tables from a table that it lacks.
func (f *follower) noteCascades(ctx context.Context, descriptions ...*cdc.Description) {
	for _, d := range descriptions {
		delete(f.cascades, d.TableName)
		unsent := slices.DeleteFunc(slices.Clone(d.Cascades), func(c cdc.Cascade) bool { return f.wants(c.Parent) })
		if len(unsent) > 0 && f.wants(d.TableName) {
			f.cascades[d.TableName] = unsent
		}
	}
	var findings []cdc.Finding
	for _, child := range slices.SortedFunc(maps.Keys(f.cascades), cdc.TableName.Compare) {
		for _, cascade := range f.cascades[child] {
			findings = append(findings, cdc.Finding{
				Warning: true,
				Problem: fmt.Sprintf("the endpoint never learns of what cascades into table %s from %s, since the server logs only the parent's change, which is not sent", child, cascade.Parent),
				Fix: fmt.Sprintf("if the endpoint keeps rows, see that sources.%s.tables and sinks.%s.tables have %s, and repeat the cascade as `tailrace check` describes",
					f.source.Name, f.settings.Name, cascade.Parent),
			})
		}
	}
	f.sender.part.SetFindings(ctx, "cascades", findings...)
}
