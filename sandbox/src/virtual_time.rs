//! Runs the real actors on a clock that skips every wait.

use jiff::Timestamp;
use tidewater_core::Clock;

/// Runs `scenario` to its end on this thread, on a clock that reads `start` and jumps ahead whenever every task waits.
///
/// Inside it, tokio's timers follow that clock and an autoscaler can be started with `Builder::start_here`. A day
/// passes in the time that its work takes, and the same scenario runs the same way every time. Real I/O has no place
/// in it: the clock would jump past any deadline while the reply is on its way.
///
/// ```
/// use std::time::Duration;
///
/// let later = tidewater_sandbox::virtual_time::run(jiff::Timestamp::UNIX_EPOCH, |clock| async move {
///     tokio::time::sleep(Duration::from_hours(24)).await;
///     clock.now()
/// });
/// assert_eq!(later.to_string(), "1970-01-02T00:00:00Z");
/// ```
///
/// # Panics
///
/// If this thread is already running a tokio runtime.
pub fn run<F: Future>(start: Timestamp, scenario: impl FnOnce(Clock) -> F) -> F::Output {
    let runtime = || {
        let built = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        built.expect("a runtime without I/O or threads asks nothing of the operating system")
    };
    actix::System::with_tokio_rt(runtime).block_on(async { scenario(Clock::starting_at(start)).await })
}
