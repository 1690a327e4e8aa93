// Wiring gives services what only this package knows.
package main

import (
	"crypto/rand"
	"os"
	"time"

	"example.com/shop/faulty"
	"example.com/shop/ledger"
	"example.com/shop/sound"
)

func main() {
	faulty.New(time.Now, ledger.OnDisk(), os.Stderr, rand.Reader)
	sound.New()
	ledger.Print(os.Stdout, 1)
}
