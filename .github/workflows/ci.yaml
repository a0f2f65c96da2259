name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # Each release of clippy brings new lints, so CI stays on the crate's rust-version.
  RUSTUP_TOOLCHAIN: "1.95.0"
  # Incremental data would be most of the cache, and a fresh checkout makes little use of it.
  CARGO_INCREMENTAL: "0"

jobs:
  check:
    name: ${{ matrix.job }}
    strategy:
      fail-fast: false
      matrix:
        job: [lint, test]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component rustfmt,clippy
      - name: Install Go, and cache the renderer's compiled dependencies
        uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache-dependency-path: renderer/go.sum
      - name: Cache the compiled dependencies and the tools
        uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            ~/.cache/outfitter
            target
          key: ${{ matrix.job }}-${{ env.RUSTUP_TOOLCHAIN }}-${{ hashFiles('hack/*.sh', 'renderer/go.mod') }}-${{ hashFiles('Cargo.lock', 'Cargo.toml') }}
          # The scripts and go.mod pin the tools, so a cache from before a change to them is not used.
          restore-keys: ${{ matrix.job }}-${{ env.RUSTUP_TOOLCHAIN }}-${{ hashFiles('hack/*.sh', 'renderer/go.mod') }}-
      - name: Allow user namespaces, in which some tests run the daemon as its Pod would
        if: matrix.job == 'test'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run ${{ matrix.job }}
