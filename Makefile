# Each target installs the tools that it needs in the user's cache; see hack/tools.sh.
SHELL := bash
.DEFAULT_GOAL := help
export CGO_ENABLED := 0

BINARIES := manager remit remit-ledger remit-proxy
EXAMPLES := example-agent=./examples/agent example-campus=./examples/campus example-crm=./examples/crm
IMAGES := $(foreach binary,$(BINARIES),$(binary)=./cmd/$(binary))
GENERATED := api config charts docs/reference
ALL_TAGS := integration,e2e,long
# make test runs these, so test-integration skips them in the packages that it shares.
SLOW_UNTAGGED_TESTS := ^(TestStatusReportsEachOutage|TestSidecarWithFaultyPeers|TestOnSQLite)$$

ARCHS ?= $(shell go env GOARCH)
FUZZTIME ?= 30s
# The race detector needs a C compiler.
RACE ?= $(shell command -v "$$(go env CC)" >/dev/null && echo 1 || echo 0)
# These run concurrent code inside the test's process. The others are sequential, or test real programs from outside.
RACE_PACKAGES ?= ./internal/sidecar/... ./internal/ledger/... ./internal/manager/feed ./internal/manager/policycache \
	./internal/shared/httpclient ./internal/shared/jwtverify ./internal/shared/memory ./internal/protocol/audit \
	./internal/cli/guard ./internal/cli/localproxy
TAG ?= dev
# TESTFLAGS go to go test, as in TESTFLAGS='-run TestRevocation -v'.
TESTFLAGS ?=

# $(call with,SETS) starts a command line with those sets of tools on PATH.
with = $(foreach set,$(1),tools=$$(hack/tools.sh $(set)) && PATH=$$tools:$$PATH &&)
kube = KUBEBUILDER_ASSETS=$$(hack/tools.sh kube) && export KUBEBUILDER_ASSETS && PATH=$$KUBEBUILDER_ASSETS:$$PATH &&
# $(call tagged,TAG) lists the packages that have tests of that tier and need no cluster.
tagged = $$(git grep --untracked -lE '^//go:build (.* )?$(1)' -- '*_test.go' ':!test/e2e' | sed 's,^,./,; s,/[^/]*$$,,' | sort -u)

.PHONY: help
help: ## List the targets.
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-18s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

.PHONY: build
build: ## Build the binaries into bin/.
	go build -o bin/ $(addprefix ./cmd/,$(BINARIES))
	ln -sf remit bin/kubectl-remit
	ln -sf remit bin/kubectl_complete-remit

.PHONY: demo
demo: ## Show the campus example on a real API server, with no cluster or Docker.
	@$(kube) go run ./demo

.PHONY: generate
generate: manifests ## Regenerate code, manifests and the reference pages.
	go tool controller-gen object paths=./api/...
	go run ./hack/apidocs config/crd/bases docs/reference/api.md
	go run ./hack/clidocs docs/reference/cli.md

.PHONY: manifests
manifests: ## Regenerate the CRDs, RBAC and webhook configurations of the chart and of config/.
	$(call with,deploy) hack/manifests.sh

.PHONY: check-generated
check-generated: ## Fail if make generate changes a file.
	@digest() { find $(GENERATED) -type f -exec cksum {} + | sort -k3; }; before=$$(digest) && \
	$(MAKE) generate && { diff <(echo "$$before") <(digest) || { echo "Those files were stale: commit them."; exit 1; }; }

.PHONY: lint
lint: lint-go lint-scripts ## Lint all Go, Python and TypeScript.

# golangci-lint's cache holds absolute paths, so one shared between checkouts reports findings in another's files.
.PHONY: lint-go
lint-go: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/.lint-cache
lint-go:
	go vet -tags $(ALL_TAGS) ./...
	$(call with,lint) golangci-lint run ./...

.PHONY: install-scripts
install-scripts:
	$(call with,sdk) hack/scripts.sh install

.PHONY: lint-scripts
lint-scripts: install-scripts
	$(call with,sdk) hack/scripts.sh lint

.PHONY: test
test: ## Run the tests that need only an API server. RACE=0 turns the race detector off.
ifeq ($(RACE),1)
	$(kube) concurrent=$$(go list $(RACE_PACKAGES)) && status=0 && \
	{ go list ./... | grep -vxF "$$concurrent" | xargs -r go test -timeout 30m $(TESTFLAGS) || status=1; } && \
	CGO_ENABLED=1 go test -race -timeout 30m $(TESTFLAGS) $$concurrent && exit $$status
else
	$(kube) go test -timeout 30m $(TESTFLAGS) ./...
endif

.PHONY: cover
cover: ## Run the same tests, write bin/coverage.html, and print the share of statements that they execute in-process.
	mkdir -p bin
	$(kube) go test -timeout 30m -coverpkg ./api/...,./internal/... -coverprofile bin/coverage.out $(TESTFLAGS) ./...
	go tool cover -html bin/coverage.out -o bin/coverage.html
	go tool cover -func bin/coverage.out | tail -n 1

.PHONY: test-integration
test-integration: install-scripts ## Run the tests on real SDKs, PostgreSQL, Helm and Chromium (which must be on PATH).
	$(call with,postgres pgbouncer promtool deploy sdk) $(kube) go test -tags integration -timeout 30m \
		-skip '$(SLOW_UNTAGGED_TESTS)' $(TESTFLAGS) $(call tagged,integration)

.PHONY: test-e2e
test-e2e: ## Run the end-to-end tests on the current kubeconfig's cluster, which must be a disposable one.
	$(call with,deploy) go test -tags e2e -count 1 -timeout 45m -v ./test/e2e $(TESTFLAGS)

.PHONY: test-long
test-long: ## Run the slow fault and scale tests.
	$(call with,postgres deploy sdk) $(kube) go test -tags long -count 1 -p 1 -timeout 3h $(TESTFLAGS) $(call tagged,long)

.PHONY: bench
bench: ## Measure the sidecar beside a bare reverse proxy, and time every other interface.
	$(kube) go test -p 1 -timeout 2h -run '^$$' -bench . -benchmem ./...

.PHONY: fuzz
fuzz: ## Run each fuzz target for FUZZTIME.
	hack/fuzz.sh $(FUZZTIME)

.PHONY: images
images: ## Write the images to dist/images/, with no Docker. ARCHS='amd64 arm64' builds both.
	go run ./hack/images -arch '$(ARCHS)' -tag $(TAG) -out dist/images $(IMAGES)

.PHONY: example-images
example-images: ## Write the examples' images to dist/images/.
	go run ./hack/images -arch '$(ARCHS)' -tag $(TAG) -out dist/images $(EXAMPLES)

.PHONY: push
push: ARCHS = amd64 arm64
push: ## Push the images for amd64 and arm64 to REGISTRY, tagged TAG.
	go run ./hack/images -arch '$(ARCHS)' -tag $(TAG) -push $(or $(REGISTRY),$(error set REGISTRY, as in REGISTRY=registry.example.com/toolremit)) $(IMAGES)

.PHONY: build-installer
build-installer: ## Write dist/install.yaml, with the images of REGISTRY and TAG if they are set.
	mkdir -p dist
	$(call with,deploy) kustomize build config/default --output dist/install.yaml
	sed -i.bak -E 's,localhost/toolremit/([a-z-]+):dev,$(or $(REGISTRY),localhost/toolremit)/\1:$(TAG),' dist/install.yaml
	rm dist/install.yaml.bak

.PHONY: chart
chart: ## Package the Helm chart into dist/.
	$(call with,deploy) helm package charts/toolremit --destination dist
