#!/usr/bin/env bash
# The GitHub Action's one step; action.yml describes its inputs and outputs.
set -uo pipefail

refuse() {
  echo "verdict=error" >>"$GITHUB_OUTPUT"
  printf '## mcp-crosstalk: error\n\n%s\n' "$1" >>"$GITHUB_STEP_SUMMARY"
  echo "::error title=mcp-crosstalk::$1"
  exit 2
}

case $CROSSTALK_COMMAND in
  run | client | replay | report) ;;
  *) refuse "The input 'command' must be run, client, replay or report." ;;
esac

# xargs splits at spaces and honours quotes, but unlike a shell it expands and runs nothing.
split() { printf '%s\n' "$CROSSTALK_ARGS" | xargs printf '%s\0'; }
[[ $CROSSTALK_ARGS == *[![:space:]]* ]] || refuse "The input 'args' is empty. Give a URL, or -- and a command."
split >/dev/null || refuse "The input 'args' has a quote that is not closed on its line."
args=()
while IFS= read -r -d '' word; do args+=("$word"); done < <(split)

binary=$CROSSTALK_BINARY
if [[ -z $binary ]]; then
  root=$RUNNER_TEMP/mcp-crosstalk
  binary=$root/bin/mcp-crosstalk
  # From the action's folder, so that the tested project's rust-toolchain file does not choose the compiler.
  [[ -x $binary ]] || (cd "$GITHUB_ACTION_PATH" && cargo install --locked --path . --root "$root") ||
    refuse "The build failed. It needs Rust 1.95 or later; or give the input 'binary'."
fi

mkdir -p -- "$CROSSTALK_REPORTS" || refuse "The folder of reports cannot be made."
reports=$(cd -- "$CROSSTALK_REPORTS" && pwd)
# Reports are written here first: the folder may hold an earlier step's, which are input at most.
fresh=$(mktemp -d) || refuse "A temporary folder cannot be made."
trap 'rm -rf "$fresh"' EXIT

# The log quotes the server, whose text must not be taken for commands to the runner.
pause=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
echo "::stop-commands::$pause"
"$binary" "$CROSSTALK_COMMAND" --json "$fresh/report.json" --html "$fresh/report.html" \
  --markdown "$fresh/summary.md" --junit "$fresh/junit.xml" --badge "$fresh/badge.svg" "${args[@]}" 2>&1
status=$?
echo "::$pause::"

case $status in
  0) verdict=pass ;;
  1) verdict=fail ;;
  3) verdict=inconclusive ;;
  *) verdict= ;;
esac
[[ -n $verdict && -f $fresh/report.json ]] || refuse "It exited with $status and gave no verdict. The step's log says why."

cp "$fresh"/* "$reports/" || refuse "The reports cannot be written to their folder."
cat "$fresh/summary.md" >>"$GITHUB_STEP_SUMMARY"
{
  echo "verdict=$verdict"
  echo "rate=$(sed -n '/^  "crossing": {/,/^  }/s/^    "rate": \([0-9.e-]*\).*/\1/p' "$fresh/report.json")"
  echo "reports=$reports"
} >>"$GITHUB_OUTPUT"
exit "$status"
