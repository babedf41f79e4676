//! A thread's trace buffer, and its replay through the models.

mod buffer;
mod worker;

use std::sync::{Arc, Mutex, MutexGuard};

use buffer::Buffer;
use worker::Worker;
pub use worker::allow_workers;

use super::attribution::Tally;
use crate::Attribution;
use crate::engine::context::Context;
use crate::engine::sys::{SysResult, lock};
use crate::engine::translate::Plan;
use crate::handoff::Settings;
use crate::model::{Counts, Model};

/// Small enough to stay in the host's L2 cache.
const BUFFER_SIZE: u64 = 256 << 10;
/// Short programs are not worth a thread.
const BUFFERS_BEFORE_WORKER: u64 = 8;

pub struct Replayer {
    settings: Settings,
    /// Made when first needed: many threads end before that.
    model: Option<Box<Model>>,
    pub tally: Tally,
}

impl Replayer {
    pub fn misses(&self) -> Counts {
        self.model.as_ref().map_or_else(Counts::default, |model| *model.totals())
    }

    fn replay(&mut self, records: &[u64]) {
        let Settings { geometry, counters, vectors, attribution, .. } = &self.settings;
        let model = self.model.get_or_insert_with(|| Model::new(geometry, *counters).limited_to(*vectors).into());
        match attribution {
            Attribution::Off => model.replay(records, |_, _| {}),
            Attribution::Instruction => self.tally.replay(model, records),
            Attribution::CallPath => self.tally.replay_with_paths(model, records),
        }
    }
}

pub struct Trace {
    replayer: Arc<Mutex<Replayer>>,
    worker: Option<Worker>,
    /// Absent if nothing is traced.
    buffer: Option<Buffer>,
    filled: u64,
}

impl Trace {
    pub fn new(settings: &Settings, context: &Context) -> SysResult<Self> {
        let buffer = Plan::of(settings).traces().then(|| Buffer::new(BUFFER_SIZE)).transpose()?;
        context.trace.set(buffer.as_ref().map_or(0, Buffer::start));
        let replayer = Replayer { settings: *settings, model: None, tally: Tally::default() };
        Ok(Self { replayer: Arc::new(replayer.into()), worker: None, buffer, filled: 0 })
    }

    pub fn push(&mut self, context: &Context, record: u64) {
        self.replace_full_buffer(context, context.trace.get());
        // SAFETY: the pointer is inside the buffer being written.
        unsafe { (context.trace.get() as *mut u64).write(record) };
        context.trace.set(context.trace.get() + 8);
    }

    pub fn replace_full_buffer(&mut self, context: &Context, address: u64) -> Option<u64> {
        let buffer = self.buffer.as_mut().filter(|buffer| address.wrapping_sub(buffer.end()) < 8)?;
        let end = buffer.end();
        if let Some(worker) = &mut self.worker {
            worker.exchange(buffer);
        } else {
            lock(&self.replayer).replay(buffer.records(end));
            self.filled += 1;
            if self.filled.is_multiple_of(BUFFERS_BEFORE_WORKER) {
                self.worker = Worker::start(&self.replayer, buffer);
            }
        }
        context.trace.set(buffer.start());
        Some(end)
    }

    /// Replays everything so far. The thread is not in translated code.
    pub fn drain(&mut self, context: &Context) -> MutexGuard<'_, Replayer> {
        if let Some(worker) = &mut self.worker {
            worker.finish();
        }
        let mut replayer = lock(&self.replayer);
        if let Some(buffer) = self.buffer.as_mut().filter(|buffer| buffer.start() != context.trace.get()) {
            replayer.replay(buffer.records(context.trace.replace(buffer.start())));
        }
        replayer
    }

    pub fn dismiss_worker(&mut self) {
        self.filled = 0;
        if let Some(worker) = self.worker.take() {
            worker.dismiss();
        }
    }

    /// In a forked child. The trace was drained before the fork.
    pub fn forget_worker(&mut self) {
        self.filled = 0;
        if let Some(worker) = self.worker.take() {
            worker.abandon();
        }
        allow_workers();
    }
}
