package mysql

import (
	"fmt"
	"strconv"

	"github.com/tailrace/tailrace/cdc"
)

const fileScheme = "file"

// filePosition is the position on MySQL without GTIDs, written as "file server created name:offset".
// A transaction's id is the coordinates at which it starts.
type filePosition struct {
	server string
	at     coordinates
	// fileCreated is the Unix time at which the file was created, or 0 if that is not known yet.
	// It tells the file from a new one of the same name, as RESET BINARY LOGS makes.
	fileCreated uint32
	// runFileCreated and runFile identify the file of the last transaction.
	runFileCreated uint32
	runFile        string
}

func parseFilePosition(server, fileCreated, at string) (*filePosition, error) {
	seconds, err := strconv.ParseUint(fileCreated, 10, 32)
	if err != nil {
		return nil, fmt.Errorf("%q is not a binlog's creation time", fileCreated)
	}
	p := &filePosition{server: server, fileCreated: uint32(seconds)}
	p.at, err = parseCoordinates(at)
	return p, err
}

func (p *filePosition) begin(tx *transaction) (id string, newRun bool, err error) {
	newRun = p.runFile != p.at.file || p.runFileCreated != p.fileCreated
	p.runFile, p.runFileCreated = p.at.file, p.fileCreated
	return tx.start.String(), newRun, nil
}

func (p *filePosition) advance(at coordinates, fileCreated uint32) error {
	if at.file == p.at.file && p.fileCreated != 0 && fileCreated != p.fileCreated {
		if fileCreated == 0 {
			return nil // the file's first event is still to come
		}
		return cdc.Gap("binlog %s is not the file of that name that was being read: the server's binlogs were reset or restored", at.file)
	}
	if !at.before(p.at) {
		p.at, p.fileCreated = at, fileCreated
	}
	return nil
}

func (p *filePosition) String() string {
	return fileScheme + " " + p.server + " " + strconv.FormatUint(uint64(p.fileCreated), 10) + " " + p.at.String()
}

func (p *filePosition) start() (dumpRequest, coordinates) { return requestFrom(p.at), p.at }
