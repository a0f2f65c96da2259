CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
GENERATED := $(TARGET)/generated
PREFIX ?= $(or $(CARGO_HOME),$(HOME)/.cargo)
# The tests mostly wait for API servers, so more of them run at once than there may be cores.
TEST_THREADS ?= 6

.PHONY: help demo demo-stop kcl renderer test lint lint-renderer generate install bench soak

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-14s %s\n", $$1, $$2 }' Makefile

demo: kcl renderer ## Start a hub and three workload clusters, and deliver samples; PROMETHEUS=1 adds Prometheus
	$(CARGO) build --locked --bins --example demo
	@PROMETHEUS='$(PROMETHEUS)' OUTFITTER=$(abspath $(TARGET))/debug/outfitter $(TARGET)/debug/examples/demo start

demo-stop: ## End the demo's processes and remove its files
	@$(CARGO) run --quiet --locked --example demo -- stop

kcl: ## Install the KCL engine for compositions, pinned, in the user's cache
	@hack/kcl.sh

renderer: ## Build outfitter-render for charts and kustomizations, in the user's cache
	@hack/renderer.sh

test: kcl renderer ## Run every test, those on real API servers included
	hack/go.sh go test -vet=off ./...
	$(CARGO) test --locked -- --test-threads=$(TEST_THREADS)

lint: lint-renderer ## Check formatting, the direction of imports, clippy, licences, shell scripts, workflows, Python, Go and generated files
	$(CARGO) fmt --all --check
	hack/check_imports.py
	$(CARGO) clippy --locked --workspace --all-targets --all-features -- -D warnings
	"$$(hack/tool.sh cargo-deny)" --locked check licenses sources
	shellcheck .ci/run hack/*.sh tests/lab/src/*.sh
	"$$(hack/tool.sh actionlint)" .github/workflows/*.yaml
	"$$(hack/tool.sh ruff)" check --no-cache src hack tests && "$$(hack/tool.sh ruff)" format --no-cache --check src hack tests
	"$$(hack/tool.sh mypy)" --strict --ignore-missing-imports --cache-dir $(TARGET)/mypy src/functions/kcl/worker.py hack/*.py
	rm -rf $(GENERATED) && mkdir -p $(GENERATED) && cp -R config deploy $(GENERATED) && hack/generate.sh $(GENERATED)
	diff -r config $(GENERATED)/config && diff -r deploy $(GENERATED)/deploy || { echo "Run 'make generate'." >&2; exit 1; }
	"$$(hack/tool.sh helm)" lint --quiet deploy/chart

lint-renderer: ## Check only the Go program: gofmt, go.mod, go vet, staticcheck and licences
	hack/go.sh gofmt -d .
	hack/go.sh go mod tidy -diff
	hack/go.sh go vet ./...
	hack/go.sh "$$(hack/tool.sh staticcheck)" ./...
	hack/go.sh ../hack/notices.sh >/dev/null

generate: ## Rewrite the CRDs, the role and the kustomize manifests
	hack/generate.sh .

install: renderer ## Install outfitter and its renderer, and the kubectl plugin kubectl-outfitter
	$(CARGO) install --locked --path . --root $(PREFIX)
	install -m 755 "$$(hack/renderer.sh)" $(PREFIX)/bin/
	ln -sf outfitter $(PREFIX)/bin/kubectl-outfitter

bench: renderer ## Measure a release build; docs/performance.md explains ONLY, ADDONS, PEER and the other settings
	$(CARGO) bench --locked --bench fleet -- $(ONLY)

soak: kcl renderer ## Half an hour of seeded faults on a release build, and then fuzzing; SEED=N repeats an order of faults
	$(CARGO) build --locked --release
	OUTFITTER=$(abspath $(TARGET))/release/outfitter $(CARGO) test --locked --test e2e -- --ignored --nocapture soak
	hack/fuzz.sh
