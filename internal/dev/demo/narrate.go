package demo

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"
)

// narrate runs the traffic and tells what becomes of it, and of the user's own rows, until ctx ends.
func (s *environment) narrate(ctx context.Context) error {
	customers, err := openCustomers(s.config.Identity, s.screen)
	if err != nil {
		return err
	}
	defer customers.close()

	from := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.apps.Traffic(ctx) })
	group.Go(func() error { return customers.watch(ctx) })
	group.Go(func() error { return s.tail(ctx, "console", from, s.tellCrawl) })
	group.Go(func() error {
		return s.tail(ctx, "rainbow", from, func(table string, event gjson.Result) {
			if table == "orders" {
				s.tellOrder(event)
			} else {
				customers.expect(event.Get("after"))
			}
		})
	})
	return group.Wait()
}

// tail hands on what `tailrace tail` prints.
func (s *environment) tail(ctx context.Context, source string, from time.Time, handle func(table string, event gjson.Result)) error {
	events, output := io.Pipe()
	go func() {
		output.CloseWithError(s.tailrace(ctx, output, "tail", source, "--from-time="+from.Format(time.RFC3339Nano)))
	}()
	for lines := bufio.NewReader(events); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			return err
		}
		if event := gjson.Parse(line); event.Get("op").Str != "r" {
			handle(event.Get("source.table").Str, event)
		}
	}
}

func (s *environment) tellOrder(event gjson.Result) {
	id, order := event.Get("key.id"), event.Get("after")
	status := order.Get("status").Str
	about := ordered
	if !s.config.Identity.Sold(status) {
		about = dropped
	}
	switch event.Get("op").Str {
	case "c":
		s.screen.tell(about, fmt.Sprintf("%s %s", id, status), join(" ", order.Get("destination").Str, order.Get("amount").Str, order.Get("currency").Str))
	case "u":
		s.screen.tell(about, fmt.Sprintf("%s is now %s", id, status), "")
	case "d":
		s.screen.tell(about, fmt.Sprintf("%s was deleted", id), "")
	}
}

// crawlSubjects gives, for each console table, the words that describe a record, and the column whose value follows those words.
var crawlSubjects = map[string][2]string{
	"summary_wishlist_products":        {"product", "input"},
	"summary_wishlist_product_reviews": {"reviews of product", "summary_wishlist_product_id"},
	"summary_wishlist_categories":      {"category", "category_id"},
	"summary_wishlist_search_queries":  {"search for", "keyword"},
}

func (s *environment) tellCrawl(table string, event gjson.Result) {
	status := func(image string) string {
		return s.config.Crawl.Statuses.Name(event.Get(image + ".crawl_status").Int())
	}
	subject := crawlSubjects[table]
	text := subject[0] + " " + event.Get("after."+subject[1]).String()
	switch before, after := status("before"), status("after"); {
	case before != "Crawling" && after == "Crawling":
		s.screen.tell(crawling, text, "")
	case before == "Crawling" && after == "Success":
		s.screen.tell(verified, text, "Crawling → Success")
	}
}
