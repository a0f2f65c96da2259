CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
# The tests mostly wait for API servers, so more of them run at once than there may be cores.
TEST_THREADS ?= 6

.PHONY: help demo demo-stop test lint generate bench

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-11s %s\n", $$1, $$2 }' Makefile

demo: ## Start a hub and three workload clusters, and deliver a sample addon
	$(CARGO) build --locked --bins --example demo
	@OUTFITTER=$(abspath $(TARGET))/debug/outfitter $(TARGET)/debug/examples/demo start

demo-stop: ## End the demo's processes and remove its files
	@$(CARGO) run --quiet --locked --example demo -- stop

test: ## Run every test, those on real API servers included
	$(CARGO) test --locked -- --test-threads=$(TEST_THREADS)

lint: ## Check formatting, clippy, shell scripts and generated files
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
	shellcheck .ci/run hack/*.sh tests/lab/*.sh
	rm -rf $(TARGET)/generated && hack/generate.sh $(TARGET)/generated
	diff -r config/crds $(TARGET)/generated/crds || { echo "Run 'make generate'." >&2; exit 1; }

generate: ## Rewrite config/crds from the Rust types
	hack/generate.sh config

bench: ## Measure a release build; ADDONS=DIR uses the manifests in DIR, ONLY=NAME picks a benchmark
	ADDONS='$(ADDONS)' $(CARGO) bench --locked --bench fleet -- $(ONLY)
