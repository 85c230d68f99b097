//! Splits a byte stream into lines of bounded length. Bytes are decoded only once a line is whole.

#[derive(Debug, PartialEq)]
pub struct TooLong;

#[derive(Clone, Copy, PartialEq)]
pub enum Endings {
    /// LF, as on stdio. A CR before it stays in the line, where JSON takes it for white space.
    LineFeed,
    /// LF, CR or CRLF, as in an event stream.
    Any,
}

pub struct Lines {
    endings: Endings,
    limit: usize,
    buffer: Vec<u8>,
    start: usize,
    /// No ending lies between `start` and here, so a long line is searched only once.
    searched: usize,
    after_carriage_return: bool,
}

impl Lines {
    pub fn new(endings: Endings, limit: usize) -> Self {
        Self { endings, limit, buffer: Vec::new(), start: 0, searched: 0, after_carriage_return: false }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.start);
        self.searched -= self.start;
        self.start = 0;
        self.buffer.extend_from_slice(bytes);
    }

    pub fn next(&mut self) -> Result<Option<&[u8]>, TooLong> {
        if let Some(&byte) = self.buffer.get(self.start).filter(|_| self.after_carriage_return) {
            self.after_carriage_return = false;
            self.start += usize::from(byte == b'\n');
            self.searched = self.start;
        }
        let rest = &self.buffer[self.searched..];
        let found = match self.endings {
            Endings::LineFeed => memchr::memchr(b'\n', rest),
            Endings::Any => memchr::memchr2(b'\n', b'\r', rest),
        };
        let line = self.start..self.searched + found.unwrap_or(rest.len());
        if line.len() > self.limit {
            return Err(TooLong);
        }
        self.searched = line.end;
        if found.is_none() {
            return Ok(None);
        }
        self.after_carriage_return = self.buffer[line.end] == b'\r';
        (self.start, self.searched) = (line.end + 1, line.end + 1);
        Ok(Some(&self.buffer[line]))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_line_with_no_end_is_refused_at_the_limit() {
        let mut lines = Lines::new(Endings::LineFeed, 8);
        lines.feed(b"12345678");
        assert_eq!(lines.next(), Ok(None));
        lines.feed(b"9");
        assert_eq!(lines.next(), Err(TooLong));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn lines_come_back_whole_however_the_bytes_are_split(
            sent in prop::collection::vec("[^\n]{0,12}", 0..8), chunk in 1..9_usize,
        ) {
            let (mut lines, mut received) = (Lines::new(Endings::LineFeed, 100), Vec::new());
            for piece in sent.iter().map(|line| format!("{line}\n")).collect::<String>().as_bytes().chunks(chunk) {
                lines.feed(piece);
                while let Some(line) = lines.next().unwrap() {
                    received.push(String::from_utf8(line.to_vec()).unwrap());
                }
            }
            prop_assert_eq!(received, sent);
        }
    }
}
