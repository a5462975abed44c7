// Package crawl verifies crawls across two MySQL databases. The console has a record for each crawl
// that was requested, and the analyzer a row for each page that was crawled. A Crawling record becomes
// Success once the analyzer has a row with the same key that was crawled after the record was queued.
//
// There are four data types: products, their reviews, categories and search queries. In this package a review is always a
// shop's product review. A temporary row is one that the analyzer may delete right after writing it, and that still counts.
//
// Every Crawling record is held in an index. A new record is first indexed and then looked up in the
// analyzer, and each new analyzer row is matched against the index, so it does not matter which comes first.
// The index may be out of date. That is safe, because the update compares the record's status, time and key again.
//
// A matcher (matcher.go) finds the verified records, and its writer (writer.go) marks them. The verifier
// (verifier.go) feeds a matcher from the streams; a pass (pass.go) and a replay (replay.go) feed one without following them.
package crawl

import (
	"context"
	"errors"
	"fmt"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
	"github.com/tailrace/tailrace/sinks/slack"
)

// Name is the verifier's name as a part, a lease and a consumer.
const Name = "crawl"

// Job is crawl verification as configured, with its connections to both databases.
type Job struct {
	cfg      *config.Crawl
	console  *console.Console
	analyzer *mysqldb.DB
	slack    *slack.Notifier
	// streamBytes is the size limit of a stream. A full stream holds capture back.
	streamBytes int64
}

// Open prepares the job of a config that has a crawl section, without connecting. The notifier may be nil.
func Open(cfg *config.Config, notifier *slack.Notifier) (*Job, error) {
	zones := mysqldb.Zones{Datetime: cfg.Crawl.AnalyzerZone.Location, Timestamp: cfg.Crawl.AnalyzerTimestampZone.Location}
	analyzer, err := mysqldb.Open(cfg.Sources[cfg.Crawl.Analyzer].URL, zones)
	if err != nil {
		return nil, fmt.Errorf("sources.%s.url: %w", cfg.Crawl.Analyzer, err)
	}
	records, err := console.Open(cfg.Sources[cfg.Crawl.Console].URL, cfg.Crawl)
	if err != nil {
		return nil, errors.Join(err, analyzer.Close())
	}
	return &Job{cfg: cfg.Crawl, console: records, analyzer: analyzer, slack: notifier, streamBytes: int64(cfg.NATS.MaxBytes)}, nil
}

// Close closes the connections.
func (j *Job) Close() error { return errors.Join(j.console.Close(), j.analyzer.Close()) }

// alert sends an error to Slack and returns it. An error caused by the end of ctx is not sent.
func (j *Job) alert(ctx context.Context, err error) error {
	if err != nil && ctx.Err() == nil {
		j.slack.Alert("crawl verification", err.Error())
	}
	return err
}
