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

    # Imports go one way: cmd > internal/ops/web > internal/ops/monitor > processors > sinks > cdc > config.
    depguard:
      rules:
        config:
          files: ["${base-path}/config/**", "!$test"]
          deny:
            - {pkg: github.com/tailrace/tailrace/cdc, desc: config is the bottom layer}
        below-sinks:
          files: ["${base-path}/config/**", "${base-path}/cdc/**", "!$test"]
          deny:
            - {pkg: github.com/tailrace/tailrace/sinks, desc: capture knows nothing of where results go}
        below-processors:
          files: ["${base-path}/config/**", "${base-path}/cdc/**", "${base-path}/sinks/**", "!$test"]
          deny:
            - {pkg: github.com/tailrace/tailrace/processors, desc: only the layers above know customers and crawls}
        below-monitor:
          files: ["${base-path}/config/**", "${base-path}/cdc/**", "${base-path}/sinks/**", "${base-path}/processors/**", "!$test"]
          deny:
            - {pkg: github.com/tailrace/tailrace/internal/ops/monitor, desc: the pipeline does not depend on what watches it}
            - {pkg: github.com/tailrace/tailrace/internal/ops/web, desc: the pipeline does not depend on what watches it}
            - {pkg: github.com/tailrace/tailrace/internal/dev/devdb, desc: throwaway servers are for the demo and tests}
        monitor:
          files: ["${base-path}/internal/ops/monitor/**", "!$test"]
          deny:
            - {pkg: github.com/tailrace/tailrace/internal/ops/web, desc: the dashboard builds on the monitor}
        no-logs-in-processors:
          files: ["${base-path}/processors/**", "${base-path}/sinks/**", "!$test"]
          deny:
            - {pkg: github.com/tailrace/tailrace/cdc/postgres, desc: processors see events and no WAL}
            - {pkg: github.com/tailrace/tailrace/cdc/mysql, desc: processors see events and no binlog}
            - {pkg: github.com/jackc/pglogrepl, desc: processors see events and no WAL}
            - {pkg: github.com/go-mysql-org/go-mysql, desc: processors see events and no binlog}
        shipped:
          files: ["${base-path}/cmd/**", "!$test"]
          deny:
            - {pkg: github.com/tailrace/tailrace/internal/dev/testkit, desc: the harness is not shipped}

  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: _test\.go, linters: [gocognit]}
