package postgres

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// qualifiedName joins the namespace and the source's name. It goes into
// the names of the slot and the publication, to tell installations apart.
//
// No source's name starts with an underscore, so a name with a namespace never equals one without. An underscore inside
// the namespace is replaced, which makes objectName add a hash: else a_b with source c would equal a with source b_c.
func qualifiedName(settings *config.Source) string {
	if settings.Namespace == "" {
		return settings.Name
	}
	return "_" + strings.ReplaceAll(settings.Namespace, "_", "/") + "_" + settings.Name
}

// Address implements cdc.Identifier.
func (s *Source) Address() string {
	conn := s.pool.ConnConfig
	return net.JoinHostPort(conn.Host, strconv.Itoa(int(conn.Port))) + "/" + conn.Database
}

// Identify implements cdc.Identifier. The system identifier is the same on a primary and its standbys.
func (s *Source) Identify(ctx context.Context) (found cdc.Database, state cdc.SlotState, err error) {
	found = cdc.Database{Address: s.Address(), Names: make([]string, 1), Slot: s.slot, Publication: s.publication}
	err = s.withShortConn(ctx, func(ctx context.Context, db querier) error {
		return db.QueryRow(ctx, `
			WITH labels AS (
			    SELECT pubname, split_part(note, $3, 1) AS label, split_part(note, $3, 2) AS slot
			      FROM pg_publication p, obj_description(p.oid, 'pg_publication') note)
			SELECT system_identifier::text, current_database()::text,
			       slot_name IS NOT NULL, coalesce(active, false), coalesce(nullif(database, current_database()), '')::text,
			       coalesce((SELECT label FROM labels WHERE pubname = $2), ''),
			       (SELECT json_agg(json_build_object('Slot', slot, 'Publication', pubname, 'Label', label) ORDER BY slot)
			          FROM labels JOIN pg_replication_slots other ON other.slot_name = slot
			         WHERE slot <> $1::text AND NOT other.active AND other.database = current_database())
			  FROM pg_control_system() LEFT JOIN pg_replication_slots ON slot_name = $1::text`, s.slot, s.publication, beforeSlotName,
		).Scan(&found.Server, &found.Names[0], &state.Exists, &state.Active, &state.OtherDatabase, &state.Label, &state.Idle)
	})
	return found, state, err
}

// beforeSlotName joins a label and the name of its slot, in the comment on a publication.
const beforeSlotName = "; its slot is "

// Label implements cdc.SlotKeeper. A slot can have no comment, so the label is the comment on its publication.
func (s *Source) Label(ctx context.Context, label string) error {
	return s.withShortConn(ctx, func(ctx context.Context, db querier) error {
		var statement string
		err := db.QueryRow(ctx, `
			SELECT coalesce((SELECT format('COMMENT ON PUBLICATION %I IS %L', pubname, $2::text) FROM pg_publication
			                  WHERE pubname = $1 AND pg_has_role(pubowner, 'USAGE')), '')`, s.publication, label+beforeSlotName+s.slot).Scan(&statement)
		if err != nil || statement == "" {
			return err
		}
		_, err = db.Exec(ctx, statement)
		return err
	})
}

// DropIdleSlot implements cdc.SlotKeeper.
func (s *Source) DropIdleSlot(ctx context.Context) error {
	return s.withShortConn(ctx, func(ctx context.Context, db querier) error {
		_, err := db.Exec(ctx, `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()`, s.slot)
		if err != nil {
			return fmt.Errorf("drop slot %s: %w", s.slot, err)
		}
		return nil
	})
}

// Neighbour implements cdc.SlotKeeper.
func (s *Source) Neighbour(database cdc.Database) cdc.SlotKeeper {
	other := *s
	other.pool = s.pool.Copy()
	other.pool.ConnConfig.Database = database.Names[0]
	other.slot, other.publication = database.Slot, notInSlotName.ReplaceAllString(database.Publication, "_")
	return &other
}
