//! The progress bar. It shows only on a terminal, on standard error.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::progress::{Meter, Progress};

const STEPS: f64 = 1000.0;

pub fn progress_bar() -> Progress {
    let style = ProgressStyle::with_template("{spinner} [{bar:24}] {elapsed} {wide_msg}");
    let bar = ProgressBar::new(STEPS as u64).with_style(style.expect("the template is valid").progress_chars("=> "));
    Progress(if bar.is_hidden() { None } else { Some(std::sync::Arc::new(bar)) })
}

impl Meter for ProgressBar {
    fn stage(&self, name: &str) {
        self.enable_steady_tick(Duration::from_millis(100));
        self.set_position(0);
        self.say(name);
    }

    fn say(&self, text: &str) {
        self.set_message(crate::text::printable(text));
    }

    fn advance_to(&self, share: f64) {
        self.set_position((share.min(1.0) * STEPS) as u64);
    }

    fn aside(&self, print: &dyn Fn()) {
        self.suspend(print);
    }

    fn clear(&self) {
        self.finish_and_clear();
    }
}
