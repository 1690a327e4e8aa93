package log

import "hash/crc32"

// combineBytes is the size from which it is cheaper to derive a record's share of its body's checksum than to read
// the record again.
const combineBytes = 16 << 10

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// seed starts a checksum that is valid only at this offset in this use of a file.
func (s salt) seed(offset int64) uint32 {
	x := uint64(s) ^ uint64(offset)
	return uint32(x) ^ uint32(x>>32)
}

func (s salt) sum(offset int64, b []byte) uint32 { return crc32.Update(s.seed(offset), castagnoli, b) }

// sumRecords equals sum for a body of records whose own checksums are right, and does not read the large ones.
//
// A CRC is linear: two sums of the same bytes differ by the difference of their seeds, shifted by the bytes' length.
func (s salt) sumRecords(offset int64, body []byte) uint32 {
	sum, summed := s.seed(offset), 0
	var e Entry
	for at := 0; len(body)-at >= combineBytes && parseRecord(body[at:], &e); {
		size := int(recordSize(e.Data))
		if size >= combineBytes {
			sum = crc32.Update(sum, castagnoli, body[summed:at+4])
			sum = le.Uint32(body[at:]) ^ shiftSum(sum^s.seed(offset+int64(at)), size-4)
			summed = at + size
		}
		at += size
	}
	return crc32.Update(sum, castagnoli, body[summed:])
}

// byteShifts[i] is x to the power of 8<<i. As in a CRC, the highest bit of a polynomial is its constant term.
var byteShifts = func() (powers [31]uint32) {
	powers[0] = 1 << (31 - 8)
	for i := 1; i < len(powers); i++ {
		powers[i] = multiply(powers[i-1], powers[i-1])
	}
	return powers
}()

// shiftSum multiplies by x to the power of 8n, which is what n zero bytes do to a CRC's register.
func shiftSum(sum uint32, n int) uint32 {
	for i := 0; n > 0; i, n = i+1, n>>1 {
		if n&1 != 0 {
			sum = multiply(sum, byteShifts[i])
		}
	}
	return sum
}

// multiply works modulo the CRC's polynomial.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ crc32.Castagnoli*(b&1)
	}
	return product
}
