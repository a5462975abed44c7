VERSION   ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PKG       ?= ./...
TESTFLAGS ?=
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
# Each entry is PostgreSQL+MySQL, or PostgreSQL+MySQL+NATS for another NATS than the one in go.mod.
MATRIX    ?= postgresql-14+mysql-8.0+nats-2.14.0 postgresql-15+mariadb postgresql-17+mysql-9 postgresql-18+mysql-8.4

# The race detector is slow, so it runs on the packages that start goroutines, and on a few end-to-end
# tests that between them run every part of the binary. Only those cover the engines and the customer pipeline.
RACE_PKG ?= ./cdc/capture ./cdc/consume ./cdc/stream ./internal/lib/parallel ./internal/ops/... ./processors/crawl ./processors/identity/sweep ./sinks/slack
RACE_E2E ?= Upgrade|FaultNATSKilled|SnapshotJoinsTheLogAndResumesMidTable|IdentityInSeveralCopies|DashboardPages

BUILD = go build -ldflags '-s -w -X main.version=$(VERSION)'
# `make lint` runs go vet, and test binaries link faster without debugging symbols.
TEST  = -count=1 -parallel 6 -timeout 30m -vet=off -ldflags '-s -w' $(TESTFLAGS)

.PHONY: build demo test test-race test-matrix upgrade-fixture soak bench lint check-deploy dist servers clean

build:
	$(BUILD) -o bin/tailrace ./cmd/tailrace

demo: build servers
	@exec bin/tailrace demo

# Without a browser the other tests still run. Asking for it again afterwards fails the target, and puts the advice last.
test: servers
	TAILRACE_BROWSER=$$(.ci/fetch chromium) go test $(TEST) $(PKG); \
	result=$$?; .ci/fetch chromium >/dev/null && exit $$result

test-race: servers
	go test -race $(TEST) $(RACE_PKG)
	go build -race -ldflags '-s -w' -o bin/tailrace-race ./cmd/tailrace
	TAILRACE_BROWSER=$$(.ci/fetch chromium) TAILRACE_BIN=$(CURDIR)/bin/tailrace-race go test $(TEST) ./internal/dev/e2e -run '^Test($(RACE_E2E))'

test-matrix:
	@set -e; for servers in $(MATRIX); do \
		echo "== $$servers"; \
		set -- $$(echo "$$servers" | tr + ' '); \
		postgres=$$(.ci/fetch $$1); mysqld=$$(.ci/fetch $$2); nats=$${3:+$$(.ci/fetch $$3)}; \
		TAILRACE_POSTGRES_BIN=$$(dirname "$$postgres") TAILRACE_MYSQLD=$$mysqld TAILRACE_NATS_SERVER=$$nats \
			$(MAKE) --no-print-directory test; \
	done

# The fixture must load into every supported PostgreSQL, so the oldest one writes it.
upgrade-fixture:
	@test -x "$(BINARY)" -a -n "$(RELEASE)" || { echo "usage: make $@ BINARY=path/to/tailrace RELEASE=name" >&2; exit 2; }
	postgres=$$(.ci/fetch postgresql-14) && mysqld=$$(.ci/fetch mysql-8.4) && \
	TAILRACE_POSTGRES_BIN=$$(dirname "$$postgres") TAILRACE_MYSQLD=$$mysqld \
	TAILRACE_OLD_BIN=$(abspath $(BINARY)) TAILRACE_NEW_FIXTURE=$(RELEASE) \
	go test -count=1 ./internal/dev/e2e -run '^TestUpgrade$$'

# The soak upgrades from the first release, which is built from git's history unless TAILRACE_OLD_BIN names it.
TAILRACE_OLD_BIN ?= bin/tailrace-bdd21f9

bin/tailrace-bdd21f9:
	rm -rf bin/_bdd21f9 && mkdir -p bin/_bdd21f9
	git archive bdd21f9 | tar -x -C bin/_bdd21f9
	go build -C bin/_bdd21f9 -buildvcs=false -o $(abspath $@) ./cmd/tailrace
	rm -r bin/_bdd21f9

SOAK ?= long

soak: servers $(TAILRACE_OLD_BIN)
	rm -rf bin/_artifacts && mkdir -p bin
	TAILRACE_SOAK=$(SOAK) TAILRACE_OLD_BIN=$(abspath $(TAILRACE_OLD_BIN)) \
	go test -count=1 -timeout 3h -v -artifacts -outputdir $(abspath bin) ./internal/dev/e2e -run Soak

bench: build servers
	go run ./internal/dev/bench $(BENCHFLAGS)

lint:
	linter=$$(.ci/fetch golangci-lint) && "$$linter" run $(PKG)

check-deploy:
	compose=$$(.ci/fetch docker-compose) && "$$compose" --project-directory deploy config --quiet
	promtool=$$(.ci/fetch promtool) && "$$promtool" test rules deploy/prometheus/alerts_test.yaml

dist:
	rm -rf dist
	@set -e; for platform in $(PLATFORMS); do \
		name=tailrace-$(VERSION)-$$platform; \
		echo "dist/$$name.tar.gz"; \
		CGO_ENABLED=0 GOOS=$${platform%-*} GOARCH=$${platform#*-} $(BUILD) -trimpath -o dist/$$name/tailrace ./cmd/tailrace; \
		cp -R README.md docs deploy dist/$$name/; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
	cd dist && shasum -a 256 *.tar.gz >SHA256SUMS

servers:
	@.ci/fetch postgres >/dev/null
	@.ci/fetch mysql >/dev/null

clean:
	rm -rf bin dist
