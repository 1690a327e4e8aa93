package disk

import "sync"

// Mutex is for a lock that is held while a disk or a socket is waited for. A wait for a sync.Mutex stops the clock of
// testing/synctest, so a slow one could not be simulated under one. A wait for this lock does not.
//
// The zero value is unlocked. Readers share it, and a writer that waits does not keep new readers out.
type Mutex struct {
	mu       sync.Mutex
	released sync.Cond
	locked   bool
	readers  int
}

// Lock waits until nobody holds the lock.
func (m *Mutex) Lock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.locked || m.readers > 0 {
		m.wait()
	}
	m.locked = true
}

// TryLock reports whether it has taken the lock, for which it does not wait.
func (m *Mutex) TryLock() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.locked || m.readers > 0 {
		return false
	}
	m.locked = true
	return true
}

// Unlock undoes Lock, or a TryLock that has succeeded.
func (m *Mutex) Unlock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.locked {
		panic("disk: Unlock of a Mutex that is not locked")
	}
	m.locked = false
	m.released.Broadcast()
}

// RLock waits until no writer holds the lock.
func (m *Mutex) RLock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.locked {
		m.wait()
	}
	m.readers++
}

// RUnlock undoes RLock.
func (m *Mutex) RUnlock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.readers == 0 {
		panic("disk: RUnlock of a Mutex that has no reader")
	}
	m.readers--
	m.released.Broadcast()
}

func (m *Mutex) wait() {
	if m.released.L == nil {
		m.released.L = &m.mu
	}
	m.released.Wait()
}
