//! Bounds on what a server may send. Each is well above what real servers do; docs/limits.md lists them.

/// One message, line or event.
pub const FRAME_BYTES: usize = 16 << 20;
/// All that one round receives. Rounds are planned for half of it, going by the answers to calls made alone.
pub const ROUND_BYTES: usize = 512 << 20;
/// Places in one answer that are judged; the items of a list share theirs.
pub const FIELDS: usize = 100_000;
/// Arrays and objects inside each other; the JSON parser's own bound.
pub const NESTING: usize = 128;
/// Messages on one call's stream.
pub const MESSAGES_PER_CALL: usize = 10_000;
/// Side messages kept for judging, for one call or one session in one round, and their total size.
pub const KEPT_MESSAGES: usize = 1000;
pub const KEPT_BYTES: usize = 1 << 20;
pub const LIST_PAGES: usize = 1000;
pub const LIST_ENTRIES: usize = 20_000;
/// The strings and numbers in the arguments of a tool for which races are inferred.
pub const ARGUMENTS: usize = 100;
/// `input_required` retries of one call.
pub const INPUT_RETRIES: i64 = 16;
/// Subschemas visited to validate one result.
pub const SCHEMA_STEPS: u32 = 1_000_000;
/// Backtracking steps to match one pattern.
pub const PATTERN_STEPS: usize = 100_000;

pub fn frame_too_large() -> String {
    format!("a message went on past the limit of {} MiB", FRAME_BYTES >> 20)
}
