//! Reads what a started command prints, and keeps the latest of it.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt};

use super::Recorder;
use crate::model::Time;
use crate::text::shorten;

const KEPT_BYTES: usize = 1 << 20;
const SHOWN_LINES: usize = 20;
const SHOWN_CHARACTERS: usize = 300;
/// A longer line is passed on in pieces.
const LONGEST_LINE: usize = 1 << 20;

#[derive(Default)]
pub struct RecentOutput {
    /// Each line, shortened, after when and by which process it was printed.
    lines: VecDeque<(Time, u32, String)>,
    bytes: usize,
}

impl RecentOutput {
    pub fn add(&mut self, at: Time, pid: u32, text: &str) {
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            let line = shorten(line, SHOWN_CHARACTERS);
            self.bytes += cost(&line);
            self.lines.push_back((at, pid, line));
        }
        while self.bytes > KEPT_BYTES {
            self.bytes -= self.lines.pop_front().map_or(self.bytes, |(_, _, line)| cost(&line));
        }
    }

    pub fn last_lines(&self, wanted: impl Fn(Time, u32) -> bool) -> Vec<String> {
        let newest_first = self.lines.iter().rev().filter(|(at, pid, _)| wanted(*at, *pid)).take(SHOWN_LINES);
        let mut lines: Vec<String> = newest_first.map(|(_, _, line)| line.clone()).collect();
        lines.reverse();
        lines
    }
}

fn cost(line: &str) -> usize {
    line.len() + size_of::<(Time, u32, String)>()
}

/// Drains a stream, so that the command never blocks on it. Only whole lines go on, so that no read cuts a
/// credential in two.
pub async fn drain(mut stream: impl AsyncRead + Unpin, pid: u32, recorder: Arc<Recorder>) {
    let (mut chunk, mut pending) = (vec![0; 64 * 1024], Vec::new());
    while let Ok(length @ 1..) = stream.read(&mut chunk).await {
        let earlier = pending.len();
        pending.extend_from_slice(&chunk[..length]);
        let whole = match memchr::memrchr(b'\n', &chunk[..length]) {
            Some(newline) => earlier + newline + 1,
            None if pending.len() > LONGEST_LINE => recorder.secrets().safe_cut(&pending),
            None => continue,
        };
        recorder.printed(pid, &pending[..whole]);
        pending.drain(..whole);
    }
    recorder.printed(pid, &pending);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::{Scenario, Target};
    use crate::secrets::Secrets;
    use crate::transport::LogFiles;

    #[tokio::test]
    async fn a_credential_is_hidden_wherever_a_read_or_an_endless_line_is_cut() {
        let (secrets, log) = (Secrets::default(), tempfile::NamedTempFile::new().unwrap());
        secrets.add("hunter2222");
        let scenario = Scenario { server_log: Some(log.path().into()), ..Scenario::new(Target::default()) };
        let recorder = Recorder::new(secrets, LogFiles::of(&[scenario]).unwrap().remove(0));
        let printed = "key=hunter2222,".repeat(2 * LONGEST_LINE / 15) + "\nlast";
        drain(printed.as_bytes(), 7, Arc::clone(&recorder)).await;
        let written = std::fs::read_to_string(log.path()).unwrap();
        assert!(
            written.lines().count() > 2
                && written.replace('\n', "") == printed.replace("hunter2222", "[redacted]").replace('\n', "")
        );
        assert_eq!(recorder.last_lines_of(7).last().unwrap(), "last");
    }

    #[test]
    fn only_the_latest_output_is_kept() {
        let mut recent = RecentOutput::default();
        (0..100_000).for_each(|line| recent.add(Time::from_secs(line), 1, &format!("line {line}")));
        assert!(recent.bytes <= KEPT_BYTES);
        assert_eq!(recent.last_lines(|at, _| at.as_secs() >= 99_998), ["line 99998", "line 99999"]);
    }
}
