# tailrace's settings. ${NAME} in a value comes from the environment.
# Lines that are commented out show the default, or an example where there is none.

data_dir: ./data              # the embedded NATS's storage and the generated secret
# secret: ${TAILRACE_SECRET}  # for the dashboard and the embedded NATS

http:
  listen: 127.0.0.1:8080      # dashboard, /metrics, /healthz, /readyz
  # hosts: [cdc.example.com]  # names for the dashboard, besides localhost and IP addresses

# nats:
#   listen: 127.0.0.1:4222    # of the embedded server
#   url: nats://127.0.0.1:4222  # an existing server (2.14 or later) instead; further copies need one
#   namespace: staging        # when another installation shares the NATS account or a source
#   domain: hub               # a JetStream domain
#   token: ${NATS_TOKEN}
#   credentials: tailrace.creds
#   tls: {ca: ca.pem, cert: client.pem, key: client-key.pem}
#   replicas: 1
#   history: 168h             # how long changes stay available for replay
#   max_bytes: 4GiB           # for each source's stream

sources:
  rainbow:
    url: postgres://user:password@127.0.0.1:5432/rainbow  # percent-encode % / : ? # @ in the password
    tables:
      - orders
      - order_persons
      # - {name: sales.cards, exclude: [card_number]}  # or include: [...]
      # - "public.*"          # a pattern, which also finds new tables: docs/patterns.md
    # except: ["tmp_*"]       # what the patterns leave out
    # snapshot: true          # false skips the rows that are there at the first start

  # analyzer:
  #   url: mysql://user:password@127.0.0.1:3306/gb_analyzer
  #   tables: [products, reviews, t_category_rankings, t_sq_rankings]
  #   snapshot: false         # the crawl verifier looks old rows up by itself
  # console:
  #   url: mysql://user:password@127.0.0.1:3306/gb_console
  #   tables: [summary_wishlist_products, summary_wishlist_product_reviews,
  #            summary_wishlist_categories, summary_wishlist_search_queries]

# Sinks deliver a source's rows: docs/copy.md and docs/webhook.md.
# sinks:
#   warehouse:
#     source: rainbow
#     postgres: postgres://user:password@127.0.0.1:5432/warehouse  # tailrace creates the tables
#     tables: [orders]        # default: all of the source's
#     schema: rainbow         # default: named as in the source
#   crm:
#     source: rainbow
#     webhook: https://crm.example.com/hooks/tailrace
#     secret: ${WEBHOOK_SECRET}  # whsec_ and a key in base64

# Customer deduplication. docs/identity.md tells how to map other table and column names.
# identity:
#   source: rainbow
#   store: postgres://user:password@127.0.0.1:5432/identity       # tailrace creates its tables
#   analytics: postgres://user:password@127.0.0.1:5432/analytics  # likewise
#   sold_status: Sprzedana                                        # or a list; no other order counts
#   roles: {orderer: [orderer], payer: [payer]}                   # as the source spells them
#   remember: 168h                                                # how long a deleted person can come back with their id
#   on_merge: new_id                                              # or oldest_id

# Crawl verification. docs/crawl.md has the names, statuses and time zones.
# crawl:
#   analyzer: analyzer
#   console: console
#   slack_webhook: ${SLACK_WEBHOOK}
