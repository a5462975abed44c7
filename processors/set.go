package processors

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// CapturePart is the name by which `run --only` selects the capture of every source.
const CapturePart = "capture"

// Set is all the processors of one config.
type Set struct {
	All   []*Processor
	kinds []Kind
}

// Open builds the processors that the config describes, without connecting.
func Open(ctx context.Context, kinds []Kind, env Env) (Set, error) {
	set := Set{kinds: kinds}
	for _, kind := range kinds {
		opened, err := kind.Open(ctx, env)
		if set.All = append(set.All, opened...); err != nil {
			set.Close()
			return Set{}, err
		}
	}
	taken := map[string]bool{CapturePart: true}
	for _, consumer := range set.Consumers() {
		if taken[consumer.Name] {
			set.Close()
			return Set{}, fmt.Errorf("sinks.%s: tailrace has a part of that name already; give the sink another", consumer.Name)
		}
		taken[consumer.Name] = true
	}
	return set, nil
}

// Close closes every processor.
func (s Set) Close() {
	for _, processor := range s.All {
		processor.Close()
	}
}

// Consumers returns the consumers of all processors.
func (s Set) Consumers() (consumers []*Consumer) {
	for _, processor := range s.All {
		consumers = append(consumers, processor.Consumers...)
	}
	return consumers
}

// Followers names the consumers that follow a source's stream.
func (s Set) Followers(source string) (names []string) {
	for _, consumer := range s.Consumers() {
		if slices.Contains(consumer.Sources, source) {
			names = append(names, consumer.Name)
		}
	}
	return names
}

// Names lists the configured consumers, and those that a section missing from the config would add.
func (s Set) Names() []string {
	names := ConsumerNames(s.kinds)
	for _, consumer := range s.Consumers() {
		if !slices.Contains(names, consumer.Name) {
			names = append(names, consumer.Name)
		}
	}
	return names
}

// ConsumerNames lists the consumers whose names are known without a config.
func ConsumerNames(kinds []Kind) (names []string) {
	for _, kind := range kinds {
		names = append(names, kind.Consumers...)
	}
	return names
}

// Consumer returns the consumer that a user named, or an error that says why there is none.
func (s Set) Consumer(name string) (*Consumer, error) {
	for _, consumer := range s.Consumers() {
		if consumer.Name == name {
			return consumer, nil
		}
	}
	for _, kind := range s.kinds {
		if slices.Contains(kind.Consumers, name) {
			return nil, kind.Missing()
		}
	}
	return nil, fmt.Errorf("there is no consumer %q; there are %s", name, strings.Join(s.Names(), ", "))
}

// Missing is the error of a command that needs the kind's section when the config has none.
func (k Kind) Missing() error {
	return fmt.Errorf("the config has no %s section; `tailrace init -c -` shows one", k.Section)
}
