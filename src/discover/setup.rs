//! Gives the engine a scenario's setup calls, and tries them before anything depends on them.

use std::sync::Arc;

use super::catalog::Catalog;
use super::{ServerUnderTest, list, named_probes};
use crate::engine::Setup;
use crate::error::{Error, Result};
use crate::model::{Call, CallTemplate, InconclusiveReason, Marker, Request};
use crate::scenario::Scenario;

/// The outer error is the user's. With a setup the tools are listed again, since it may have unlocked some.
pub async fn set_up(server: &mut ServerUnderTest, scenario: &Scenario) -> Result<Result<(), InconclusiveReason>> {
    let calls_of =
        |identity| scenario.setup_of(identity).map(|step| call(step, identity, scenario, &server.catalog)).collect();
    let calls: Vec<Vec<Call>> = (0..server.identities).map(calls_of).collect::<Result<_>>()?;
    if calls.iter().all(Vec::is_empty) {
        return Ok(Ok(()));
    }
    server.engine.close_from(0).await;
    server.engine.setup = Setup::new(calls);
    Ok(list(server, scenario).await.map(drop))
}

fn call(step: &CallTemplate, identity: usize, scenario: &Scenario, catalog: &Catalog) -> Result<Call> {
    let refuse =
        |why: String| Error::new(format!("the setup cannot call `{}`: {why}", step.name)).at(step.name_place.clone());
    if scenario.skipped_tools.contains(&step.name) {
        return Err(refuse("it is skipped".into()).help("take it out of the setup, or out of --skip-tool"));
    }
    let operation = named_probes(step, catalog)?.map_err(|unfit| refuse(unfit.to_string()))?.remove(0).operation;
    let request = Request { identity, ..Request::new(operation, step.arguments.clone(), Marker::new(0, 0)) };
    Ok(Call { captures: Some(Arc::new(step.captures.clone())), ..Call::new(0, 0, Arc::new(request)) })
}
