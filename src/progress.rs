//! The progress bar. It shows only on a terminal, on standard error.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

const STEPS: f64 = 1000.0;

#[derive(Clone, Default)]
pub struct Progress(Option<ProgressBar>);

impl Progress {
    pub fn on_terminal() -> Self {
        let bar = ProgressBar::new(STEPS as u64);
        if bar.is_hidden() {
            return Self(None);
        }
        let style = ProgressStyle::with_template("{spinner} [{bar:24}] {elapsed} {wide_msg}");
        bar.set_style(style.expect("the template is valid").progress_chars("=> "));
        Self(Some(bar))
    }

    /// Starts the bar again for the next part of the run.
    pub fn stage(&self, name: impl AsRef<str>) {
        if let Some(bar) = &self.0 {
            bar.enable_steady_tick(Duration::from_millis(100));
            bar.set_position(0);
            bar.set_message(crate::text::printable(name.as_ref()));
        }
    }

    pub fn advance_to(&self, share: f64) {
        if let Some(bar) = &self.0 {
            bar.set_position((share.min(1.0) * STEPS) as u64);
        }
    }

    pub fn clear(&self) {
        if let Some(bar) = &self.0 {
            bar.finish_and_clear();
        }
    }
}
