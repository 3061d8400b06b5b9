//! The worker threads, whose panics become errors.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::{Mutex, MutexGuard, Once, PoisonError},
    thread,
};

use anyhow::{Context, Result, anyhow};
use rayon::{ThreadPool, ThreadPoolBuilder};

const THREAD_NAME: &str = "worker";

/// The pool in which jobs run, and in which the analysis spreads one job's work.
pub fn thread_pool(threads: usize) -> Result<ThreadPool> {
    let builder = ThreadPoolBuilder::new().num_threads(threads).stack_size(16 << 20);
    builder.thread_name(|_| THREAD_NAME.into()).build().context("cannot start the worker threads")
}

/// Whether this thread's panics become `error` jobs, so that a panic hook should let them be.
pub fn is_worker() -> bool {
    thread::current().name() == Some(THREAD_NAME)
}

/// Where the latest panic of a worker thread arose. It may not be the thread that catches it.
static PANIC_PLACE: Mutex<String> = Mutex::new(String::new());

/// A panic's message goes into its job's record, and must not garble the dashboard as well.
pub(super) fn silence_panics_of_workers() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match panic.location() {
            Some(place) if is_worker() => *locked(&PANIC_PLACE) = format!(" at {place}"),
            _ => usual(panic),
        }));
    });
}

pub(super) fn catching_panics<T>(job: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(anyhow!("the analysis panicked{}: {}", locked(&PANIC_PLACE), text.unwrap_or("no message")))
    })
}

/// A job's panic is caught, so a lock that it poisoned is still in use. None guards a state that
/// takes more than one step to change.
pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_on_a_helping_thread_becomes_an_error_with_its_cause_and_place() {
        silence_panics_of_workers();
        let job = || Ok(rayon::join(|| 1, || panic!("row {}", 7)).0);
        let error = thread_pool(2).unwrap().install(|| catching_panics(job)).unwrap_err().to_string();
        assert!(error.contains("panics.rs") && error.ends_with("row 7"), "{error}");
    }
}
