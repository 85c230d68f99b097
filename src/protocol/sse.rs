//! A bounded parser of server-sent events, as the HTML standard defines them.

use std::time::Duration;

use super::lines::{Endings, Lines, TooLong};

#[derive(Debug, PartialEq)]
pub struct ServerSentEvent {
    pub name: String,
    pub data: Vec<u8>,
}

pub struct SseParser {
    lines: Lines,
    limit: usize,
    started: bool,
    name: String,
    data: Option<Vec<u8>>,
    pending_id: Option<String>,
    /// The id of the last whole event that had one.
    pub last_id: Option<String>,
    pub retry: Option<Duration>,
}

impl SseParser {
    pub fn new(limit: usize) -> Self {
        let lines = Lines::new(Endings::Any, limit);
        Self {
            lines,
            limit,
            started: false,
            name: String::new(),
            data: None,
            pending_id: None,
            last_id: None,
            retry: None,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.lines.feed(bytes);
    }

    /// The next whole event. One that only sets an id comes with empty data.
    pub fn next(&mut self) -> Result<Option<ServerSentEvent>, TooLong> {
        while let Some(mut line) = self.lines.next()? {
            if !std::mem::replace(&mut self.started, true) {
                line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            }
            if line.is_empty() {
                let (name, data, id) = (std::mem::take(&mut self.name), self.data.take(), self.pending_id.take());
                if data.is_none() && id.is_none() {
                    continue;
                }
                if let Some(id) = id {
                    self.last_id = Some(id).filter(|id| !id.is_empty());
                }
                return Ok(Some(ServerSentEvent { name, data: data.unwrap_or_default() }));
            }
            let (field, value) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
            let value = value.strip_prefix(b": ").or(value.strip_prefix(b":")).unwrap_or(value);
            let text = || String::from_utf8_lossy(value).into_owned();
            match (field, &mut self.data) {
                (b"data", Some(data)) if data.len() + value.len() >= self.limit => return Err(TooLong),
                (b"data", Some(data)) => data.extend([b"\n", value].into_iter().flatten()),
                (b"data", None) => self.data = Some(value.to_vec()),
                (b"event", _) => self.name = text(),
                (b"id", _) if !value.contains(&0) => self.pending_id = Some(text()),
                (b"retry", _) if value.iter().all(u8::is_ascii_digit) => {
                    self.retry = text().parse().ok().map(Duration::from_millis).or(self.retry);
                }
                _ => {}
            }
        }
        Ok(None)
    }
}

impl ServerSentEvent {
    pub fn is_message(&self) -> bool {
        matches!(self.name.as_str(), "" | "message") && !self.data.trim_ascii().is_empty()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(bytes: &[u8], chunk: usize, limit: usize) -> Result<Vec<ServerSentEvent>, TooLong> {
        let (mut parser, mut events) = (SseParser::new(limit), Vec::new());
        for piece in bytes.chunks(chunk) {
            parser.feed(piece);
            while let Some(event) = parser.next()? {
                events.push(event);
            }
        }
        Ok(events)
    }

    #[test]
    fn ids_count_only_once_their_event_is_whole() {
        let mut parser = SseParser::new(99);
        parser.feed(b"id: 1\nretry: 20\ndata:\n\nid: 2\ndata: {");
        assert!(!parser.next().unwrap().unwrap().is_message());
        assert_eq!(parser.next(), Ok(None));
        assert_eq!((parser.last_id.as_deref(), parser.retry), (Some("1"), Some(Duration::from_millis(20))));
    }

    #[test]
    fn an_event_cannot_grow_past_the_limit_by_many_short_lines() {
        assert_eq!(parse("data: 123456789\n".repeat(20).as_bytes(), 7, 100), Err(TooLong));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn every_legal_spelling_gives_the_same_events(
            events in prop::collection::vec(prop::collection::vec("[^ \r\n][^\r\n]{0,12}", 1..4), 0..5),
            ending in "\n|\r|\r\n", space in " ?", mark in "\u{feff}?", comments: bool, chunk in 1..20_usize,
        ) {
            let mut text = mark;
            for lines in &events {
                for line in lines {
                    text += &format!("data:{space}{line}{ending}");
                    if comments {
                        text += &format!(": keep-alive{ending}unknown{ending}");
                    }
                }
                text += &ending;
            }
            let expected = events.iter().map(|lines| ServerSentEvent { name: String::new(), data: lines.join("\n").into() });
            prop_assert_eq!(parse(text.as_bytes(), chunk, 1000), Ok(expected.collect()));
        }

        #[test]
        fn how_any_bytes_are_split_changes_nothing(text in "(data|id|event|:| |\r|\n|\u{feff}|\0|é){0,40}", chunk in 1..9_usize) {
            prop_assert_eq!(parse(text.as_bytes(), chunk, 30).ok(), parse(text.as_bytes(), 1000, 30).ok());
        }
    }
}
