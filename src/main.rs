//! The `mcp-crosstalk` program.

// A fast run spends much of its time allocating, and frees on one thread what it made on another.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    mcp_crosstalk::program_main()
}
