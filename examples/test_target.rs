//! All of a test target that runs `scenarios/`. In your crate this is `tests/crosstalk.rs`, with `harness = false`.

fn main() -> std::process::ExitCode {
    mcp_crosstalk::test_main("scenarios")
}
