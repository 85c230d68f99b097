//! Where a run says how far it is.

pub trait Meter: Send + Sync {
    /// Starts again for the next part of the run.
    fn stage(&self, name: &str);
    fn advance_to(&self, share: f64);
    fn say(&self, text: &str);
    fn clear(&self);
}

/// By default nobody is watching.
#[derive(Default)]
pub struct Progress(pub Option<Box<dyn Meter>>);

impl Progress {
    pub fn stage(&self, name: impl AsRef<str>) {
        self.0.iter().for_each(|meter| meter.stage(name.as_ref()));
    }

    pub fn advance_to(&self, share: f64) {
        self.0.iter().for_each(|meter| meter.advance_to(share));
    }

    /// Changes the words of the current part.
    pub fn say(&self, text: impl Fn() -> String) {
        self.0.iter().for_each(|meter| meter.say(&text()));
    }

    pub fn clear(&self) {
        self.0.iter().for_each(|meter| meter.clear());
    }
}
