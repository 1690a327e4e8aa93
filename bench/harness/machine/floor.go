package machine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	smallWrite = 4 << 10
	largeWrite = 256 << 10
	fileBytes  = 16 << 20
	writers    = 3
	pingBytes  = 64
)

// Floor is what no replicated log on this machine can beat. Files are overwritten in place, as recycled
// segments are, so a sync has no metadata to write.
type Floor struct {
	// Sync is a write of 4 KiB and an fdatasync.
	Sync Timing `json:"fdatasync"`
	// DiskMBPerSecond is the total of three writers that each sync every 256 KiB.
	DiskMBPerSecond float64 `json:"disk_mb_per_second"`
	// Loopback is a TCP round trip of 64 bytes between two goroutines.
	Loopback Timing `json:"loopback_round_trip"`
}

// Timing is in microseconds.
type Timing struct {
	P50 float64 `json:"p50_us"`
	P99 float64 `json:"p99_us"`
}

func (f Floor) String() string {
	return fmt.Sprintf("fdatasync %.0f µs (p99 %.0f), three writers %.0f MB/s in all, loopback round trip %.0f µs (p99 %.0f)",
		f.Sync.P50, f.Sync.P99, f.DiskMBPerSecond, f.Loopback.P50, f.Loopback.P99)
}

// MeasureFloor spends the given time on each of the three measurements.
func MeasureFloor(ctx context.Context, dir string, each time.Duration) (floor Floor, err error) {
	files := make([]*os.File, writers)
	for i := range files {
		if files[i], err = writtenFile(dir); err != nil {
			return Floor{}, err
		}
		defer files[i].Close()
	}
	syncs, err := repeat(ctx, each, overwriter(files[0], smallWrite))
	if err != nil {
		return Floor{}, err
	}
	floor.Sync = timing(syncs)
	if floor.DiskMBPerSecond, err = bandwidth(ctx, files, each); err != nil {
		return Floor{}, err
	}
	floor.Loopback, err = roundTrip(ctx, each)
	return floor, err
}

// writtenFile has no name, so nothing is left behind however the process ends.
func writtenFile(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "lockstep-bench-")
	if err != nil {
		return nil, err
	}
	err = os.Remove(file.Name())
	// Page by page, or the kernel may cache the file in large folios, which make a small write dear.
	for page, at := make([]byte, smallWrite), 0; at < fileBytes && err == nil; at += smallWrite {
		_, err = file.Write(page)
	}
	if err = errors.Join(err, file.Sync()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func overwriter(file *os.File, size int64) func() error {
	block, at := make([]byte, size), int64(0)
	_, _ = rand.Read(block) // it never fails
	return func() error {
		if _, err := file.WriteAt(block, at); err != nil {
			return err
		}
		at = (at + size) % fileBytes
		return syncData(file)
	}
}

func bandwidth(ctx context.Context, files []*os.File, duration time.Duration) (float64, error) {
	writes, errs := make([][]time.Duration, len(files)), make([]error, len(files))
	var writing sync.WaitGroup
	start := time.Now()
	for i, file := range files {
		writing.Go(func() { writes[i], errs[i] = repeat(ctx, duration, overwriter(file, largeWrite)) })
	}
	writing.Wait()
	elapsed := time.Since(start)
	return float64(len(slices.Concat(writes...))) * largeWrite / 1e6 / elapsed.Seconds(), errors.Join(errs...)
}

func roundTrip(ctx context.Context, duration time.Duration) (Timing, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return Timing{}, err
	}
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return Timing{}, err
	}
	var echoing sync.WaitGroup
	defer echoing.Wait()
	defer near.Close()
	far, err := listener.Accept()
	if err != nil {
		return Timing{}, err
	}
	echoing.Go(func() {
		defer far.Close()
		for ping, err := make([]byte, pingBytes), error(nil); err == nil; {
			_, err = io.ReadFull(far, ping)
			if err == nil {
				_, err = far.Write(ping)
			}
		}
	})
	ping := make([]byte, pingBytes)
	trips, err := repeat(ctx, duration, func() error {
		if _, err := near.Write(ping); err != nil {
			return err
		}
		_, err := io.ReadFull(near, ping)
		return err
	})
	if err != nil {
		return Timing{}, err
	}
	return timing(trips), nil
}

// repeat times do, once at least.
func repeat(ctx context.Context, duration time.Duration, do func() error) (times []time.Duration, err error) {
	for start := time.Now(); len(times) == 0 || time.Since(start) < duration; {
		before := time.Now()
		if err := errors.Join(do(), ctx.Err()); err != nil {
			return nil, err
		}
		times = append(times, time.Since(before))
	}
	return times, nil
}

func timing(times []time.Duration) Timing {
	slices.Sort(times)
	at := func(percent int) float64 { return float64(times[len(times)*percent/100]) / float64(time.Microsecond) }
	return Timing{P50: at(50), P99: at(99)}
}
