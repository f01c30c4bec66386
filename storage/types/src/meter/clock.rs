//! Per-thread accounting of CPU time to meters.
//!
//! Reading a thread's CPU time is a system call, and reading the wall clock is not. So each interval of work is
//! charged by the wall clock, and the CPU time is read at most once a millisecond, to subtract the time that the
//! thread spent asleep or waiting for a core. A pause longer than that is subtracted from the interval that contained
//! it.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::{Meter, nanos};

const CHECK_INTERVAL: Duration = Duration::from_millis(1);

struct ThreadClock {
    meter: Option<Arc<Meter>>,
    since: Instant,
    /// When the CPU time was last read, and what it was.
    checked: (Instant, Duration),
    /// How long the thread has had no meter since then. It was most likely idle.
    unmetered: Duration,
}

thread_local! {
    static CLOCK: RefCell<ThreadClock> = {
        let now = Instant::now();
        RefCell::new(ThreadClock { meter: None, since: now, checked: (now, thread_cpu()), unmetered: Duration::ZERO })
    };
}

impl ThreadClock {
    /// Charges the time so far and switches to another meter. Returns the previous meter and the current time.
    fn switch(&mut self, to: Option<Arc<Meter>>) -> (Option<Arc<Meter>>, Instant) {
        let now = Instant::now();
        let mut spent = now - std::mem::replace(&mut self.since, now);
        if self.meter.is_none() {
            self.unmetered += spent;
        }
        if now - self.checked.0 >= CHECK_INTERVAL {
            let cpu = thread_cpu();
            let (then, cpu_then) = std::mem::replace(&mut self.checked, (now, cpu));
            let paused = (now - then).saturating_sub(cpu.saturating_sub(cpu_then));
            spent = spent.saturating_sub(paused.saturating_sub(std::mem::take(&mut self.unmetered)));
        }
        if let Some(meter) = &self.meter {
            meter.charge(|usage| _ = usage.cpu_nanos.fetch_add(nanos(spent), Relaxed));
        }
        (std::mem::replace(&mut self.meter, to), now)
    }
}

/// A guard that charges its thread's CPU time to one meter until it is dropped.
#[must_use]
pub struct Scope {
    /// The meter to go back to. `None` once that is done.
    outer: Option<Option<Arc<Meter>>>,
    pub entered: Instant,
    on_this_thread: PhantomData<*const ()>,
}

impl Meter {
    pub fn enter(self: &Arc<Self>) -> Scope {
        let (outer, entered) = CLOCK.with_borrow_mut(|clock| clock.switch(Some(self.clone())));
        Scope { outer: Some(outer), entered, on_this_thread: PhantomData }
    }
}

impl Scope {
    /// Leaves the meter, and returns the current time.
    pub fn leave(mut self) -> Instant {
        self.restore().unwrap_or(self.entered)
    }

    fn restore(&mut self) -> Option<Instant> {
        self.outer.take().map(|outer| CLOCK.with_borrow_mut(|clock| clock.switch(outer)).1)
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        self.restore();
    }
}

/// The meter that this thread is working for.
pub fn current() -> Option<Arc<Meter>> {
    CLOCK.try_with(|clock| clock.borrow().meter.clone()).ok()?
}

fn thread_cpu() -> Duration {
    read(ClockId::ThreadCPUTime)
}

pub fn process_cpu() -> Duration {
    read(ClockId::ProcessCPUTime)
}

fn read(clock: ClockId) -> Duration {
    let time = clock_gettime(clock);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
