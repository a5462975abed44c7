package mysql

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/client"
	gomysql "github.com/go-mysql-org/go-mysql/mysql"
)

// coordinates are a point in one server's binlog files. They mean nothing on another server.
type coordinates struct {
	file   string
	offset uint64
}

func (p coordinates) String() string { return p.file + ":" + strconv.FormatUint(p.offset, 10) }

func parseCoordinates(text string) (coordinates, error) {
	file, offset, err := cutNumber(text, ":")
	return coordinates{file, offset}, err
}

// cutNumber splits text at the last separator, which a number must follow.
func cutNumber(text, separator string) (string, uint64, error) {
	at := strings.LastIndex(text, separator)
	number, err := strconv.ParseUint(text[at+1:], 10, 64)
	if at < 0 || err != nil {
		return "", 0, fmt.Errorf("%q is not a binlog position", text)
	}
	return text[:at], number, nil
}

// before compares the names' lengths first, since file 1000000 follows file 999999.
func (p coordinates) before(other coordinates) bool {
	return cmp.Or(cmp.Compare(len(p.file), len(other.file)), cmp.Compare(p.file, other.file), cmp.Compare(p.offset, other.offset)) < 0
}

// moveTo sets the offset from an event's header, which has only its low 32 bits. Those wrap around when a large
// transaction takes a file past 4 GiB. No event exceeds 1 GiB, so a long step backwards means that they have.
func (p *coordinates) moveTo(low uint32) {
	const wrap = 1 << 32
	offset := p.offset&^(wrap-1) | uint64(low)
	if offset+wrap/2 < p.offset {
		offset += wrap
	}
	p.offset = offset
}

// gtid identifies a transaction on every server that has it. The zero value is an anonymous transaction.
type gtid struct {
	// origin is all that precedes the number: "uuid:" or "uuid:tag:", or MariaDB's "domain-server-".
	origin string
	number uint64
}

func (g gtid) String() string { return g.origin + strconv.FormatUint(g.number, 10) }

func parseGTID(flavor, text string) (gtid, error) {
	separator := ":"
	if flavor == gomysql.MariaDBFlavor {
		separator = "-"
	}
	origin, number, err := cutNumber(text, separator)
	return gtid{origin + separator, number}, err
}

// logPosition is how far the log has been read, by GTIDs or by file offsets.
//
// The stream stores a log position only in its checkpoints, but every event names its transaction. To resume at
// the last event, a reader must work out that transaction's start from its id and the last checkpoint. It
// can if both belong to one run: GTIDs with one origin and consecutive numbers, or one binlog file. So the
// reader writes a checkpoint before the first event of each new run.
type logPosition interface {
	// begin returns the id of the next transaction, and whether it starts a new run.
	begin(tx *transaction) (id string, newRun bool, err error)
	// advance moves to a point in a file, and past the transaction that has begun, if any.
	advance(at coordinates, fileCreated uint32) error
	String() string
	// start returns the request for the log from this position. Events before skipTo are to be ignored.
	start() (begin dumpRequest, skipTo coordinates)
}

// parseLogPosition returns the position just before transaction tx or, without one, the position that the text names.
func parseLogPosition(text, tx string) (logPosition, error) {
	switch fields := strings.SplitN(text, " ", 4); {
	case len(fields) == 4 && fields[0] == fileScheme:
		return parseFilePosition(fields[1], fields[2], cmp.Or(tx, fields[3]))
	case len(fields) == 4 && (fields[0] == gomysql.MySQLFlavor || fields[0] == gomysql.MariaDBFlavor):
		return parseGTIDPosition(fields[0], fields[1], fields[2], fields[3], tx)
	}
	return nil, fmt.Errorf("%q is not a MySQL log position", text)
}

// gtidPosition is written as "flavor set first length": the transactions in the GTID set, and after them a run of
// length transactions from first. Within a run only length changes, which is much cheaper than updating the set.
type gtidPosition struct {
	flavor string
	set    gomysql.GTIDSet
	first  gtid
	length uint64
	begun  bool
	// prefix is the position as text, up to its length.
	prefix string
}

func newGTIDPosition(flavor, set string) (*gtidPosition, error) {
	parsed, err := gomysql.ParseGTIDSet(flavor, strings.Join(strings.Fields(set), ""))
	if err != nil {
		return nil, fmt.Errorf("read GTID set: %w", err)
	}
	p := &gtidPosition{flavor: flavor, set: parsed}
	return p, p.startRun(gtid{})
}

func parseGTIDPosition(flavor, set, first, length, tx string) (*gtidPosition, error) {
	p, err := newGTIDPosition(flavor, set)
	if err != nil || first == (gtid{}).String() && tx == "" {
		return p, err
	}
	if p.first, err = parseGTID(flavor, first); err != nil {
		return nil, err
	}
	if p.length, err = strconv.ParseUint(length, 10, 64); err != nil {
		return nil, fmt.Errorf("%q is not a number of transactions", length)
	}
	var resumed gtid
	if tx != "" {
		if resumed, err = parseGTID(flavor, tx); err != nil {
			return nil, err
		}
		if resumed.origin != p.first.origin || resumed.number < p.first.number {
			return nil, fmt.Errorf("transaction %s does not follow %s", tx, first)
		}
		p.length = resumed.number - p.first.number
	}
	return p, p.startRun(resumed)
}

// startRun adds the present run to the set, and starts an empty one.
func (p *gtidPosition) startRun(first gtid) error {
	set, err := p.all()
	if err != nil {
		return err
	}
	p.set, p.first, p.length = set, first, 0
	p.prefix = fmt.Sprintf("%s %s %s ", p.flavor, set, first)
	return nil
}

// all returns every transaction before the position.
func (p *gtidPosition) all() (gomysql.GTIDSet, error) {
	set := p.set.Clone()
	if p.length == 0 {
		return set, nil
	}
	last := p.first.number + p.length - 1
	if p.flavor == gomysql.MariaDBFlavor { // its sets hold only the last transaction of each domain
		return set, set.Update(gtid{p.first.origin, last}.String())
	}
	return set, set.Update(fmt.Sprintf("%s-%d", p.first, last))
}

// includes reports whether a transaction lies before a position that has just been parsed.
func (p *gtidPosition) includes(id gtid) bool {
	if p.flavor == gomysql.MariaDBFlavor {
		return mariaDBIncludes(p.set.String(), id)
	}
	one, err := gomysql.ParseGTIDSet(p.flavor, id.String())
	return err == nil && p.set.Contain(one)
}

func (p *gtidPosition) begin(tx *transaction) (id string, newRun bool, err error) {
	p.begun = true
	if newRun = tx.gtid != (gtid{p.first.origin, p.first.number + p.length}); newRun {
		err = p.startRun(tx.gtid)
	}
	return tx.gtid.String(), newRun, err
}

func (p *gtidPosition) advance(coordinates, uint32) error {
	if p.begun {
		p.length, p.begun = p.length+1, false
	}
	return nil
}

func (p *gtidPosition) String() string { return p.prefix + strconv.FormatUint(p.length, 10) }

func (p *gtidPosition) start() (dumpRequest, coordinates) {
	return func(conn *client.Conn, serverID uint32) error {
		set, err := p.all()
		if err != nil {
			return err
		}
		return requestAfter(conn, serverID, p.flavor, set)
	}, coordinates{}
}
