//! A small MCP server that is sound by default, and whose every step can be replaced by a faulty one.

mod call;
pub mod http;
mod modern;
mod resume;
mod server;
mod session;
pub mod stdio;
mod tool;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use call::{Call, Outlet, Reply};
pub use resume::Resume;
pub use server::{Eras, Server};
pub use session::Session;
pub use tool::{Tool, object};

/// Mutable state that can live in a `static`. A process runs one server, so statics are private to it.
#[derive(Default)]
pub struct Shared<T>(Mutex<T>);

impl<T> Shared<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The classic fault: one variable for all requests, written before a wait and read after it.
pub struct Global<T>(Shared<Option<T>>);

impl<T: Clone> Global<T> {
    pub const fn new() -> Self {
        Self(Shared::new(None))
    }

    /// Gives back `value` if `fixed`, and otherwise whatever was stored last by the end of `wait`.
    pub async fn hold(&self, fixed: bool, value: T, wait: impl Future) -> T {
        *self.0.lock() = Some(value.clone());
        wait.await;
        if fixed { value } else { self.0.lock().clone().unwrap_or(value) }
    }
}

/// Stands for a database or an upstream service.
pub async fn work() {
    sleep_ms(rand::random_range(2..=10)).await;
}

pub async fn sleep_ms(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

/// Tells inputs apart without repeating them, and is the same in every process.
pub fn digest(input: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    hasher.finish()
}

/// An environment variable that the server cannot run without.
pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| quit(&format!("set {name}")))
}

pub fn quit(reason: &str) -> ! {
    eprintln!("twin: {reason}");
    std::process::exit(2)
}
