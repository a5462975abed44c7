// Command tailrace captures database changes into NATS JetStream and runs the processors that consume them.
//
// A command's file is named after it, and holds its flags and output. root.go lists the
// commands, app.go builds what they share from the config, and kinds.go lists the processors.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// Exit codes beyond 0 for success and 1 for any other failure.
const (
	exitBehind      = 2 // `wait` timed out, or `status` or `verify` found a problem
	exitDeadLetters = 3
)

// exitError is a failure with an exit code of its own.
type exitError struct {
	code int
	error
}

func main() {
	tuneCollector()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	err := newRoot().ExecuteContext(ctx)
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "tailrace:", err)
	if exit, ok := errors.AsType[exitError](err); ok {
		os.Exit(exit.code)
	}
	os.Exit(1)
}
