package main

import (
	"github.com/tailrace/tailrace/processors"
	"github.com/tailrace/tailrace/processors/crawl"
	"github.com/tailrace/tailrace/processors/identity"
	"github.com/tailrace/tailrace/sinks/pgcopy"
	"github.com/tailrace/tailrace/sinks/webhook"
)

// kinds lists every kind of processor and sink. A new one needs a line here, and no other change to the commands.
var kinds = []processors.Kind{
	identity.ProcessorKind,
	crawl.ProcessorKind,
	webhook.ProcessorKind,
	pgcopy.ProcessorKind,
}
