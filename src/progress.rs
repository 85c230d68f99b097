//! Where a run says how far it is.

pub trait Meter: Send + Sync {
    /// Starts again for the next part of the run.
    fn stage(&self, name: &str);
    fn advance_to(&self, share: f64);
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

    pub fn clear(&self) {
        self.0.iter().for_each(|meter| meter.clear());
    }
}
