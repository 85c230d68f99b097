//! Tells a server that sheds load on purpose from one that fails under it, when there is no status code to go by.

const SIGNS: [&str; 15] = [
    "rate limit",
    "ratelimit",
    "too many requests",
    "too many calls",
    "throttled",
    "quota exceeded",
    "server busy",
    "server is busy",
    "too busy",
    "overloaded",
    "at capacity",
    "queue full",
    "queue is full",
    "retry after",
    "retryafter",
];
/// Beside "concurrent" or "concurrency", these speak of a cap.
const CAPS: [&str; 4] = ["too many", "at most", "max", "limit"];

pub fn sounds_like_a_refusal(text: &str) -> bool {
    let text = text.to_lowercase().replace(['_', '-'], " ");
    let has_any = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
    has_any(&SIGNS) || (text.contains("concurren") && has_any(&CAPS))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cap_is_a_refusal_and_a_clash_is_not() {
        for cap in ["Rate-limit hit", "At most 2 concurrent calls", r#"{"status":"QUEUE_FULL"}"#, "Server is busy"] {
            assert!(sounds_like_a_refusal(cap), "{cap}");
        }
        for clash in ["database is locked", "SQLITE_BUSY", "concurrent operations are not permitted on this session"] {
            assert!(!sounds_like_a_refusal(clash), "{clash}");
        }
    }
}
