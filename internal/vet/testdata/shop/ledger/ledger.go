// Package ledger is called from services in other packages.
package ledger

import (
	"fmt"
	"io"
	"os"
	"time"
)

type Store interface{ Save(string) }

type disk struct{}

func (disk) Save(s string) { os.WriteFile("ledger", []byte(s), 0o600) } // want io

func OnDisk() Store { return disk{} }

type Journal struct{ entries [][]byte }

func (j *Journal) Note(entry []byte) { j.entries = append(j.entries, entry) } // want borrowed

func Stamp() time.Time { return time.Now() } // want clock

func Unused() time.Time { return time.Now() }

type Printer struct{ Out io.Writer }

func Print(w io.Writer, n int) { (&Printer{w}).print(n) }

func (p *Printer) print(n int) { fmt.Fprintln(p.Out, n) }
