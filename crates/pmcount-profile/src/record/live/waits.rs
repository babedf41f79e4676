//! Turns samples of context switches into samples of the time that threads spent waiting.

use std::collections::HashMap;

use pmcount::perf::bindings as sys;

use crate::record::file::{each_record, fields};

const DATA_START_WORD: usize = 5;
const DATA_SIZE_WORD: usize = 6;

/// Takes a recording of a command's `context-switches`, with [`switches`](crate::record::Settings::switches) and
/// either a frequency or a period of 1. Multiplies each sample's period by the nanoseconds until its thread ran
/// again, or by 0 if the thread was preempted and so waited for nothing but a CPU.
pub fn weigh_by_waiting(recording: &mut [u8]) -> Option<()> {
    let header = |index: usize| recording.as_chunks().0.get(index).map(|word| u64::from_ne_bytes(*word) as usize);
    let (start, size) = (header(DATA_START_WORD)?, header(DATA_SIZE_WORD)?);
    let (data, period) =
        (recording.get_mut(start..)?.get_mut(..size)?, fields::period_word(fields::BASIC | fields::PERIOD)?);

    // Each thread's steps: when, what, and for a sample where its period is.
    let mut threads = HashMap::<u64, Vec<_>>::new();
    for record in each_record(data) {
        let (thread, sample) = match record.kind {
            sys::PERF_RECORD_SAMPLE => (2, Some((record.position_of(period), record.word(period)?))),
            sys::PERF_RECORD_SWITCH => (0, None),
            _ => continue,
        };
        threads.entry(record.word(thread)?).or_default().push((record.word(thread + 1)?, record.misc, sample));
    }
    for steps in threads.values_mut() {
        steps.sort_by_key(|&(time, ..)| time);
        for (index, &(_, _, sample)) in steps.iter().enumerate() {
            let Some((position, period)) = sample else { continue };
            let leaving =
                |misc: u32| misc & (sys::PERF_RECORD_MISC_SWITCH_OUT | sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT);
            let waited = match steps[index + 1..] {
                [(left, out, None), (back, into, None), ..]
                    if leaving(out) == sys::PERF_RECORD_MISC_SWITCH_OUT && leaving(into) == 0 =>
                {
                    back - left
                }
                _ => 0,
            };
            data[position..][..8].copy_from_slice(&period.saturating_mul(waited).to_ne_bytes());
        }
    }
    Some(())
}
