package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Sink delivers one source's rows: to a PostgreSQL copy or to a webhook. Exactly one of Postgres and Webhook is set.
type Sink struct {
	// Name is the sink's key in the file, and its name as a consumer.
	Name string `yaml:"-"`
	// Source may be left out of a config that has only one.
	Source string `yaml:"source"`
	// Tables holds names and patterns. Empty means all of the source's tables.
	Tables []Table `yaml:"tables"`

	// Postgres is the URL of the database that holds the copy.
	Postgres string `yaml:"postgres"`
	// Schema holds all of the copy's tables. When empty, each is in a schema named as its own schema or database.
	Schema string `yaml:"schema"`

	Webhook `yaml:",squash"`

	// AnalyticsSchema is the schema of analytics' tables, if the URL in identity.analytics names the copy's database.
	AnalyticsSchema string `yaml:"-"`

	source *Source
}

// SinkList returns the sinks in the order of their names.
func (c *Config) SinkList() (sinks []*Sink) {
	for _, name := range slices.Sorted(maps.Keys(c.Sinks)) {
		sinks = append(sinks, c.Sinks[name])
	}
	return sinks
}

// Sinks returns the sinks that follow the source.
func (s *Source) Sinks() []*Sink { return s.sinks }

// Wants reports whether the sink delivers a table. It does not if the source
// no longer captures it, although the stream's history may still have its rows.
func (s *Sink) Wants(schema, name string) bool {
	_, captured := s.source.Table(schema, name)
	return captured && s.Lists(schema, name)
}

// Lists reports whether the sink's own list of tables stands for one.
func (s *Sink) Lists(schema, name string) bool {
	return len(s.Tables) == 0 || s.source.Matches(s.Tables, schema, name)
}

// SharesDatabase reports whether two PostgreSQL copies have URLs with the same host, port and database.
func (s *Sink) SharesDatabase(other *Sink) bool {
	return databaseOf(s.Postgres) == databaseOf(other.Postgres)
}

func (c *Config) completeSinks() error {
	for _, name := range slices.Sorted(maps.Keys(c.Sinks)) {
		c.Sinks[name] = cmp.Or(c.Sinks[name], &Sink{})
		if err := c.Sinks[name].complete(name, c); err != nil {
			return fmt.Errorf("sinks.%s: %w", name, err)
		}
	}
	return nil
}

func (s *Sink) complete(name string, c *Config) (err error) {
	s.Name = name
	if !sourceName.MatchString(name) {
		return errors.New("a sink's name must start with a letter and hold at most 32 lower-case letters, digits, _ and -")
	}
	if s.Source == "" && len(c.Sources) == 1 {
		s.Source = c.SourceNames()[0]
	}
	if s.source, err = c.Source(s.Source); err != nil {
		return err
	}
	if err := s.completeTables(); err != nil {
		return err
	}
	s.source.sinks = append(s.source.sinks, s)
	switch {
	case s.Postgres != "" && s.URL != "":
		return errors.New("both postgres and webhook are set; make two sinks of it")
	case s.Postgres != "" && s.hasWebhookOptions():
		return errors.New("secret, headers, timeout, max_events and cascades apply to a webhook, and this sink has postgres; remove them")
	case s.Postgres != "":
		s.hideFromPatterns()
		if c.Identity != nil && databaseOf(c.Identity.Analytics) == databaseOf(s.Postgres) {
			s.AnalyticsSchema = schemaOf(c.Identity.Analytics)
		}
		return checkPostgresURL("postgres", s.Postgres)
	case s.URL == "":
		return errors.New("it has no destination; set postgres to a database's URL, or webhook to an endpoint's")
	case s.Schema != "":
		return errors.New("schema applies to postgres, and this sink has a webhook; to choose a schema's tables, write tables: [\"SCHEMA.*\"]")
	}
	return s.Webhook.complete()
}

func (s *Sink) completeTables() error {
	if s.Tables != nil && len(s.Tables) == 0 {
		return errors.New("tables is empty; list some, or remove the key to deliver them all")
	}
	for i := range s.Tables {
		table := &s.Tables[i]
		table.splitName()
		if table.Include != nil || table.Exclude != nil {
			return fmt.Errorf("table %s has include or exclude, which a sink cannot have; choose its columns in sources.%s.tables", table, s.Source)
		}
		if table.IsPattern() {
			continue
		}
		captured, found := s.source.find(*table)
		if !found {
			return s.source.notCaptured("tables", *table)
		}
		table.Schema = captured.Schema
	}
	return nil
}
