package main

import (
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/internal/dev/child"
)

// natsRole, as the first argument, makes this program nats-server, of the version that tailrace embeds.
const natsRole = "nats-server"

func serveNATS(args []string) {
	options := must(server.ConfigureOptions(flag.NewFlagSet(natsRole, flag.ExitOnError), args, nil, nil, nil))
	s := must(server.NewServer(options))
	s.ConfigureLogger()
	s.Start()
	s.WaitForShutdown()
}

// natsServers is where one run publishes.
type natsServers struct {
	url     string
	section string // of tailrace's configuration
	js      jetstream.JetStream
}

// embeddedNATS stands for the server that `run` will start.
func (r *environment) embeddedNATS() *natsServers {
	addr := must(child.FreeAddr())
	return &natsServers{url: "nats://" + secret + "@" + addr, section: fmt.Sprintf("{listen: %q}", addr)}
}

// outsideNATS starts a server with default settings, or a cluster of them.
func (r *environment) outsideNATS(nodes int) *natsServers {
	var urls, routes []string
	for range nodes {
		routes = append(routes, "nats://"+must(child.FreeAddr()))
	}
	var last *process
	for _, route := range routes {
		addr := must(child.FreeAddr())
		host, port, _ := net.SplitHostPort(addr)
		args := []string{natsRole, "--jetstream", "--store_dir", r.file("store"), "--addr", host, "--port", port, "--name", port}
		if nodes > 1 {
			args = append(args, "--cluster_name", "bench", "--cluster", route, "--routes", strings.Join(routes, ","))
		}
		last = r.start(exec.Command(must(os.Executable()), args...))
		urls = append(urls, "nats://"+addr)
	}
	n := &natsServers{url: strings.Join(urls, ",")}
	n.section = fmt.Sprintf("{url: %q, replicas: %d}", n.url, nodes)
	n.connect(r, last)
	last.await("NATS can place a stream", func() bool {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err := n.js.CreateStream(ctx, jetstream.StreamConfig{Name: "probe", Replicas: nodes})
		return err == nil && n.js.DeleteStream(ctx, "probe") == nil
	})
	return n
}

// connect waits for the server that runs in host, unless there is a connection already.
func (n *natsServers) connect(r *environment, host *process) {
	host.await("NATS is up", func() bool {
		if n.js != nil {
			return true
		}
		conn, err := nats.Connect(n.url)
		if err == nil {
			r.onClose(conn.Close)
			n.js = must(jetstream.New(conn))
		}
		return err == nil
	})
}

// eventSubjects leaves out tailrace's bookkeeping messages.
const eventSubjects = "cdc.>"

// awaitEvents waits until the reader has stored exactly the wanted number of events in a stream,
// and returns the time since the first. It asks the server for its counts, and reads no messages.
func (n *natsServers) awaitEvents(reader *process, name string, want int) time.Duration {
	var (
		stream jetstream.Stream
		stored int
	)
	reader.await("the stream exists", func() bool {
		stream, _ = n.js.Stream(ctx, name)
		return stream != nil
	})
	reader.await("the stream holds every event", func() bool {
		stored = 0
		for _, count := range must(stream.Info(ctx, jetstream.WithSubjectFilter(eventSubjects))).State.Subjects {
			stored += int(count)
		}
		return stored >= want
	})
	end := time.Now()
	if stored > want {
		failf("the stream holds %d events for %d changes", stored, want)
	}
	return end.Sub(must(stream.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(eventSubjects))).Time)
}
