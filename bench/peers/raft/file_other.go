//go:build !linux

package main

import "os"

func openUncached(path string) (*os.File, error) { return os.Create(path) }

func syncData(file *os.File) error { return file.Sync() }
