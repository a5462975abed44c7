// Package parallel spreads a loop over the machine's cores.
package parallel

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// chunk is how many steps a goroutine takes at a time. A loop of no more steps starts no goroutine.
const chunk = 128

// For calls step with each number from 0 to n-1, in any order and several at a time.
// If a step panics, For panics in its caller's goroutine, where that can be recovered.
func For(n int, step func(i int)) {
	if n <= chunk {
		for i := range n {
			step(i)
		}
		return
	}
	var (
		taken   atomic.Int64
		failure atomic.Pointer[string]
		workers sync.WaitGroup
	)
	for range min(runtime.GOMAXPROCS(0), n/chunk+1) {
		workers.Go(func() {
			defer func() {
				if cause := recover(); cause != nil {
					failure.Store(new(fmt.Sprintf("%v\n%s", cause, debug.Stack())))
				}
			}()
			for end := 0; end < n; {
				end = int(taken.Add(chunk))
				for i := end - chunk; i < min(end, n); i++ {
					step(i)
				}
			}
		})
	}
	workers.Wait()
	if message := failure.Load(); message != nil {
		panic(*message)
	}
}

// Map returns convert's result for each item, in the items' order. It calls convert as For calls step.
func Map[T, R any](items []T, convert func(T) R) []R {
	results := make([]R, len(items))
	For(len(items), func(i int) { results[i] = convert(items[i]) })
	return results
}
