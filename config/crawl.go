package config

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // zones must load on hosts and in images that have no zone files
)

// Crawl configures crawl verification. docs/crawl.md describes every key.
type Crawl struct {
	// Analyzer and Console name two MySQL sources, or the same one twice.
	Analyzer string `yaml:"analyzer"`
	Console  string `yaml:"console"`
	// ConsoleURL is where statuses are written. It defaults to the console source's URL.
	ConsoleURL string `yaml:"console_url"`

	// AnalyzerZone and ConsoleZone are the zones of each database's DATETIME columns.
	AnalyzerZone Zone `yaml:"analyzer_time_zone"`
	ConsoleZone  Zone `yaml:"console_time_zone"`
	// These are set if an application writes a zone's wall clock into TIMESTAMP columns through a UTC session.
	AnalyzerTimestampZone Zone `yaml:"analyzer_timestamp_zone"`
	ConsoleTimestampZone  Zone `yaml:"console_timestamp_zone"`

	// BatchSize is the most records that one transaction updates.
	BatchSize int `yaml:"batch_size"`
	// Remember is how long a deleted temporary row can still verify a record that arrives after it.
	Remember time.Duration `yaml:"remember"`

	// Shadow makes the verifier write nothing and compare its results with the cron job's. A verified
	// record that the cron job has not marked after ShadowGrace counts as a disagreement.
	Shadow      bool          `yaml:"shadow"`
	ShadowGrace time.Duration `yaml:"shadow_grace"`

	SlackWebhook string        `yaml:"slack_webhook"`
	SlackDigest  time.Duration `yaml:"slack_digest"`

	Statuses *CrawlStatuses `yaml:"statuses"`

	Products      CrawlType `yaml:"products"`
	Reviews       CrawlType `yaml:"reviews"`
	Categories    CrawlType `yaml:"categories"`
	SearchQueries CrawlType `yaml:"search_queries"`
}

// Zone is a time zone in the config. Location is nil when none was given.
type Zone struct{ Location *time.Location }

// UnmarshalText reads a name such as Asia/Tokyo or an offset such as +09:00.
func (z *Zone) UnmarshalText(text []byte) (err error) {
	if at, err := time.Parse("-07:00", string(text)); err == nil {
		_, offset := at.Zone()
		z.Location = time.FixedZone(string(text), offset)
		return nil
	}
	if z.Location, err = time.LoadLocation(string(text)); err != nil {
		return fmt.Errorf("%q is not a time zone such as Asia/Tokyo or +09:00", text)
	}
	return nil
}

// CrawlStatuses are the numbers in the console's status column. None is nil after Load.
type CrawlStatuses struct {
	NotCrawled *int64 `yaml:"not_crawled"`
	Crawling   *int64 `yaml:"crawling"`
	Success    *int64 `yaml:"success"`
	Failed     *int64 `yaml:"failed"`
	Error      *int64 `yaml:"error"`
}

// Name returns a status's name, or "" for an unknown number. Crawling and Success
// come first, as they may take a number that another status has only by default.
func (s *CrawlStatuses) Name(status int64) string {
	switch status {
	case *s.Crawling:
		return "Crawling"
	case *s.Success:
		return "Success"
	case *s.NotCrawled:
		return "NotCrawled"
	case *s.Failed:
		return "Failed"
	case *s.Error:
		return "Error"
	}
	return ""
}

// CrawlType maps one data type to its two tables.
type CrawlType struct {
	// Name is the data type, such as SummaryProduct, and Section its key in the file.
	Name    string `yaml:"-"`
	Section string `yaml:"-"`
	// Off is set when the sources capture neither table.
	Off bool `yaml:"-"`

	Console  CrawlRecords `yaml:"console"`
	Analyzer CrawlRows    `yaml:"analyzer"`
}

// CrawlRecords names a console table and its columns. A product review has
// a Parent in place of Mall and Key, and only a product has an InputType.
type CrawlRecords struct {
	Table     Table  `yaml:"table"`
	Status    string `yaml:"status"`
	UpdatedAt string `yaml:"updated_at"`
	Mall      string `yaml:"mall"`
	Key       string `yaml:"key"`
	InputType string `yaml:"input_type"`
	Parent    string `yaml:"parent"`
	// DeletedAt names the column that marks a row as deleted, or is "" for none. Nil means deleted_at, if the table has it.
	DeletedAt *string `yaml:"deleted_at"`
}

// CrawlRows names an analyzer table and its columns.
type CrawlRows struct {
	Table     Table  `yaml:"table"`
	CrawledAt string `yaml:"crawled_at"`
	Mall      string `yaml:"mall"`
	// Key serves categories and search queries. Products and reviews have Inputs:
	// for each input type, the column that the record's input is compared with.
	Key    string            `yaml:"key"`
	Inputs map[string]string `yaml:"inputs"`
	// InputType is the column that must agree with the record's input type, or "" for none.
	InputType *string `yaml:"input_type"`
	// Temporary rows count even when they have been deleted.
	Temporary *bool `yaml:"temporary"`
	// DeletedAt is as in CrawlRecords. A temporary table has no use for it.
	DeletedAt *string `yaml:"deleted_at"`
}

// Types returns the data types that are verified.
func (c *Crawl) Types() []*CrawlType {
	var types []*CrawlType
	for _, t := range c.AllTypes() {
		if !t.Off {
			types = append(types, t)
		}
	}
	return types
}

// AllTypes returns the four data types, including those that are off.
func (c *Crawl) AllTypes() []*CrawlType {
	return []*CrawlType{&c.Products, &c.Reviews, &c.Categories, &c.SearchQueries}
}

func (c *Crawl) complete(config *Config) error {
	analyzer, err := config.mysqlSource(c.Analyzer)
	if err != nil {
		return fmt.Errorf("crawl.analyzer: %w", err)
	}
	console, err := config.mysqlSource(c.Console)
	if err != nil {
		return fmt.Errorf("crawl.console: %w", err)
	}
	c.ConsoleURL = cmp.Or(c.ConsoleURL, console.URL)
	c.BatchSize = cmp.Or(c.BatchSize, 100)
	c.Remember = cmp.Or(c.Remember, 10*time.Minute)
	c.ShadowGrace = cmp.Or(c.ShadowGrace, 11*time.Minute)
	c.SlackDigest = cmp.Or(c.SlackDigest, 5*time.Minute)
	c.Statuses = cmp.Or(c.Statuses, &CrawlStatuses{})
	c.Statuses.complete()

	if err := c.completeTypes(console, analyzer); err != nil {
		return err
	}
	return c.validate()
}

func (c *Config) mysqlSource(name string) (*Source, error) {
	source, err := c.Source(name)
	if err == nil && source.Engine() != MySQL {
		err = fmt.Errorf("source %s is not a MySQL or MariaDB database", name)
	}
	return source, err
}

func (s *CrawlStatuses) complete() {
	for number, status := range []**int64{&s.NotCrawled, &s.Crawling, &s.Success, &s.Failed, &s.Error} {
		*status = cmp.Or(*status, new(int64(number)))
	}
}

// MaxCrawlBatch bounds the locks that one transaction holds in the console.
const MaxCrawlBatch = 10_000

func (c *Crawl) validate() error {
	switch {
	case c.SlackWebhook != "" && !isWebURL(c.SlackWebhook):
		return errors.New("crawl.slack_webhook must look like https://hooks.slack.com/services/T000/B000/XXXX")
	case engineOf(c.ConsoleURL) != MySQL:
		return errors.New("crawl.console_url must look like mysql://user:password@host:3306/database")
	case c.BatchSize < 1 || c.BatchSize > MaxCrawlBatch:
		return fmt.Errorf("crawl.batch_size is %d; it must be from 1 to %d", c.BatchSize, MaxCrawlBatch)
	case min(c.Remember, c.ShadowGrace, c.SlackDigest) < time.Second:
		return errors.New("crawl.remember, shadow_grace and slack_digest must be at least 1s")
	case *c.Statuses.Crawling == *c.Statuses.Success:
		return fmt.Errorf("crawl.statuses: crawling and success are both %d; they must differ", *c.Statuses.Success)
	}
	return nil
}

func (c *Crawl) completeTypes(console, analyzer *Source) error {
	inputs := map[string]string{"jan": "jan_code", "asin": "mall_product_id", "rakuten_id": "mall_product_id"}
	if len(c.Products.Analyzer.Inputs) > 0 {
		inputs = c.Products.Analyzer.Inputs
	}
	defaults := []CrawlType{{
		Name: "SummaryProduct", Section: "products",
		Console:  CrawlRecords{Table: Table{Name: "summary_wishlist_products"}, Mall: "mall_id", Key: "input", InputType: "input_type"},
		Analyzer: CrawlRows{Table: Table{Name: "products"}, Inputs: inputs, InputType: new("input_type")},
	}, {
		Name: "SummaryProductReview", Section: "reviews",
		Console:  CrawlRecords{Table: Table{Name: "summary_wishlist_product_reviews"}, Parent: "summary_wishlist_product_id"},
		Analyzer: CrawlRows{Table: Table{Name: "reviews"}, Inputs: inputs},
	}, {
		Name: "SummaryCategory", Section: "categories",
		Console:  CrawlRecords{Table: Table{Name: "summary_wishlist_categories"}, Mall: "mall_id", Key: "category_id"},
		Analyzer: CrawlRows{Table: Table{Name: "t_category_rankings"}, Key: "category_id", Temporary: new(true)},
	}, {
		Name: "SummarySearchQuery", Section: "search_queries",
		Console:  CrawlRecords{Table: Table{Name: "summary_wishlist_search_queries"}, Mall: "mall_id", Key: "keyword"},
		Analyzer: CrawlRows{Table: Table{Name: "t_sq_rankings"}, Key: "keyword", Temporary: new(true)},
	}}
	for i, t := range c.AllTypes() {
		t.Name, t.Section = defaults[i].Name, defaults[i].Section
		err := errors.Join(t.Console.complete(defaults[i].Console), t.Analyzer.complete(defaults[i].Analyzer))
		if err == nil {
			err = t.findTables(defaults[i], console, analyzer)
		}
		if err != nil {
			return fmt.Errorf("crawl.%s: %w", t.Section, err)
		}
	}

	if len(c.Types()) == 0 {
		return errors.New("crawl: the sources capture none of the tables to verify; name yours under crawl.products, reviews, categories or search_queries, as in products: {console: {table: NAME}, analyzer: {table: NAME}}")
	}
	if !c.Reviews.Off && c.Products.Off {
		return fmt.Errorf("crawl.reviews: a review takes its key from its product; capture %s and %s too",
			c.Products.Console.Table.Name, c.Products.Analyzer.Table.Name)
	}
	return nil
}

func (r *CrawlRecords) complete(defaults CrawlRecords) error {
	for key, misplaced := range map[string]bool{
		"mall":       r.Mall != "" && defaults.Mall == "",
		"key":        r.Key != "" && defaults.Key == "",
		"input_type": r.InputType != "" && defaults.InputType == "",
		"parent":     r.Parent != "" && defaults.Parent == "",
	} {
		if misplaced {
			return fmt.Errorf("console.%s does not apply to this data type; remove it", key)
		}
	}
	r.Table.Name = cmp.Or(r.Table.Name, defaults.Table.Name)
	r.Status = cmp.Or(r.Status, "crawl_status")
	r.UpdatedAt = cmp.Or(r.UpdatedAt, "updated_at")
	r.Mall = cmp.Or(r.Mall, defaults.Mall)
	r.Key = cmp.Or(r.Key, defaults.Key)
	r.InputType = cmp.Or(r.InputType, defaults.InputType)
	r.Parent = cmp.Or(r.Parent, defaults.Parent)
	return nil
}

func (r *CrawlRows) complete(defaults CrawlRows) error {
	switch {
	case defaults.Key == "" && r.Key != "":
		return errors.New("analyzer.key does not apply to this data type; use analyzer.inputs")
	case defaults.Key != "" && (len(r.Inputs) > 0 || r.InputType != nil):
		return errors.New("analyzer.inputs and input_type do not apply to this data type; use analyzer.key")
	}
	r.Table.Name = cmp.Or(r.Table.Name, defaults.Table.Name)
	r.CrawledAt = cmp.Or(r.CrawledAt, "crawl_created_at")
	r.Mall = cmp.Or(r.Mall, "mall_id")
	r.Key = cmp.Or(r.Key, defaults.Key)
	r.InputType = cmp.Or(r.InputType, defaults.InputType, new(""))
	r.Temporary = cmp.Or(r.Temporary, defaults.Temporary, new(false))
	if *r.Temporary {
		if r.DeletedAt != nil && *r.DeletedAt != "" {
			return errors.New("analyzer.deleted_at does not apply to a temporary table, whose deleted rows count; remove it, or set temporary: false")
		}
		r.DeletedAt = new("")
	}
	if len(r.Inputs) == 0 {
		r.Inputs = defaults.Inputs
	}
	for inputType, column := range r.Inputs {
		if strings.TrimSpace(inputType) == "" || column == "" {
			return errors.New("analyzer.inputs must give a column for each input type, as in {jan: jan_code}")
		}
	}
	return nil
}

// findTables looks both tables up in their sources, whose entries say which columns are captured.
// A data type is off only if neither was given a name of its own or an entry, and the patterns do not stand for both.
func (t *CrawlType) findTables(defaults CrawlType, console, analyzer *Source) error {
	records, inConsole := console.find(t.Console.Table)
	rows, inAnalyzer := analyzer.find(t.Analyzer.Table)
	renamed := t.Console.Table.Name != defaults.Console.Table.Name || t.Analyzer.Table.Name != defaults.Analyzer.Table.Name
	listed := inConsole && !records.Matched || inAnalyzer && !rows.Matched
	switch {
	case !renamed && !listed && (!inConsole || !inAnalyzer):
		t.Off = true
	case !inConsole:
		return console.notCaptured("console.table", t.Console.Table)
	case !inAnalyzer:
		return analyzer.notCaptured("analyzer.table", t.Analyzer.Table)
	default:
		t.Console.Table, t.Analyzer.Table = console.require(records), analyzer.require(rows)
	}
	return nil
}
