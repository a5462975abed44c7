package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"
)

// types finds the encoder for a type's OID. The log and the snapshot use it in turn, never at once.
type types struct {
	db       querier
	encoders map[uint32]encoder
	// builtin holds what the log says a domain is made of, for one that has since been dropped.
	builtin map[uint32]uint32
}

func newTypes(db querier) *types {
	return &types{db: db, encoders: map[uint32]encoder{}, builtin: map[uint32]uint32{}}
}

func (t *types) note(message *pglogrepl.TypeMessage) {
	if base, ok := pgtype.NewMap().TypeForName(message.Name); ok && message.Namespace == "" {
		t.builtin[message.DataType] = base.OID
	}
}

type typeInfo struct {
	Base      uint32 // of a domain
	Element   uint32 // of an array
	Delimiter string
}

func (t *types) encoder(ctx context.Context, oid uint32) (encoder, error) {
	if encode, ok := t.encoders[oid]; ok {
		return encode, nil
	}
	info, err := optional[typeInfo](ctx, t.db, `
		SELECT typbasetype, CASE WHEN typinput = 'array_in'::regproc THEN typelem ELSE 0 END, typdelim::text
		  FROM pg_type WHERE oid = $1`, oid)
	if err != nil {
		return nil, fmt.Errorf("look up type %d: %w", oid, err)
	}
	if info == nil {
		info = &typeInfo{Base: t.builtin[oid]}
	}

	encode := scalarEncoder(oid)
	switch {
	case info.Base != 0:
		encode, err = t.encoder(ctx, info.Base)
	case info.Element != 0:
		encode, err = t.encoder(ctx, info.Element)
		encode = arrayEncoder(encode, info.Delimiter[0])
	}
	if err == nil {
		t.encoders[oid] = encode
	}
	return encode, err
}
