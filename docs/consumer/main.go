// Command consumer prints a source's changes, and goes on where it stopped. It takes a NATS URL and a source's name.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

type event struct {
	Op         string
	Key, After json.RawMessage
	Source     struct{ Table string }
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: consumer NATS_URL SOURCE")
	}
	log.Fatal(consume(os.Args[1], os.Args[2]))
}

func consume(url, source string) error {
	conn, err := nats.Connect(url, nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	consumer, err := js.CreateOrUpdateConsumer(context.Background(), "CDC_"+source, jetstream.ConsumerConfig{
		Durable:       "example",
		FilterSubject: "cdc." + source + ".>",
		MaxAckPending: 1, // keeps the order even when a message is delivered again
	})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages()
	if err != nil {
		return err
	}
	for {
		msg, err := messages.Next()
		if err != nil {
			return err
		}
		var change event
		if err := json.Unmarshal(msg.Data(), &change); err != nil {
			return err
		}
		fmt.Printf("%s %s %s %s\n", change.Op, change.Source.Table, change.Key, change.After)
		if err := msg.Ack(); err != nil {
			return err
		}
	}
}
