//! Calibration as checks run it: a fault that needs no overlap is a finding of `crossing` all the same.

use std::sync::Arc;

use super::Context;
use crate::diagnose::{Cause, Occasion, Witness, name_cause, reproduction_of_check};
use crate::discover::{Calibration, Candidate, Lab};
use crate::judge::{FailedRound, Oracle};
use crate::model::{InconclusiveReason, Sessions};

pub async fn calibrate(
    context: &mut Context<'_>,
    lab: &mut Lab,
    candidates: &[Candidate],
) -> Result<(), InconclusiveReason> {
    let mut calibration = Calibration::new(context.scenario, context.progress, &mut context.current, context.eras);
    calibration.explore(lab, candidates, context.recorder.secrets(), &mut context.explorations).await;
    let calibrated = calibration.run(lab, candidates, &context.explorations).await;
    let faults = calibration.faults;
    add_findings(context, lab, faults).await;
    calibrated
}

pub async fn add_extras(context: &mut Context<'_>, lab: &mut Lab) {
    let mut calibration = Calibration::new(context.scenario, context.progress, &mut context.current, context.eras);
    calibration.add_extras(lab).await;
    let faults = calibration.faults;
    add_findings(context, lab, faults).await;
}

async fn add_findings(context: &mut Context<'_>, lab: &Lab, faults: Vec<(Arc<Oracle>, FailedRound)>) {
    let scenario = context.scenario;
    for (oracle, FailedRound { round, symptom }) in &faults {
        let (witness, symptoms) = (Witness { scenario, oracle }, oracle.judge(round, None).symptoms);
        let mut finding = witness.finding(super::crossing::NAME, round, &symptoms, symptom, Occasion::alone());
        finding.summary = format!("Even alone, {}", finding.summary);
        name_cause(&mut finding, Cause::WrongAlone, lab.server(), Vec::new());
        finding.reproduction = Some(reproduction_of_check(scenario, oracle, lab.server(), round, Sessions::Shared));
        context.current.add_finding(finding);
    }
    context.stamp_findings().await;
}
