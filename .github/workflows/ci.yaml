name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    # The scripts install what they need under Debian's package names.
    container: rust:1.95-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # The upgrade tests build the last release.
          fetch-depth: 0
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: |
            /usr/local/cargo/registry
            target/debug
          key: cargo-${{ hashFiles('Cargo.lock', '.github/workflows/ci.yaml') }}
      - run: .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      COMPOSE_FILE: deploy/compose/compose.yaml
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker compose up --build --detach
      - run: deploy/compose/check
      - if: failure()
        run: docker compose logs
