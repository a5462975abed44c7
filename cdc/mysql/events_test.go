package mysql

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"testing"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
)

func TestPayloadsOfEverySizeAreReadWhole(t *testing.T) {
	const buffer = 64
	var wire []byte
	var payloads [][]byte
	for i, size := range []int{0, 1, buffer - 1, buffer, buffer + 1, gomysql.MaxPayloadLen, 3, gomysql.MaxPayloadLen + 1, 2} {
		payload := bytes.Repeat([]byte{byte(i), 1, 2}, size/3+1)[:size]
		payloads = append(payloads, payload)
		for packet := gomysql.MaxPayloadLen; packet == gomysql.MaxPayloadLen; payload = payload[packet:] {
			packet = min(len(payload), packet)
			wire = append(binary.LittleEndian.AppendUint32(wire, uint32(packet)), payload[:packet]...)
		}
	}
	in := bufio.NewReaderSize(bytes.NewReader(append(wire, 9, 0, 0, 0, 1)), buffer)
	for _, want := range payloads {
		got, err := readPayload(in)
		require.NoError(t, err)
		require.True(t, bytes.Equal(want, got), "%d bytes", len(want))
	}
	_, err := readPayload(in)
	require.ErrorIs(t, err, io.EOF, "the last is cut short")
}

func TestTheSameWrongChecksumTwiceIsAGap(t *testing.T) {
	raw := frame(replication.XID_EVENT, []byte("12345678...."))
	end := len(raw) - crc32.Size
	binary.LittleEndian.PutUint32(raw[end:], crc32.ChecksumIEEE(raw[:end]))
	events := eventReader{checksummed: true}
	event, err := events.decode(raw)
	require.NoError(t, err)
	require.Equal(t, &replication.GenericEvent{Data: []byte("12345678")}, event.Event)

	d := dump{source: &Source{}}
	read := func() error {
		_, err := events.decode(raw)
		require.ErrorContains(t, err, "wrong checksum")
		return d.explain(err)
	}
	raw[end-1]++
	require.False(t, cdc.IsGap(read()), "it may have been damaged on its way")
	raw[end-1]++
	require.False(t, cdc.IsGap(read()), "other damage is not in the file either")
	require.True(t, cdc.IsGap(read()))
}
