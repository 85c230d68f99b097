//! Gives the engine a scenario's setup calls, and tries them before anything depends on them.

use std::sync::Arc;

use super::catalog::Catalog;
use super::{Lab, list, named_probes};
use crate::engine::Setup;
use crate::error::{Error, Result};
use crate::model::{Call, InconclusiveReason, Request};
use crate::scenario::{NamedCall, Scenario};

/// The outer error is the user's. With a setup the tools are listed again, since it may have unlocked some.
pub async fn set_up(lab: &mut Lab, scenario: &Scenario) -> Result<Result<(), InconclusiveReason>> {
    let calls_of =
        |identity| scenario.setup_of(identity).map(|step| call(step, identity, scenario, &lab.catalog)).collect();
    let calls: Vec<Vec<Call>> = (0..lab.identities).map(calls_of).collect::<Result<_>>()?;
    if calls.iter().all(Vec::is_empty) {
        return Ok(Ok(()));
    }
    lab.engine.close_from(0).await;
    lab.engine.setup = Setup::new(calls);
    Ok(list(lab, scenario).await.map(drop))
}

fn call(step: &NamedCall, identity: usize, scenario: &Scenario, catalog: &Catalog) -> Result<Call> {
    let refuse =
        |why: String| Error::new(format!("the setup cannot call `{}`: {why}", step.name)).at(step.name_place.clone());
    if scenario.skipped_tools.contains(&step.name) {
        return Err(refuse("it is skipped".into()).help("take it out of the setup, or out of --skip-tool"));
    }
    let operation = named_probes(step, catalog)?.map_err(|unfit| refuse(unfit.to_string()))?.remove(0).operation;
    let request = Request {
        operation,
        arguments: step.arguments.clone().unwrap_or_default(),
        identity,
        ..Request::clone(&Request::list_tools())
    };
    Ok(Call { captures: Some(Arc::new(step.captures.clone())), ..Call::new(0, 0, Arc::new(request)) })
}
