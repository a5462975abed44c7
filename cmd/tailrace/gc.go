package main

import (
	"os"
	"runtime/debug"
)

// ballast is never touched, so it takes no memory, but the collector counts it as live.
var ballast []byte //nolint:unused // it only has to stay reachable

// tuneCollector lets the heap grow by 16 MB plus half of what is live, unless GOGC is set. With Go's default,
// capture's tiny heap is collected hundreds of times a second, and a large crawl index takes twice its size.
func tuneCollector() {
	if os.Getenv("GOGC") == "" {
		ballast = make([]byte, 32<<20)
		debug.SetGCPercent(50)
	}
}

// tuneCollectorForBatch returns to Go's default, which collects half as often. That suits a command that ends soon, and whose heap only grows.
func tuneCollectorForBatch() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(100)
	}
}
