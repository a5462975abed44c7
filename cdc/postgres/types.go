package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"
)

// dataType is what we need to know of a column's type.
type dataType struct {
	encode encoder
	// base is the type itself or, for a domain, the type that it is finally made of.
	base uint32
	// alias is set for regclass and its kind, which store an OID and print it as a name.
	alias bool
}

func (t dataType) isJSON() bool { return t.base == pgtype.JSONOID || t.base == pgtype.JSONBOID }

// types looks types up by OID, and remembers them. The log and the snapshot use it in turn, never at once.
type types struct {
	db    querier
	known map[uint32]dataType
	// loggedBases holds the built-in base type that the log gives for a domain, in case the domain has since been dropped.
	loggedBases map[uint32]uint32
}

func newTypes(db querier) *types {
	return &types{db: db, known: map[uint32]dataType{}, loggedBases: map[uint32]uint32{}}
}

func (t *types) learn(message *pglogrepl.TypeMessage) {
	if base, ok := pgtype.NewMap().TypeForName(message.Name); ok && message.Namespace == "" {
		t.loggedBases[message.DataType] = base.OID
	}
}

type typeInfo struct {
	Base      uint32 // of a domain
	Element   uint32 // of an array
	Delimiter string
	Alias     bool
}

func (t *types) lookUp(ctx context.Context, oid uint32) (dataType, error) {
	if known, ok := t.known[oid]; ok {
		return known, nil
	}
	info, err := optional[typeInfo](ctx, t.db, `
		SELECT typbasetype, CASE WHEN typinput = 'array_in'::regproc THEN typelem ELSE 0 END, typdelim::text,
		       typnamespace = 'pg_catalog'::regnamespace AND typname LIKE 'reg%'
		  FROM pg_type WHERE oid = $1`, oid)
	if err != nil {
		return dataType{}, fmt.Errorf("look up type %d: %w", oid, err)
	}
	if info == nil {
		info = &typeInfo{Base: t.loggedBases[oid]}
	}

	found := dataType{encode: scalarEncoder(oid), base: oid, alias: info.Alias}
	switch {
	case info.Base != 0:
		found, err = t.lookUp(ctx, info.Base)
	case info.Element != 0:
		var element dataType
		element, err = t.lookUp(ctx, info.Element)
		found.encode = arrayEncoder(element.encode, info.Delimiter[0])
	}
	if err == nil {
		t.known[oid] = found
	}
	return found, err
}
