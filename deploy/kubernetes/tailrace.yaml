# Put your own sources here. The variables come from the Secret named tailrace.
data_dir: /var/lib/tailrace
secret: ${SECRET}
http:
  listen: 0.0.0.0:8080
nats:
  url: ${NATS_URL}
  replicas: 3
sources:
  rainbow:
    url: ${RAINBOW_URL}
    tables: [orders, order_persons]
identity:
  source: rainbow
  store: ${STORE_URL}
  analytics: ${ANALYTICS_URL}
