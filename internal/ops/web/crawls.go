package web

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors/crawl"
)

const (
	// casesPerPage is small because each record's near misses take queries of their own.
	casesPerPage = 20
	// lastCasePage keeps a request from making the console sort and send all of a million records.
	lastCasePage = 500
	// reuseFactor is how many times as long as it took to read a report is reused. However many
	// people watch one page, the console then spends at most a tenth of its time on it.
	reuseFactor = 9
)

// crawlPages answers the Crawls page. It reads the tables only while somebody has that page open.
type crawlPages struct {
	job *crawl.Job
	// reading holds a token while the tables are read, and guards recent.
	reading chan struct{}
	recent  map[crawl.StuckQuery]crawlPage
}

// crawlPage is a report, with what the page needs to show it.
type crawlPage struct {
	crawl.Report
	Findings []cdc.Finding `json:"findings"`
	PerPage  int           `json:"per_page"`
	LastPage int           `json:"last_page"`

	reuseUntil time.Time
}

// ShowCrawls adds the Crawls page. Call it before Serve.
func (s *Server) ShowCrawls(job *crawl.Job) {
	s.crawls = &crawlPages{job: job, reading: make(chan struct{}, 1), recent: map[crawl.StuckQuery]crawlPage{}}
}

func (s *Server) routeCrawls(route router) {
	route("GET /api/crawls", config.Viewer, answer(func(r *http.Request) (crawlPage, error) {
		query, err := stuckQuery(r)
		if err != nil {
			return crawlPage{}, err
		}
		return s.crawls.report(r.Context(), query)
	}))
	route("GET /api/crawls/shadow", config.Viewer, answer(func(r *http.Request) (*crawl.TrialReport, error) {
		skip, err := casesBefore(r)
		if err != nil {
			return nil, err
		}
		bus, err := s.bus()
		if err != nil {
			return nil, err
		}
		return s.crawls.job.Trial(r.Context(), bus, skip, casesPerPage)
	}))
}

// casesBefore returns how many records come before the page that a request names. Pages count from 1.
func casesBefore(r *http.Request) (int, error) {
	page, err := number("page", r.FormValue("page"))
	if page > lastCasePage {
		err = refusal{http.StatusBadRequest, fmt.Sprintf("page is %d, and the last is %d; `tailrace crawl stuck --json` lists every record", page, lastCasePage)}
	}
	return int(max(page-1, 0)) * casesPerPage, err
}

func stuckQuery(r *http.Request) (query crawl.StuckQuery, err error) {
	query = crawl.StuckQuery{DataType: r.FormValue("data_type"), OlderThan: crawl.StuckAfter, Limit: casesPerPage}
	if text := r.FormValue("older_than"); text != "" {
		if query.OlderThan, err = time.ParseDuration(text); err != nil || query.OlderThan < 0 {
			return query, refusal{http.StatusBadRequest, fmt.Sprintf("older_than is %q; it must be an age such as 30m or 24h", text)}
		}
	}
	query.Skip, err = casesBefore(r)
	return query, err
}

// report reads the tables for one request at a time, unless a recent report answers the same query.
func (c *crawlPages) report(ctx context.Context, query crawl.StuckQuery) (crawlPage, error) {
	select {
	case c.reading <- struct{}{}:
		defer func() { <-c.reading }()
	case <-ctx.Done():
		return crawlPage{}, fmt.Errorf("the console is still busy with an earlier request: %w", ctx.Err())
	}
	maps.DeleteFunc(c.recent, func(_ crawl.StuckQuery, page crawlPage) bool { return time.Now().After(page.reuseUntil) })
	if page, ok := c.recent[query]; ok {
		return page, nil
	}
	report, err := c.job.Report(ctx, query)
	if err != nil {
		return crawlPage{}, err
	}
	page := crawlPage{Report: report, Findings: report.Stuck.Findings, PerPage: casesPerPage, LastPage: lastCasePage}
	page.reuseUntil = time.Now().Add(reuseFactor * time.Since(report.At))
	c.recent[query] = page
	return page, nil
}
