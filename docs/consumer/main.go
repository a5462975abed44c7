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
	Parts      uint64
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: consumer NATS_URL SOURCE")
	}
	log.Fatal(consume(context.Background(), os.Args[1], os.Args[2]))
}

func consume(ctx context.Context, url, source string) error {
	conn, err := nats.Connect(url, nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	stream, err := js.Stream(ctx, "CDC_"+source)
	if err != nil {
		return err
	}
	consumer, err := stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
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
		change, err := decode(ctx, stream, msg)
		if err != nil {
			return err
		}
		fmt.Printf("%s %s %s %s\n", change.Op, change.Source.Table, change.Key, change.After)
		if err := msg.Ack(); err != nil {
			return err
		}
	}
}

// decode reads an event. A large one is a stub, and its JSON is in the Parts messages before it.
func decode(ctx context.Context, stream jetstream.Stream, msg jetstream.Msg) (change event, err error) {
	if err := json.Unmarshal(msg.Data(), &change); err != nil || change.Parts == 0 {
		return change, err
	}
	stub, err := msg.Metadata()
	if err != nil {
		return change, err
	}
	var whole []byte
	for seq := stub.Sequence.Stream - change.Parts; seq < stub.Sequence.Stream; seq++ {
		part, err := stream.GetMsg(ctx, seq)
		if err != nil {
			return change, err
		}
		whole = append(whole, part.Data...)
	}
	err = json.Unmarshal(whole, &change)
	return change, err
}
