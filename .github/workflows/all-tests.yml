name: All tests

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  shard:
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
      # One shard is enough for the unit tests.
      UNIT: ${{ matrix.shard != 1 && '--no-unit' || '' }}
    steps:
      - uses: actions/checkout@v4
        with:
          # The test of upgrades builds the last release from the history.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install Rust
        run: rustup toolchain install 1.95 --profile minimal
      - name: Run the tests, as root for the lab
        run: |
          sudo apt-get update
          sudo env "PATH=$PATH" "RUSTUP_HOME=$HOME/.rustup" "CARGO_HOME=$HOME/.cargo" \
            cargo +1.95 xtask test --all --shard "$SHARD" ${UNIT:+"$UNIT"}
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: evidence-${{ matrix.shard }}
          path: |
            target/lab-logs.tar.gz
            target/e2e
            !target/e2e/passes
