// Package crawl verifies crawls: a Crawling console record becomes Success once the
// analyzer has a row with the same key that was crawled after the record was queued.
//
// Every Crawling record is held in an index. A record is indexed first and looked up in
// the analyzer second, and each analyzer change is matched against the index, so the two
// meet whichever comes first. The index may be out of date; the update that follows a
// match checks again, and changes nothing if the record has moved on.
package crawl

import (
	"context"
	"errors"
	"fmt"

	"github.com/tailrace/tailrace/cdc"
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
	// streamBytes is the size at which a stream holds capture back.
	streamBytes int64
}

// Open prepares the job of a config that has a crawl section, without connecting. The notifier may be nil.
func Open(cfg *config.Config, notifier *slack.Notifier) (*Job, error) {
	analyzer, err := mysqldb.Open(cfg.Sources[cfg.Crawl.Analyzer].URL, cfg.Crawl.AnalyzerZone.Location)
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

const alertSubject = "crawl verification"

// alert tells Slack of an error, unless it comes of being stopped, and returns it.
func alert(ctx context.Context, notifier *slack.Notifier, err error) error {
	if err != nil && ctx.Err() == nil {
		notifier.Alert(alertSubject, err.Error())
	}
	return err
}

// lane is one data type: its two tables, and what the join knows about them.
type lane struct {
	name    string
	records *console.Table
	rows    *analyzerTable
	tally   *tally

	index *index
}

func (j *Job) describe(ctx context.Context, dataType *config.CrawlType) (*lane, error) {
	records, err := j.console.Table(ctx, dataType)
	if err != nil {
		return nil, fmt.Errorf("console: %w", err)
	}
	rows, err := describeAnalyzer(ctx, j.analyzer, dataType)
	if err != nil {
		return nil, fmt.Errorf("analyzer: %w", err)
	}
	return &lane{name: dataType.Name, records: records, rows: rows, tally: newTally(dataType.Name), index: newIndex()}, nil
}

// lanes describes the data types, and fails if a table does not fit the config.
func (j *Job) lanes(ctx context.Context, dataTypes []*config.CrawlType) ([]*lane, error) {
	var lanes []*lane
	for _, dataType := range dataTypes {
		l, err := j.describe(ctx, dataType)
		if err != nil {
			return nil, err
		}
		if err := cdc.Refusal(j.mapping(l)); err != nil {
			return nil, err
		}
		if products := l.records.Products; products != nil {
			if err := cdc.Refusal(products.Findings); err != nil {
				return nil, err
			}
		}
		lanes = append(lanes, l)
	}
	return lanes, nil
}
