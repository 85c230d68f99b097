//! Runs one trial of a race: its setup, its callers together or in turn, its reads, and its clean-up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::OwnedMutexGuard;

use crate::checks::Context;
use crate::diagnose::{Occasion, Witness};
use crate::discover::{Answer, Lab, Role, leaves, named_probes, plain};
use crate::engine::{find_capture, substitute};
use crate::judge::races::{Entry, History, Names, Node, Order};
use crate::judge::{Probe, Sign, Symptom};
use crate::model::{
    CHANGED, Call, Effect, Exchange, InconclusiveReason, Kind, Marker, Outcome, PLACEHOLDER, Plan, Purpose, Race,
    RaceStep, Reach, ReasonKind, Release, Request, Round, Sessions, Step, asks_for_a_retry, placeholders,
};
use crate::protocol::Problem;
use crate::scenario::NamedCall;

pub type Values = BTreeMap<String, Value>;

pub struct Stage<'a, 'c> {
    pub context: &'a mut Context<'c>,
    pub lab: &'a mut Lab,
    tools: BTreeMap<String, Tool>,
    /// The creating tools whose answers hold an id that is not proven to be the new thing's.
    pub unproven: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Tool {
    pub probe: Probe,
    pub role: Role,
    input: Value,
}

pub enum How<'o> {
    InTurn(&'o Order),
    /// With each caller's wait after the release.
    Together(Release, &'o [Duration]),
}

pub struct Trial {
    /// The callers' calls and, after them, the latest reads.
    pub round: Round,
    /// For each of those, whose it is.
    pub entries: Vec<Entry>,
    /// A step of the setup that failed, or whose capture of this name found nothing.
    pub failed_setup: Option<(RaceStep, Outcome, Option<String>)>,
    pub names: Vec<(Marker, String)>,
    purpose: Purpose,
    /// What the setup captured, and then what each caller did.
    pub values: Values,
    captured: Vec<Values>,
    /// What each read that names no entity gave beforehand.
    before: Vec<Option<Exchange>>,
    /// What was created: by which tool, and the values that name it, its id first. The key is the call and what it
    /// captured, since a repeat of both makes no second thing.
    created: BTreeMap<String, (String, Vec<String>)>,
    /// The values in each call that deleted something.
    deleted: Vec<BTreeSet<String>>,
    /// An interrupted run waits for this, so that the trial is cleaned up.
    _writing: OwnedMutexGuard<()>,
}

impl<'a, 'c> Stage<'a, 'c> {
    pub fn new(context: &'a mut Context<'c>, lab: &'a mut Lab) -> Self {
        let tool = |definition: &Value| {
            let name = definition["name"].as_str()?;
            let probe = named_probes(&NamedCall::tool(name, None), &lab.catalog).ok()?.ok()?.into_iter().next()?;
            Some((
                name.to_owned(),
                Tool { probe, role: Role::of(definition), input: definition["inputSchema"].clone() },
            ))
        };
        Self { tools: lab.catalog.tools.iter().filter_map(tool).collect(), context, lab, unproven: BTreeSet::new() }
    }

    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools.get(name)
    }

    pub fn only_reads(&self, steps: &[RaceStep]) -> bool {
        steps.iter().all(|step| self.tool(&step.tool).is_some_and(|tool| tool.role == Role::Reads))
    }

    /// Why no trial of this race may start. One that the cap cut short could not clean up after itself.
    pub fn why_not(&self, race: &Race) -> Option<InconclusiveReason> {
        let (context, ledger) = (&*self.context, self.lab.engine.ledger());
        let acts = || race.setup.iter().chain(race.together.iter().flatten());
        let writes = acts().filter(|step| !self.only_reads(std::slice::from_ref(step))).count() as u64;
        let is_capped = |step: &&RaceStep| self.tool(&step.tool).is_some_and(|tool| self.lab.is_capped(&tool.probe));
        let per_caller = race.steps().filter(is_capped).count() + context.scenario.setup.len();
        let calls = (per_caller * (race.together.len() + 2)) as u64;
        let is_stopped = |tool: &String| {
            context.outcomes().flat_map(|outcome| &outcome.writes.changed).any(|change| change.tool == *tool)
        };
        if race.steps().any(|step| is_stopped(&step.tool)) {
            Some(ReasonKind::ControlFailed.because(CHANGED, "leave it out with --skip-tool"))
        } else if context.current.writes.made + writes > context.scenario.max_writes {
            let what = format!("the cap of {} writes was reached", context.scenario.max_writes);
            Some(ReasonKind::HarnessLimit.because(what, "raise it with --max-writes"))
        } else {
            ledger.left_until(1.0).is_some_and(|left| calls > left).then(|| context.out_of_calls())
        }
    }

    async fn new_trial(&mut self, callers: usize, purpose: Purpose) -> Trial {
        let marker = self.lab.next_marker();
        Trial {
            round: Round { purpose, ..Round::default() },
            entries: Vec::new(),
            failed_setup: None,
            names: vec![(marker, "trial".into())],
            purpose,
            values: [("trial".into(), self.lab.oracle.markers.text(marker).into())].into(),
            captured: vec![Values::new(); callers],
            before: Vec::new(),
            created: BTreeMap::new(),
            deleted: Vec::new(),
            _writing: Arc::clone(&self.context.writing).lock_owned().await,
        }
    }

    /// Runs the setup and the callers. Follow it with [`Self::observe`], and always with [`Self::finish`].
    pub async fn start(&mut self, race: &Race, sessions: Sessions, how: How<'_>) -> Trial {
        let mut trial = self.new_trial(race.together.len(), Purpose::trial_if(matches!(how, How::Together(..)))).await;
        for (index, step) in race.setup.iter().enumerate() {
            let Some(exchange) = self.call_alone(&mut trial, step, None, &format!("setup {}", letter(index))).await
            else {
                continue;
            };
            self.count(&mut trial, step, &exchange);
            trial.values.extend(captures(step, &exchange));
            let missing = step.capture.keys().find(|name| !trial.values.contains_key(*name)).cloned();
            // A step may fail because there was nothing to undo. What matters is that it was heard.
            if missing.is_some() || exchange.reply.outcome.answer().is_none() {
                trial.failed_setup =
                    Some((step.clone(), exchange.reply.outcome.clone(), exchange.success().and(missing)));
                return trial;
            }
        }
        // A read of a new entity would warm a cache, and hide a stale one.
        for step in &race.observe {
            let before = if placeholders(&step.arguments).is_empty() {
                self.call_alone(&mut trial, step, None, "read").await
            } else {
                None
            };
            trial.before.push(before);
        }
        self.run_callers(race, sessions, how, &mut trial).await;
        trial
    }

    async fn run_callers(&mut self, race: &Race, sessions: Sessions, how: How<'_>, trial: &mut Trial) {
        let everyone: Order = (0..race.together.len()).collect();
        let (order, release, waits) = match how {
            How::InTurn(order) => (order, Release::Serial, &[][..]),
            How::Together(release, waits) => (&everyone, release, waits),
        };
        let slot = |caller: usize| match sessions {
            Sessions::Separate => caller,
            Sessions::Shared => 0,
            Sessions::PerCall => caller + 1,
        };
        let mut callers = Vec::new();
        for &caller in order {
            let mut calls = Vec::new();
            for (index, step) in race.together[caller].iter().enumerate() {
                let name = letter(caller).to_uppercase() + &if index > 0 { letter(index) } else { String::new() };
                let request = self.request(trial, step, None, &name);
                let after = waits.get(caller).copied().filter(|_| index == 0).unwrap_or_default();
                calls.push(Call {
                    after,
                    captures: Some(Arc::new(step.capture.clone())),
                    ..self.lab.call(slot(caller), request)
                });
                trial.entries.push(Entry {
                    is_read: false,
                    caller: Some(caller),
                    step: index,
                    tool: step.tool.clone(),
                });
            }
            callers.push(calls);
        }
        let slots: BTreeSet<usize> = everyone.iter().map(|&caller| slot(caller)).collect();
        let open = Step::OpenInTurn(slots.iter().map(|&slot| self.lab.opening(slot)).collect());
        let close = (sessions == Sessions::PerCall).then(|| Step::Close(slots.into_iter().collect()));
        trial.round = self
            .lab
            .run(Plan::new(trial.purpose, [open, Step::Callers { callers, release }].into_iter().chain(close)))
            .await;
        for (entry, exchange) in trial.entries.clone().iter().zip(trial.round.exchanges.clone()) {
            let caller = entry.caller.unwrap_or_default();
            let step = &race.together[caller][entry.step];
            self.count(trial, step, &exchange);
            trial.captured[caller].extend(captures(step, &exchange));
        }
    }

    /// Makes the reads, one at a time, in place of any earlier ones.
    pub async fn observe(&mut self, race: &Race, trial: &mut Trial) {
        trial.entries.retain(|entry| !entry.is_read);
        trial.round.exchanges.truncate(trial.entries.len());
        for (index, step) in
            race.observe.iter().enumerate().filter(|_| trial.failed_setup.is_none()).collect::<Vec<_>>()
        {
            for caller in trial.owners(step) {
                let Some(exchange) = self.call_alone(trial, step, caller, "read").await else { continue };
                trial.values.extend(captures(step, &exchange));
                trial.round.exchanges.push(exchange);
                trial.entries.push(Entry { is_read: true, caller, step: index, tool: step.tool.clone() });
            }
        }
    }

    /// Cleans up, and counts what is left behind. Returns the calls and their entries.
    pub async fn finish(&mut self, race: &Race, mut trial: Trial) -> (Round, Vec<Entry>) {
        self.clean_up(&race.cleanup, &mut trial).await;
        let (writes, left) =
            (&mut self.context.current.writes, trial.created.len().saturating_sub(trial.deleted.len()));
        writes.left_behind += left as u64;
        let is_deleted =
            |names: &[String]| trial.deleted.iter().any(|values| names.iter().any(|name| values.contains(name)));
        for (tool, names) in trial.created.values().filter(|(_, names)| left > 0 && !is_deleted(names)) {
            if let Some(name) = names.first() {
                writes.left.entry(tool.clone()).or_default().insert(name.clone());
            }
        }
        self.check_schemas(&trial.round);
        (trial.round, trial.entries)
    }

    async fn clean_up(&mut self, steps: &[RaceStep], trial: &mut Trial) {
        for step in steps {
            for caller in trial.owners(step) {
                let exchange = self.call_alone(trial, step, caller, "cleanup").await;
                let done = exchange.filter(|exchange| effect_of(exchange) == Effect::Succeeded);
                trial.deleted.extend(done.map(|exchange| values_in(&exchange).collect()));
            }
        }
    }

    /// Deletes what a finished trial made before it was known how to. `values` are that trial's.
    pub async fn sweep(&mut self, tool: &str, steps: &[RaceStep], values: Values) {
        let mut trial = self.new_trial(0, Purpose::Control).await;
        trial.values = values;
        self.clean_up(steps, &mut trial).await;
        let (writes, markers) = (&mut self.context.current.writes, self.lab.oracle.markers);
        writes.left_behind = writes.left_behind.saturating_sub(trial.deleted.len() as u64);
        // It was listed by its id, or by its text if the id was not known yet.
        let own = markers.find_in(&trial.values["trial"]);
        let is_its_name = |name: &String| {
            trial.values.values().any(|value| plain(value) == *name)
                || markers.find(name).any(|(_, marker)| own.contains(&marker))
        };
        if let Some(names) = writes.left.get_mut(tool).filter(|_| !trial.deleted.is_empty()) {
            names.retain(|name| !is_its_name(name));
        }
        writes.left.retain(|_, names| !names.is_empty());
    }

    fn check_schemas(&mut self, round: &Round) {
        let broken = round.exchanges.iter().enumerate().find_map(|(index, exchange)| {
            let schema = self.tool(&exchange.call.request.operation.name)?.probe.output.as_ref()?;
            let Err(Problem::Invalid(why)) =
                self.lab.oracle.validate(schema, &*exchange.success().and(exchange.result())?)
            else {
                return None;
            };
            let detail = format!("got a result that breaks the tool's outputSchema: {why}");
            Some(Symptom::certain(Kind::SchemaViolation, Sign::Schema, Some(index), detail))
        });
        let Some(symptom) = broken else { return };
        let witness = Witness { scenario: self.context.scenario, oracle: &self.lab.oracle };
        let mut finding = witness.finding(self.context.current.check, round, &[], &symptom, Occasion::alone());
        finding.tools.extend(symptom.victim.map(|index| round.exchanges[index].call.request.operation.title()));
        self.context.current.add_finding(finding);
    }

    fn count(&mut self, trial: &mut Trial, step: &RaceStep, exchange: &Exchange) {
        let role = self.tool(&step.tool).map(|tool| tool.role);
        self.context.current.writes.made += u64::from(role != Some(Role::Reads));
        let is_part = placeholders(&step.arguments).iter().any(|name| name != "trial" && name != "marker");
        match role.filter(|_| effect_of(exchange) != Effect::Failed) {
            // What is added to a new entity goes with it.
            Some(Role::Creates) if !is_part => {
                // Of several possible ids none is sure, and a wrong one would have the user delete something else.
                let ids = captures(step, exchange)
                    .into_values()
                    .filter(|_| step.capture.len() == 1 && !self.unproven.contains(&step.tool));
                let texts = values_in(exchange).filter(|value| self.lab.oracle.markers.find(value).next().is_some());
                let call = format!("{} {:?}", exchange.call.request.arguments, captures(step, exchange));
                trial.created.insert(call, (step.tool.clone(), ids.map(|id| plain(&id)).chain(texts).collect()));
            }
            Some(Role::Deletes) => trial.deleted.push(values_in(exchange).collect()),
            _ => {}
        }
    }

    /// None if it needs a value that was not captured.
    async fn call_alone(
        &mut self,
        trial: &mut Trial,
        step: &RaceStep,
        caller: Option<usize>,
        name: &str,
    ) -> Option<Exchange> {
        let request = self.request(trial, step, caller, name);
        let is_of_session =
            |name: &String| self.context.scenario.setup.iter().any(|step| step.captures.contains_key(name));
        let is_ready = placeholders(&step.arguments)
            .iter()
            .all(|name| is_of_session(name) || !placeholders(&request.arguments).contains(name));
        let opening = self.lab.opening(0);
        if is_ready { self.lab.one(opening, &request, Purpose::Control).await.exchanges.pop() } else { None }
    }

    fn request(&mut self, trial: &mut Trial, step: &RaceStep, caller: Option<usize>, name: &str) -> Arc<Request> {
        let (marker, tool) = (self.lab.next_marker(), self.tools[&step.tool].clone());
        trial.names.push((marker, name.replace(' ', "-")));
        let mut arguments = crate::json::replace(&step.arguments, PLACEHOLDER, &self.lab.oracle.markers.text(marker));
        for (name, value) in caller.into_iter().flat_map(|caller| &trial.captured[caller]).chain(&trial.values) {
            substitute(&mut arguments, &format!("{{{{{name}}}}}"), value);
        }
        // An id that was captured from prose is text, and the tool may want a number; or the other way round.
        for (name, value) in arguments
            .as_object_mut()
            .into_iter()
            .flatten()
            .filter(|(name, value)| step.arguments[name.as_str()] != **value)
        {
            match (tool.input["properties"][name]["type"].as_str(), &*value) {
                (Some("integer" | "number"), Value::String(text)) if let Ok(number) = text.parse::<i64>() => {
                    *value = number.into()
                }
                (Some("string"), Value::Number(number)) => *value = number.to_string().into(),
                _ => {}
            }
        }
        Arc::new(Request {
            operation: tool.probe.operation,
            arguments,
            marker,
            identity: 0,
            probe: usize::MAX,
            pooled: None,
        })
    }

    /// What a trial came to. None if something on the way failed, so that it shows nothing about the race.
    pub fn history(&self, race: &Race, trial: &Trial) -> Option<History> {
        let markers = self.lab.oracle.markers;
        let node = |exchange: &Exchange| match exchange.result() {
            Some(result) => Node::of(&Answer::content_of(&result), &Names { markers, own: &trial.names }),
            None => Node::word("error"),
        };
        let mut history = History { entries: Vec::new(), effects: vec![Effect::Succeeded; race.together.len()] };
        for (entry, exchange) in trial.entries.iter().zip(&trial.round.exchanges) {
            let is_heard = exchange.reply.outcome.answer().is_some();
            let node = match (entry.caller.filter(|_| !entry.is_read), trial.before.get(entry.step)) {
                (Some(caller), _) if race.together[caller].len() == 1 => {
                    history.effects[caller] = effect_of(exchange);
                    node(exchange)
                }
                // Half of a caller's steps is no order.
                _ if !is_heard && !matches!(exchange.reply.outcome, Outcome::NotSent(_)) => return None,
                (None, Some(Some(before))) => node(exchange)
                    .since(&node(before.reply.outcome.answer().and(Some(before))?))
                    .without_others(markers),
                (None, _) => node(exchange).without_others(markers),
                (Some(_), _) => node(exchange),
            };
            history.entries.push((entry.clone(), node));
        }
        history.entries.sort_by(|(a, _), (b, _)| a.cmp(b));
        trial.failed_setup.is_none().then_some(history)
    }
}

impl Trial {
    /// A step that uses what callers captured is made once for each of them.
    fn owners(&self, step: &RaceStep) -> Vec<Option<usize>> {
        let names = placeholders(&step.arguments);
        let has_one = |caller: &usize| names.iter().any(|name| self.captured[*caller].contains_key(name));
        let owners: Vec<_> = (0..self.captured.len()).filter(has_one).map(Some).collect();
        if owners.is_empty() { vec![None] } else { owners }
    }

    /// Whether every read failed, or the setup did.
    pub fn is_broken(&self) -> bool {
        let mut reads = self.entries.iter().zip(&self.round.exchanges).filter(|(entry, _)| entry.is_read).peekable();
        self.failed_setup.is_some()
            || (reads.peek().is_some() && reads.all(|(_, read)| effect_of(read) != Effect::Succeeded))
    }
}

/// Some servers say that a call failed in an ordinary answer.
pub fn effect_of(exchange: &Exchange) -> Effect {
    let outcome = &exchange.reply.outcome;
    let says_it_failed = || {
        let said = outcome.said();
        Answer::of(outcome, &exchange.call.request.arguments).is_some_and(|answer| answer.reach == Reach::Error)
            || asks_for_a_retry(&said)
    };
    match outcome.effect() {
        Effect::Succeeded if says_it_failed() => Effect::Failed,
        effect => effect,
    }
}

fn values_in(exchange: &Exchange) -> impl Iterator<Item = String> {
    leaves(&exchange.call.request.arguments).into_iter().map(|(_, value)| plain(value))
}

pub fn captures(step: &RaceStep, exchange: &Exchange) -> Values {
    let Some(result) = exchange.result().filter(|_| !step.capture.is_empty()) else { return Values::new() };
    step.capture.iter().filter_map(|(name, capture)| Some((name.clone(), find_capture(capture, &result)?))).collect()
}

/// Names hold no digits, since those are what varies from one trial to the next.
pub fn letter(index: usize) -> String {
    std::iter::repeat_n(char::from(b'a' + (index % 26) as u8), 1 + index / 26).collect()
}
