version: "2"
run:
  build-tags: [integration, e2e, long]
  allow-serial-runners: true
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, gosec, misspell, modernize, nilerr, revive, unconvert]
  settings:
    misspell:
      ignore-rules: [cancelled, catalogue]
    gosec:
      # Paths, commands and URLs come from flags and policy by design; G101 trips on every name of a credential.
      excludes: [G101, G104, G115, G204, G304, G702, G703, G704, G705, G706]
    depguard:
      rules:
        libraries:
          files:
            - "**/internal/{policy,protocol,shared}/**"
            - "!$test"
          deny:
            - {pkg: toolremit.dev/toolremit/internal/manager, desc: libraries import no program}
            - {pkg: toolremit.dev/toolremit/internal/controller, desc: libraries import no program}
            - {pkg: toolremit.dev/toolremit/internal/webhook, desc: libraries import no program}
            - {pkg: toolremit.dev/toolremit/internal/sidecar, desc: libraries import no program}
            - {pkg: toolremit.dev/toolremit/internal/ledger, desc: libraries import no program}
            - {pkg: toolremit.dev/toolremit/internal/cli, desc: libraries import no program}
        manager:
          files:
            - "**/cmd/manager/**"
            - "**/internal/{manager,controller,webhook}/**"
            - "!$test"
          deny:
            - {pkg: toolremit.dev/toolremit/internal/sidecar, desc: programs are separate}
            - {pkg: toolremit.dev/toolremit/internal/ledger, desc: programs are separate}
            - {pkg: toolremit.dev/toolremit/internal/cli, desc: programs are separate}
        sidecar:
          files:
            - "**/cmd/remit-proxy/**"
            - "**/internal/sidecar/**"
            - "!$test"
          deny:
            - {pkg: toolremit.dev/toolremit/internal/manager, desc: programs are separate}
            - {pkg: toolremit.dev/toolremit/internal/controller, desc: programs are separate}
            - {pkg: toolremit.dev/toolremit/internal/webhook, desc: programs are separate}
            - {pkg: toolremit.dev/toolremit/internal/ledger, desc: programs are separate}
            - {pkg: toolremit.dev/toolremit/internal/cli, desc: programs are separate}
        ledger:
          files:
            - "**/cmd/remit-ledger/**"
            - "**/internal/ledger/**"
            - "!$test"
          deny:
            - {pkg: toolremit.dev/toolremit/internal/manager, desc: programs are separate}
            - {pkg: toolremit.dev/toolremit/internal/controller, desc: programs are separate}
            - {pkg: toolremit.dev/toolremit/internal/webhook, desc: programs are separate}
            - {pkg: toolremit.dev/toolremit/internal/sidecar, desc: programs are separate}
            - {pkg: toolremit.dev/toolremit/internal/cli, desc: programs are separate}
        cli:
          list-mode: lax
          files:
            - "**/cmd/remit/**"
            - "**/internal/cli/**"
            - "!$test"
          allow:
            - toolremit.dev/toolremit/internal/ledger/store
          deny:
            - {pkg: toolremit.dev/toolremit/internal/manager, desc: the CLI embeds only the sidecar and the store}
            - {pkg: toolremit.dev/toolremit/internal/controller, desc: the CLI embeds only the sidecar and the store}
            - {pkg: toolremit.dev/toolremit/internal/webhook, desc: the CLI embeds only the sidecar and the store}
            - {pkg: toolremit.dev/toolremit/internal/ledger, desc: the CLI embeds only the sidecar and the store}
        sidecar-size:
          files:
            - "**/cmd/remit-proxy/**"
            - "**/internal/{sidecar,policy,protocol,shared}/**"
            - "!**/internal/shared/{kube,snapshot}/**"
            - "!$test"
          deny:
            - {pkg: k8s.io/client-go, desc: keeps the sidecar small}
            - {pkg: k8s.io/api/, desc: keeps the sidecar small}
            - {pkg: sigs.k8s.io/controller-runtime, desc: keeps the sidecar small}
            - {pkg: database/sql, desc: keeps the sidecar small}
            - {pkg: go.opentelemetry.io, desc: keeps the sidecar small}
            - {pkg: github.com/modelcontextprotocol, desc: keeps the sidecar small}
            - {pkg: toolremit.dev/toolremit/internal/shared/kube, desc: keeps the sidecar small}
            - {pkg: toolremit.dev/toolremit/internal/shared/snapshot, desc: keeps the sidecar small}
            - {pkg: github.com/pb33f, desc: keeps the sidecar small}
        policy:
          files:
            - "**/internal/policy/**"
            - "!$test"
          deny:
            - {pkg: net/http, desc: policy does no I/O}
            - {pkg: os, desc: policy does no I/O}
            - {pkg: toolremit.dev/toolremit/internal/protocol, desc: policy does no I/O}
        adapters:
          files:
            - "**/internal/sidecar/adapter/**"
            - "!$test"
          deny:
            - {pkg: toolremit.dev/toolremit/internal/sidecar/ledgerclient, desc: adapters go through the enforcer}
            - {pkg: toolremit.dev/toolremit/internal/sidecar/feedclient, desc: adapters go through the enforcer}
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [gosec, bodyclose]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [toolremit.dev/toolremit]
