# Both copies of tailrace in compose.yaml read this file; that one sets the variables.
data_dir: ${DATA_DIR}
secret: ${SECRET}
http:
  listen: ${LISTEN}
nats:
  url: ${NATS_URL}
  token: ${NATS_TOKEN}
  max_bytes: 512MiB
sources:
  rainbow:
    url: ${POSTGRES}/rainbow
    tables: [orders, order_persons]
  analyzer:
    url: ${MYSQL}/gb_analyzer
    tables: [products, reviews, t_category_rankings, t_sq_rankings]
  console:
    url: ${MYSQL}/gb_console
    tables: [summary_wishlist_products, summary_wishlist_product_reviews,
             summary_wishlist_categories, summary_wishlist_search_queries]
  results:
    url: ${POSTGRES}/analytics
    tables: ["customer_alias*"]  # a pattern, since the customer pipeline has yet to create the table

sinks:
  warehouse:
    source: analyzer
    tables: [products]
    postgres: ${POSTGRES}/analytics
  crm:
    source: results
    webhook: ${CRM_URL}
    secret: ${WEBHOOK_SECRET}
identity:
  source: rainbow
  store: ${POSTGRES}/identity
  analytics: ${POSTGRES}/analytics
crawl:
  analyzer: analyzer
  console: console
