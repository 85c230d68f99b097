//! A probe is one kind of call that rounds can make: what it asks, and what is known of its answers.

use std::sync::Arc;
use std::time::Duration;

use rand::prelude::*;
use serde_json::Value;

use super::profile::Profile;
use crate::json;
use crate::model::{CallTemplate, Marker, Markers, Operation, PLACEHOLDER, Reach, Request};
use crate::protocol::{Generator, Schema};

#[derive(Clone)]
pub struct Probe {
    pub operation: Arc<Operation>,
    pub source: Source,
    /// What the user said of it, if they named it.
    pub named: Option<Arc<CallTemplate>>,
    pub output: Option<Arc<Schema>>,
    pub profile: Profile,
    /// The usual duration of a call made alone.
    pub latency: Duration,
    /// The bytes of its largest answer alone.
    pub size: usize,
    /// Whether there is no end of arguments that the server has never seen.
    pub renewable: bool,
    /// False when a call fails if it is made twice, as creating something does.
    pub repeatable: bool,
    /// Any answer can show a crossing, but only a real one earns a pass.
    pub reach: Reach,
    /// Its errors stand in for answers.
    pub only_errors: bool,
    /// It adds to what `crossing` covers, and no other check uses it.
    pub is_extra: bool,
    /// The fields that the user wants left alone.
    pub ignore: Vec<String>,
    /// Whether one of its fields has moved by itself since calibration.
    pub drifts: bool,
    /// How often it has been calibrated again because of that.
    pub relearnt: u32,
}

#[derive(Clone)]
pub enum Source {
    Generated(Arc<Generator>),
    /// Arguments in which the marker's placeholder is filled, if they have one.
    Template(Value),
    /// The same, for any of these.
    OneOf(Vec<Value>),
}

impl Source {
    pub fn arguments(&self, marker: &str, rng: &mut SmallRng) -> Value {
        match self {
            Self::Generated(generator) => generator.generate(rng, marker),
            Self::Template(template) => json::replace(template, PLACEHOLDER, marker),
            Self::OneOf(choices) => {
                choices.choose(rng).map_or(Value::Null, |one| json::replace(one, PLACEHOLDER, marker))
            }
        }
    }
}

impl Probe {
    pub fn new(operation: Arc<Operation>, source: Source) -> Self {
        Self {
            operation,
            source,
            named: None,
            output: None,
            profile: Profile::default(),
            latency: Duration::ZERO,
            size: 0,
            renewable: false,
            repeatable: true,
            reach: Reach::Real,
            only_errors: false,
            is_extra: false,
            ignore: Vec::new(),
            drifts: false,
            relearnt: 0,
        }
    }

    /// New arguments. `index` is this probe's place among all probes.
    pub fn request(
        &self,
        index: usize,
        identity: usize,
        (markers, marker): (Markers, Marker),
        rng: &mut SmallRng,
    ) -> Request {
        // A user's own arguments stay as they were written.
        let may_stretch = match &self.source {
            Source::Generated(generator) => generator.takes_longer_markers(),
            Source::Template(_) => false,
            Source::OneOf(_) => true,
        };
        let text = if may_stretch && self.expectations().is_none() {
            markers.text_with_tail(marker)
        } else {
            markers.text(marker)
        };
        let arguments = self.source.arguments(&text, rng);
        Request { operation: Arc::clone(&self.operation), arguments, marker, identity, probe: index, pooled: None }
    }

    pub fn is_same_tool(&self, other: &Self) -> bool {
        (self.operation.method, &self.operation.name) == (other.operation.method, &other.operation.name)
    }

    /// What the user expects of its results, if anything.
    pub fn expectations(&self) -> Option<&CallTemplate> {
        self.named.as_deref().filter(|named| !named.expect.is_empty() || !named.expect_text.is_empty())
    }

    /// Whether the user named a field's path, or one above it, as one to ignore.
    pub fn ignores(&self, path: &str) -> bool {
        let covers = |ignored: &String| {
            let any_index = |step: &str| if step.parse::<usize>().is_ok() { "*".to_owned() } else { step.to_owned() };
            let wild = ignored.split('/').map(any_index).collect::<Vec<_>>().join("/");
            let is_under = |path: &str, above: &str| {
                path.strip_prefix(above).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', ' ', ':']))
            };
            [path, pointer_in(path)].iter().any(|path| is_under(path, ignored) || is_under(path, &wild))
        };
        self.ignore.iter().any(covers)
    }
}

/// A field's path without the part of the answer that it is in, since a result usually says everything twice.
pub fn pointer_in(path: &str) -> &str {
    match path.split_once(':') {
        Some((_, pointer)) if !path.starts_with('/') && pointer.starts_with('/') => pointer,
        _ => path,
    }
}
