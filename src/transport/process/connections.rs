//! Watches whether a started server connects to another machine.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::usage::descendants;
use crate::transport::Recorder;

/// The first calls are watched closely, since a connection may last only as long as one call.
const CLOSELY: (u64, Duration) = (200, Duration::from_millis(4));
const LATER: Duration = Duration::from_millis(400);
/// Listing every process of the machine costs far more than looking at a few.
const TREE_KEPT: Duration = Duration::from_millis(500);

/// The started commands that still run.
pub type Roots = Mutex<BTreeSet<u32>>;

/// Looks, on a thread of its own, until the run ends or a connection is seen.
pub fn watch(recorder: &Arc<Recorder>) {
    let recorder = Arc::downgrade(recorder);
    // Without a thread the hints and the URL still decide.
    let _ = cfg!(target_os = "linux").then(|| std::thread::Builder::new().spawn(move || look_until_seen(&recorder)));
}

fn look_until_seen(recorder: &Weak<Recorder>) {
    let (mut tree, mut listed, mut fetching) = (Vec::new(), None::<Instant>, None);
    while let Some(recorder) = recorder.upgrade() {
        let (Some(calls), started) = (recorder.ledger.made_unwatched(), Instant::now()) else { return };
        if listed.is_none_or(|at| at.elapsed() > TREE_KEPT) {
            let roots = recorder.roots.lock().unwrap().clone();
            let below = |root: u32| descendants(Some(root), &[]).into_iter().map(|one| one.pid).chain([root]);
            (tree, listed) = (roots.into_iter().take(2).flat_map(below).collect(), Some(started));
        }
        // A launcher such as npx may still hold the connection over which it fetched the server.
        let fetching: &BTreeSet<u64> = fetching.get_or_insert_with(|| {
            let launchers = tree.iter().copied().filter(|&pid| !descendants(Some(pid), &[]).is_empty());
            remote_sockets(&launchers.collect::<Vec<_>>())
        });
        if !remote_sockets(&tree).is_subset(fetching) {
            return recorder.ledger.all_leave("the server connects to another machine".into());
        }
        drop(recorder);
        std::thread::sleep((started.elapsed() * 3).max(if calls < CLOSELY.0 { CLOSELY.1 } else { LATER }));
    }
}

#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
fn is_remote(address: IpAddr) -> bool {
    !address.to_canonical().is_loopback() && !address.is_unspecified()
}

/// The inodes of these processes' TCP connections to other machines.
#[cfg(target_os = "linux")]
fn remote_sockets(pids: &[u32]) -> BTreeSet<u64> {
    use procfs::process::{FDTarget, Process};

    let of_process = |process: Process| {
        let socket = |target| if let FDTarget::Socket(inode) = target { Some(inode) } else { None };
        let own: BTreeSet<u64> =
            process.fd().into_iter().flatten().flatten().filter_map(|fd| socket(fd.target)).collect();
        let tables = (!own.is_empty()).then(|| [process.tcp(), process.tcp6()]);
        let entries = tables.into_iter().flatten().flatten().flatten();
        entries
            .filter(move |entry| is_remote(entry.remote_address.ip()) && own.contains(&entry.inode))
            .map(|entry| entry.inode)
    };
    pids.iter().filter_map(|&pid| Process::new(pid as i32).ok()).flat_map(of_process).collect()
}

#[cfg(not(target_os = "linux"))]
fn remote_sockets(_: &[u32]) -> BTreeSet<u64> {
    BTreeSet::new()
}
