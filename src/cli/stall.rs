//! Ends the program on a signal even while its one thread is busy, and so cannot notice.

use std::sync::mpsc;
use std::time::Duration;

use super::output::say_aside;
use crate::model::Verdict;
use crate::transport::interrupted;

/// A run that hears the signal within this time ends in good order, with its report.
const TIME_TO_HEAR: Duration = Duration::from_secs(3);

/// Started commands have a watchdog of their own, which ends them with this process.
pub fn exit_on_an_unheard_signal() {
    let (heard, hearing) = mpsc::channel();
    let signal = interrupted();
    tokio::spawn(async move {
        signal.await;
        heard.send(())
    });
    let watch = move || {
        let Ok(runtime) = crate::run::runtime() else { return };
        runtime.block_on(async { interrupted().await });
        if hearing.recv_timeout(TIME_TO_HEAR) == Err(mpsc::RecvTimeoutError::Timeout) {
            say_aside("Interrupted in the middle of a long computation, so there is no report.\n");
            std::process::exit(Verdict::Inconclusive.exit_code().into());
        }
    };
    // Without a thread, a signal is still heard at the next wait.
    let _ = std::thread::Builder::new().spawn(watch);
}
