# Gates a pull request to your own project. Copy it into .github/workflows/, and set BENCH and the pipeline.
name: speed
on: pull_request
permissions:
  contents: read
env:
  BENCH: git+https://github.com/OWNER/transforms_bench
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      # This is the pull request merged into its base, so that base is its first parent.
      - uses: actions/checkout@v5
        with: { fetch-depth: 2, persist-credentials: false }
      - uses: actions/setup-python@v6
        with: { python-version: "3.12" }
      - run: pip install -e . "$BENCH"
      - name: Compare with the base
        run: transforms-bench mine.py --against HEAD^1 --fail-on-regression --format markdown >>"$GITHUB_STEP_SUMMARY"
