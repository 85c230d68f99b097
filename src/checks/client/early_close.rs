//! `early-close`: when one call of a wave is answered, its caller does not close the session under the rest.

use super::judge::Wave;
use super::{Driver, Entry};
use crate::checks::Context;
use crate::checks::conclusion::{Checked, Conclusion};
use crate::model::{Kind, ReasonKind, Tally};

pub const ENTRY: Entry =
    Entry { name: "early-close", is_chosen: super::is_chosen, run: |context, driver| Box::pin(check(context, driver)) };

/// It needs no start of its own: the waves of `start` pause after their first reply.
pub async fn check(context: &mut Context<'_>, driver: &mut Driver) -> Checked {
    let waves: Vec<Wave> = driver.slow_waves().filter(Wave::is_concurrent).collect();
    let rounds = waves.len() as u64;
    if rounds == 0 {
        return Err(ReasonKind::DriverContract
            .because("the client never began a wave of calls", "check that it runs every wave in MCP_CALLS")
            .into());
    }
    let failed: Vec<_> =
        waves.iter().zip(1..).filter_map(|(wave, nth)| Some((wave, nth, wave.symptom(Kind::EarlyClose)?))).collect();
    let finding = failed.first().and_then(|&(wave, nth, symptom)| driver.finding(context, wave, nth, symptom));
    let finding = finding.map(|finding| finding.with_rate(Tally { hits: failed.len() as u64, trials: rounds }));
    Ok(Conclusion::new(rounds, format!("one reply, then a pause, in {}", driver.used), finding))
}
