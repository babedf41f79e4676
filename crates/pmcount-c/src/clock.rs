//! The clock and the core's rate.

use std::mem::MaybeUninit;

use pmcount::clock::{self, Instant, Ticks};

use crate::boundary::{Failure, Status, required, status};

#[unsafe(no_mangle)]
extern "C" fn pmcount_ticks() -> u64 {
    Instant::now().ticks()
}

#[unsafe(no_mangle)]
extern "C" fn pmcount_ticks_fenced() -> u64 {
    Instant::fenced().ticks()
}

#[unsafe(no_mangle)]
extern "C" fn pmcount_ticks_per_second() -> f64 {
    clock::hz()
}

#[unsafe(no_mangle)]
extern "C" fn pmcount_nanoseconds(ticks: u64) -> f64 {
    Ticks(ticks).as_nanos()
}

#[unsafe(no_mangle)]
extern "C" fn pmcount_core_hz(hz: Option<&mut MaybeUninit<f64>>) -> Status {
    status(|| {
        let absent = || {
            Failure(Status::Absent, "the core's rate cannot be timed on this processor, or under the simulator".into())
        };
        required(hz, "hz")?.write(clock::probe_core_hz().ok_or_else(absent)?);
        Ok(())
    })
}
