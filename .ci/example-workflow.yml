# A workflow that uses the Action from this checkout. .ci/lint-action checks both.
name: Crosstalk
on: [push, pull_request]
permissions:
  contents: read

jobs:
  crosstalk:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --bins --example twin
      - id: crosstalk
        uses: ./
        with:
          binary: target/debug/mcp-crosstalk
          args: --max-rate 1% -- target/debug/examples/twin shared-arguments --fixed --stdio
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: crosstalk-${{ steps.crosstalk.outputs.verdict }}
          path: mcp-crosstalk-reports
      - env:
          RATE: ${{ steps.crosstalk.outputs.rate }}
        run: echo "The crossing rate is $RATE"
