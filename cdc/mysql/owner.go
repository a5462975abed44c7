package mysql

import (
	"context"
	"regexp"

	"github.com/tailrace/tailrace/cdc"
)

// Address implements cdc.Identifier.
func (s *Source) Address() string { return s.connection.Addr + "/" + s.settings.Schemas()[0] }

// Identify implements cdc.Identifier.
func (s *Source) Identify(ctx context.Context) (cdc.Database, cdc.SlotState, error) {
	found := cdc.Database{Address: s.Address(), Names: s.settings.Schemas()}
	db, srv, err := s.connect(ctx)
	if err != nil {
		return found, cdc.SlotState{}, err
	}
	defer db.Close()

	query, serverInHistory := "SELECT @@GLOBAL.server_uuid, @@GLOBAL.gtid_executed", uuidInGTIDs
	if srv.mariaDB { // it has no UUID, and unrelated servers often keep the default id of 1
		query = "SELECT CONCAT(@@GLOBAL.server_id, '@', @@GLOBAL.hostname, ':', @@GLOBAL.port), @@GLOBAL.gtid_binlog_state"
		serverInHistory = serverIDInGTIDs
	}
	var history string
	err = db.QueryRowContext(ctx, query).Scan(&found.Server, &history)
	for _, match := range serverInHistory.FindAllStringSubmatch(history, -1) {
		found.Ancestors = append(found.Ancestors, match[1])
	}
	return found, cdc.SlotState{}, err
}

var (
	uuidInGTIDs     = regexp.MustCompile(`([0-9a-f-]{36}):`)
	serverIDInGTIDs = regexp.MustCompile(`\d+-(\d+)-\d+`)
)
