package hugepage

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

func TestOnlyALargeBufferIsRoundedUp(t *testing.T) {
	for n, capacity := range map[int]int{0: 0, MinBytes - 1: MinBytes - 1, MinBytes: pageBytes, pageBytes: pageBytes, pageBytes + 1: 2 * pageBytes} {
		b := Bytes(n)
		require.Equal(t, [2]int{n, capacity}, [2]int{len(b), cap(b)})
		require.Equal(t, capacity, bytes.Count(b[:capacity], []byte{0}))
	}
}

func TestALargeBufferIsAlignedAndAdvised(t *testing.T) {
	if _, err := os.Stat("/sys/kernel/mm/transparent_hugepage"); err != nil {
		t.Skip("this kernel has no transparent huge pages")
	}
	b := Bytes(MinBytes)
	defer runtime.KeepAlive(b)
	address := uintptr(unsafe.Pointer(&b[0]))
	require.Zero(t, address%pageBytes)

	mappings, err := os.ReadFile("/proc/self/smaps")
	require.NoError(t, err)
	var inside bool
	var flags []string
	for line := range strings.Lines(string(mappings)) {
		var from, to uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &from, &to); err == nil {
			inside = from <= address && address+pageBytes <= to
		} else if inside && strings.HasPrefix(line, "VmFlags:") {
			flags = strings.Fields(line)
		}
	}
	require.Contains(t, flags, "hg")
}
