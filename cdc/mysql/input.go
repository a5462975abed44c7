package mysql

import "errors"

var errMalformed = errors.New("the data is cut short or malformed")

// input reads binary data from the front. Past the end it gives
// zeros and sets failed, so that a decoder has to check only once.
type input struct {
	rest   []byte
	failed bool
}

func (in *input) take(n int) []byte {
	if n < 0 || n > len(in.rest) {
		in.rest, in.failed = nil, true
		return nil
	}
	taken := in.rest[:n:n]
	in.rest = in.rest[n:]
	return taken
}

// int reads a little-endian number of n bytes.
func (in *input) int(n int) int { return int(littleEndian(in.take(n))) }

// packed reads a length-encoded integer.
func (in *input) packed() int {
	switch first := in.int(1); first {
	case 0xfc:
		return in.int(2)
	case 0xfd:
		return in.int(3)
	case 0xfe:
		return in.int(8)
	default:
		return first
	}
}

func (in *input) err() error {
	if in.failed {
		return errMalformed
	}
	return nil
}

func littleEndian(data []byte) (n uint64) {
	for i, b := range data {
		n |= uint64(b) << (8 * i)
	}
	return n
}

func bigEndian(data []byte) (n uint64) {
	for _, b := range data {
		n = n<<8 | uint64(b)
	}
	return n
}

// signed reads a little-endian number in two's complement.
func signed(data []byte) int64 {
	unused := 64 - 8*len(data)
	return int64(littleEndian(data)<<unused) >> unused
}

func bitmapSize(bits int) int { return (bits + 7) / 8 }

func bitSet(bitmap []byte, i int) bool { return bitmap[i/8]&(1<<(i%8)) != 0 }
