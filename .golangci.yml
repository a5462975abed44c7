version: "2"

run:
  allow-parallel-runners: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/tailrace/tailrace]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocognit
    - gocritic
    - intrange
    - modernize
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign
    - zerologlint

  settings:
    gocognit:
      min-complexity: 25
    nolintlint:
      require-explanation: true
      require-specific: true
    errcheck:
      exclude-functions:
        - (github.com/jackc/pgx/v5.Tx).Rollback
        - (*database/sql.Tx).Rollback

    # Imports go one way. docs/architecture.md lists the layers.
    depguard:
      rules:
        config:
          files: ["${base-path}/config/**", "!$test"]
          deny:
            - {pkg: "github.com/tailrace/tailrace/cdc", desc: config is the bottom layer}
        vocabulary:
          files: ["${base-path}/cdc/*.go", "!$test"]
          deny:
            - {pkg: "github.com/tailrace/tailrace/cdc/", desc: the packages beneath cdc build on it}
            - {pkg: "github.com/nats-io", desc: cdc is only the vocabulary}
            - {pkg: "github.com/jackc", desc: cdc is only the vocabulary}
            - {pkg: "database/sql", desc: cdc is only the vocabulary}
        helpers:
          files: ["${base-path}/internal/lib/**", "!$test"]
          deny:
            - {pkg: "github.com/tailrace/tailrace/cdc/", desc: helpers may use only the vocabulary}
        stream:
          files: ["${base-path}/cdc/stream/**", "!$test"]
          deny:
            - {pkg: "github.com/tailrace/tailrace/cdc/capture", desc: capture builds on stream}
            - {pkg: "github.com/tailrace/tailrace/cdc/consume", desc: consume builds on stream}
        way-in:
          files: ["${base-path}/cdc/capture/**", "${base-path}/cdc/postgres/**", "${base-path}/cdc/mysql/**", "!$test"]
          deny:
            - {pkg: "github.com/tailrace/tailrace/cdc/consume", desc: capture knows no consumer}
        way-out:
          files: ["${base-path}/cdc/consume/**", "!$test"]
          deny:
            - {pkg: "github.com/tailrace/tailrace/cdc/capture", desc: consumers know only the stream}
        engines:
          files: ["${base-path}/cdc/postgres/**", "${base-path}/cdc/mysql/**", "!$test"]
          deny:
            - {pkg: "github.com/tailrace/tailrace/cdc/stream", desc: an engine writes only through capture}
            - {pkg: "github.com/nats-io", desc: an engine writes only through capture}
        no-engine:
          files: ["${base-path}/cdc/stream/**", "${base-path}/cdc/capture/**", "${base-path}/cdc/consume/**", "${base-path}/processors/**", "${base-path}/sinks/**", "${base-path}/internal/ops/**", "!$test"]
          deny:
            - {pkg: "github.com/tailrace/tailrace/cdc/postgres", desc: only the engines read WAL and binlogs}
            - {pkg: "github.com/tailrace/tailrace/cdc/mysql", desc: only the engines read WAL and binlogs}
            - {pkg: "github.com/jackc/pglogrepl", desc: only the engines read WAL and binlogs}
            - {pkg: "github.com/go-mysql-org/go-mysql", desc: only the engines read WAL and binlogs}
        below-sinks:
          files: ["${base-path}/config/**", "${base-path}/internal/lib/**", "${base-path}/cdc/**", "!$test"]
          deny:
            - {pkg: "github.com/tailrace/tailrace/sinks", desc: capture knows nothing of where results go}
            - {pkg: "github.com/tailrace/tailrace/processors", desc: capture knows nothing of where results go}
        no-particular-job:
          files: ["${base-path}/processors/*.go", "${base-path}/sinks/**", "${base-path}/internal/ops/monitor/**", "${base-path}/internal/ops/repair/**", "${base-path}/internal/ops/check/**", "!$test"]
          deny:
            - {pkg: "github.com/tailrace/tailrace/processors/", desc: know the jobs only through package processors}
        below-ops:
          files: ["${base-path}/config/**", "${base-path}/internal/lib/**", "${base-path}/cdc/**", "${base-path}/sinks/**", "${base-path}/processors/**", "!$test"]
          deny:
            - {pkg: "github.com/tailrace/tailrace/internal/ops", desc: the pipeline does not depend on what watches it}
        below-web:
          files: ["${base-path}/internal/ops/monitor/**", "${base-path}/internal/ops/repair/**", "${base-path}/internal/ops/check/**", "${base-path}/internal/ops/broker/**", "!$test"]
          deny:
            - {pkg: "github.com/tailrace/tailrace/internal/ops/web", desc: the dashboard builds on the other tools}
        product:
          files: ["${base-path}/config/**", "${base-path}/internal/lib/**", "${base-path}/cdc/**", "${base-path}/sinks/**", "${base-path}/processors/**", "${base-path}/internal/ops/**", "!$test"]
          deny:
            - {pkg: "github.com/tailrace/tailrace/internal/dev", desc: development tools are for the demo and tests}
        shipped:
          files: ["${base-path}/cmd/**", "!$test"]
          deny:
            - {pkg: "github.com/tailrace/tailrace/internal/dev/testkit", desc: the test kit is not shipped}

  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: _test\.go, linters: [gocognit]}
