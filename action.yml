name: mcp-crosstalk
description: Find crossed replies and other concurrency faults in an MCP server or client
branding:
  icon: shuffle
  color: red

inputs:
  args:
    description: >-
      The arguments after the subcommand, such as `http://127.0.0.1:3000/mcp -- node server.js`.
      Quotes group words, a line may end in a backslash, and no shell ever reads them.
    required: true
  command:
    description: The subcommand, one of run, client, replay and report.
    default: run
  binary:
    description: An mcp-crosstalk binary to use. Without one, this action's release is downloaded, or built if it has none.
    default: ""
  reports:
    description: The folder for report.json, report.html, summary.md, junit.xml and badge.svg.
    default: mcp-crosstalk-reports
  working-directory:
    description: Where to run.
    default: .

outputs:
  verdict:
    description: pass, fail or inconclusive; error if the arguments or a file are wrong.
    value: ${{ steps.run.outputs.verdict }}
  rate:
    description: The share of rounds that crossed in the worst layout, from 0 to 1; empty if no round ran.
    value: ${{ steps.run.outputs.rate }}
  reports:
    description: The absolute path of the folder of reports.
    value: ${{ steps.run.outputs.reports }}

runs:
  using: composite
  steps:
    - id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      # Inputs pass through the environment, so that none becomes part of a script.
      env:
        CROSSTALK_ARGS: ${{ inputs.args }}
        CROSSTALK_COMMAND: ${{ inputs.command }}
        CROSSTALK_BINARY: ${{ inputs.binary }}
        CROSSTALK_REPORTS: ${{ inputs.reports }}
        CROSSTALK_REPOSITORY: ${{ github.action_repository }}
      run: bash "$GITHUB_ACTION_PATH/.ci/action.sh"
