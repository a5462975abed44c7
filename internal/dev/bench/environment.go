package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/tailrace/tailrace/internal/dev/child"
)

// ctx never ends: on Ctrl-C this process just dies, and package child clears up after it.
var ctx = context.Background()

// environment owns the servers, processes and files of a scenario, or of one run.
type environment struct {
	size     int
	cleanups []func()
}

func (r *environment) onClose(cleanup func()) { r.cleanups = append(r.cleanups, cleanup) }

// close runs the cleanups, newest first. It may be called more than once.
func (r *environment) close() {
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	r.cleanups = nil
}

// inner returns an environment that can be closed before this one.
func (r *environment) inner() *environment {
	inner := &environment{size: r.size}
	r.onClose(inner.close)
	return inner
}

// file returns a path in a new temporary directory.
func (r *environment) file(name string) string {
	dir, remove, err := child.TempDir("tailrace-bench-")
	check(err)
	r.onClose(remove)
	return filepath.Join(dir, name)
}

var names atomic.Int64

// uniqueName is for what runs may not share on a server: slots, publications and databases.
func uniqueName() string { return fmt.Sprint("run", names.Add(1)) }
