package mysql

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/go-mysql-org/go-mysql/client"
	gomysql "github.com/go-mysql-org/go-mysql/mysql"
)

// dumpRequest asks for the binlog, on behalf of the replica with a server id.
type dumpRequest func(conn *client.Conn, serverID uint32) error

// firstEventOffset is where a binlog file's first event begins.
const firstEventOffset = 4

// requestFrom asks for the log from a point. A request has 32 bits for the
// offset, so for a point beyond 4 GiB it asks for the file from its start.
func requestFrom(at coordinates) dumpRequest {
	if at.offset < firstEventOffset || at.offset > math.MaxUint32 {
		at.offset = firstEventOffset
	}
	return func(conn *client.Conn, serverID uint32) error {
		return sendCommand(conn, gomysql.COM_BINLOG_DUMP, uint32(at.offset), noFlags, serverID, []byte(at.file))
	}
}

// requestAfter asks for the transactions that are not in a set.
func requestAfter(conn *client.Conn, serverID uint32, flavor string, set gomysql.GTIDSet) error {
	if flavor == gomysql.MariaDBFlavor {
		if _, err := conn.Execute(fmt.Sprintf("SET @slave_connect_state = '%s', @slave_gtid_strict_mode = 1", set)); err != nil {
			return err
		}
		return requestFrom(coordinates{})(conn, serverID)
	}
	const noFileName = uint32(0)
	encoded := set.Encode()
	return sendCommand(conn, gomysql.COM_BINLOG_DUMP_GTID, noFlags, serverID, noFileName, uint64(firstEventOffset), uint32(len(encoded)), encoded)
}

// register lists the connection in SHOW REPLICAS, so that an administrator can tell who is reading.
func register(conn *client.Conn, serverID uint32) error {
	const host = "tailrace"
	var unused [12]byte // a user, a password, a port, a rank and the source's id
	if err := sendCommand(conn, gomysql.COM_REGISTER_SLAVE, serverID, uint8(len(host)), []byte(host), unused); err != nil {
		return err
	}
	_, err := conn.ReadOKPacket()
	return err
}

const noFlags = uint16(0)

// sendCommand sends a command with its fields, which are bytes or numbers of a fixed size.
func sendCommand(conn *client.Conn, command byte, fields ...any) (err error) {
	packet := []byte{0, 0, 0, 0, command} // WritePacket fills in the first four bytes
	for _, field := range fields {
		if packet, err = binary.Append(packet, binary.LittleEndian, field); err != nil {
			return err
		}
	}
	conn.ResetSequence()
	return conn.WritePacket(packet)
}
