//! The event and line parsers never panic, keep to their limit, and do not care how the bytes are split.
#![no_main]
#![allow(dead_code, reason = "the parsers are private to the crate, so their files are included whole")]

#[path = "../../src/protocol/lines.rs"]
mod lines;
#[path = "../../src/protocol/sse.rs"]
mod sse;

use lines::{Endings, Lines, TooLong};

const LIMIT: usize = 48;

fn events(bytes: &[u8], chunk: usize) -> Result<(Vec<sse::ServerSentEvent>, Option<String>), TooLong> {
    let (mut parser, mut events) = (sse::SseParser::new(LIMIT), Vec::new());
    for piece in bytes.chunks(chunk) {
        parser.feed(piece);
        while let Some(event) = parser.next()? {
            assert!(event.data.len() <= LIMIT);
            events.push(event);
        }
    }
    Ok((events, parser.last_id))
}

fn lines(bytes: &[u8], chunk: usize) -> Result<Vec<Vec<u8>>, TooLong> {
    let (mut parser, mut lines) = (Lines::new(Endings::LineFeed, LIMIT), Vec::new());
    for piece in bytes.chunks(chunk) {
        parser.feed(piece);
        while let Some(line) = parser.next()? {
            lines.push(line.to_vec());
        }
    }
    Ok(lines)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&chunk, bytes)) = input.split_first() else { return };
    let chunk = usize::from(chunk % 16) + 1;
    assert_eq!(events(bytes, chunk), events(bytes, usize::MAX));
    let mut expected: Vec<Vec<u8>> = bytes.split(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect();
    let fits = expected.iter().all(|line| line.len() <= LIMIT);
    expected.pop();
    assert_eq!(lines(bytes, chunk), if fits { Ok(expected) } else { Err(TooLong) });
});
