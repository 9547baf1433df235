# Copy to .github/workflows/. The runner needs a GPU and kerntap; see docs/ci-gate.md.
# Write the baseline on that kind of runner, and commit it:
#   kerntap check --baseline perf.json --update --runs 5 -- python train.py
# On a runner that does nothing else, add --overall-threshold 10, so that a slowdown of everything fails too.
name: GPU performance

on: pull_request

permissions:
  contents: read

jobs:
  check:
    runs-on: [self-hosted, gpu]
    steps:
      - uses: actions/checkout@v4
      - name: Compare with the baseline
        run: >
          kerntap check --baseline perf.json --output traces
          --junit perf.xml --markdown "$GITHUB_STEP_SUMMARY"
          -- python train.py
      - name: Make a report of the regression
        if: failure()
        run: kerntap report traces --html report.html
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: kerntap
          path: |
            perf.xml
            report.html
            traces/
