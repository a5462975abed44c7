package mysql

import (
	"fmt"
	"math"
	"strconv"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/tailrace/tailrace/cdc"
)

const fileScheme = "file"

// fileProgress serves MySQL without GTIDs. Its checkpoints have the form "file server born
// name:offset", a transaction's id is the place where it starts, and a run is one file.
type fileProgress struct {
	server string
	at     place
	// born is when the file was created, or 0 if that is not known yet.
	// It tells the file from its namesake after RESET BINARY LOGS.
	born uint32
	// runBorn and runFile identify the file of the last transaction.
	runBorn uint32
	runFile string
}

func parseFileProgress(server, born, at string) (*fileProgress, error) {
	seconds, err := strconv.ParseUint(born, 10, 32)
	if err != nil {
		return nil, fmt.Errorf("%q is not a binlog's creation time", born)
	}
	p := &fileProgress{server: server, born: uint32(seconds)}
	p.at, err = parsePlace(at)
	return p, err
}

func (p *fileProgress) begin(tx *transaction) (id string, newRun bool, err error) {
	newRun = p.runFile != p.at.file || p.runBorn != p.born
	p.runFile, p.runBorn = p.at.file, p.born
	return tx.start.String(), newRun, nil
}

func (p *fileProgress) pass(at place, born uint32) error {
	if at.file == p.at.file && p.born != 0 && born != p.born {
		if born == 0 {
			return nil // the file's first event is still to come
		}
		return cdc.Gap("binlog %s is not the file of that name that was being read: the server's binlogs were reset or restored", at.file)
	}
	if !at.before(p.at) {
		p.at, p.born = at, born
	}
	return nil
}

func (p *fileProgress) checkpoint() string {
	return fileScheme + " " + p.server + " " + strconv.FormatUint(uint64(p.born), 10) + " " + p.at.String()
}

func (p *fileProgress) start() (starter, place) { return startAt(p.at), p.at }

// startAt asks for the log from a place. The request has 32 bits for
// the offset, so a place beyond 4 GiB is reached from the file's start.
func startAt(at place) starter {
	position := gomysql.Position{Name: at.file}
	if at.offset <= math.MaxUint32 {
		position.Pos = uint32(at.offset)
	}
	return func(syncer *replication.BinlogSyncer) (*replication.BinlogStreamer, error) {
		return syncer.StartSync(position)
	}
}
