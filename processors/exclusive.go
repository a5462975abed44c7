package processors

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailrace/tailrace/cdc/stream"
)

// Exclusive is a PostgreSQL schema in which a follower keeps its cursor and its results. Two installations
// would overwrite each other there, so `run` adds a table, tailrace_owner, that says whose the schema is.
type Exclusive struct {
	// Setting is the config key that holds its URL.
	Setting string
	// DB has the schema as its current one.
	DB *pgxpool.Pool
	// Schema, if set, is the schema's name. It is created if it is missing.
	Schema string
	// Follower fills it from the stream of Source.
	Follower, Source string
	// Cursor returns the cursor that is stored there, or zero if the follower has never run. It creates nothing.
	Cursor func(context.Context) (stream.Cursor, error)
}
