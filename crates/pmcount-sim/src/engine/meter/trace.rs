//! A thread's trace buffers, and their replay through the models.
//!
//! Translated code never asks whether a buffer is full: it faults on the page behind it. A thread that fills many
//! gets a worker to replay them, if there is a core to spare.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard};

use super::attribution::Tally;
use crate::Attribution;
use crate::engine::context::Context;
use crate::engine::signal;
use crate::engine::sys::{self, PAGE, Pages, READ_WRITE, SysResult, lock};
use crate::engine::translate::Plan;
use crate::handoff::Settings;
use crate::model::{Counts, Model};

const BUFFER_SIZE: u64 = 256 << 10;
const BUFFERS: u64 = 8;
const STRIDE: u64 = BUFFER_SIZE + PAGE;
/// Short programs are not worth a thread.
const BUFFERS_BEFORE_WORKER: u64 = 8;

static SPARE_CORES: AtomicI32 = AtomicI32::new(0);

/// Lets workers use half of the cores.
pub fn allow_workers() {
    // SAFETY: the set is plain bits, and as large as is said.
    let cores = unsafe {
        let mut set = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        libc::CPU_COUNT(&set)
    };
    SPARE_CORES.store(cores / 2, Relaxed);
}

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

    /// # Safety
    /// The records from `start` to `end` are in a buffer that nobody is writing.
    unsafe fn replay(&mut self, start: u64, end: u64) {
        // SAFETY: up to the caller.
        let records = unsafe { std::slice::from_raw_parts(start as *const u64, (end - start) as usize / 8) };
        let Settings { geometry, counters, vectors, attribution, .. } = &self.settings;
        let model = self.model.get_or_insert_with(|| Model::new(geometry, *counters).limited_to(*vectors).into());
        match attribution {
            Attribution::Off => model.replay(records, |_, _| {}),
            Attribution::Instruction => self.tally.replay(model, records),
            Attribution::CallPath => self.tally.replay_with_paths(model, records),
        }
    }
}

struct Worker {
    full: Sender<u64>,
    /// It answers each buffer with its thread's id.
    replayed: Receiver<i32>,
    thread_id: i32,
    /// Buffers sent and not known to be replayed.
    backlog: u64,
}

impl Worker {
    fn start(replayer: &Arc<Mutex<Replayer>>) -> Option<Self> {
        SPARE_CORES.fetch_update(Relaxed, Relaxed, |cores| (cores > 0).then_some(cores - 1)).ok()?;
        let ((full, buffers), (done, replayed), replayer) = (channel::<u64>(), channel(), replayer.clone());
        let work = move || {
            signal::block_all();
            let id = sys::thread_id();
            for start in buffers {
                // SAFETY: the buffer is full, and its owner waits for word before it reuses or frees it.
                unsafe { lock(&replayer).replay(start, start + BUFFER_SIZE) };
                let _ = done.send(id);
            }
        };
        signal::spawn_host_thread(work).ok()?;
        Some(Self { full, replayed, thread_id: 0, backlog: 0 })
    }

    fn wait_until_backlog(&mut self, most: u64) {
        while self.backlog > most {
            self.thread_id = self.replayed.recv().expect("the worker outlives its channel");
            self.backlog -= 1;
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.wait_until_backlog(0);
        SPARE_CORES.fetch_add(1, Relaxed);
    }
}

pub struct Trace {
    replayer: Arc<Mutex<Replayer>>,
    worker: Option<Worker>,
    buffers: Option<Pages>,
    /// The first buffer, which translated code writes. The others hold copies for the worker.
    start: u64,
    filled: u64,
}

impl Trace {
    pub fn new(settings: &Settings, context: &Context) -> SysResult<Self> {
        let buffers =
            Plan::of(settings).traces().then(|| Pages::zeroed(0, BUFFERS * STRIDE, libc::PROT_NONE)).transpose()?;
        if let Some(buffers) = &buffers {
            buffers.protect(0, BUFFER_SIZE, READ_WRITE)?;
        }
        let start = buffers.as_ref().map_or(0, |buffers| buffers.start);
        context.trace.set(start);
        let replayer = Replayer { settings: *settings, model: None, tally: Tally::default() };
        Ok(Self { replayer: Arc::new(replayer.into()), worker: None, buffers, start, filled: 0 })
    }

    pub fn push(&mut self, context: &Context, record: u64) {
        self.replace_full_buffer(context, context.trace.get());
        // SAFETY: the pointer is inside the buffer being written.
        unsafe { (context.trace.get() as *mut u64).write(record) };
        context.trace.set(context.trace.get() + 8);
    }

    pub fn replace_full_buffer(&mut self, context: &Context, address: u64) -> Option<u64> {
        let end = self.start + BUFFER_SIZE;
        let buffers = self.buffers.as_ref().filter(|_| address.wrapping_sub(end) < 8)?;
        self.filled += 1;
        if self.worker.is_none()
            && self.filled.is_multiple_of(BUFFERS_BEFORE_WORKER)
            && SPARE_CORES.load(Relaxed) > 0
            && (1..BUFFERS).all(|index| buffers.protect(index * STRIDE, BUFFER_SIZE, READ_WRITE).is_ok())
        {
            self.worker = Worker::start(&self.replayer);
        }
        if let Some(worker) = &mut self.worker {
            // Were translated code to write into lines that the worker's core has read, it would wait for each in
            // turn, and run at a third of its speed.
            worker.wait_until_backlog(BUFFERS - 2);
            let copy = buffers.start + STRIDE * (1 + self.filled % (BUFFERS - 1));
            // SAFETY: both are whole buffers, and the worker has finished with the second.
            unsafe { std::ptr::copy_nonoverlapping(self.start as *const u8, copy as *mut u8, BUFFER_SIZE as usize) };
            worker.full.send(copy).expect("the worker outlives its channel");
            worker.backlog += 1;
        } else {
            // SAFETY: the buffer is full, and its thread is here.
            unsafe { lock(&self.replayer).replay(self.start, end) };
        }
        context.trace.set(self.start);
        Some(end)
    }

    /// Replays everything so far. The thread is not in translated code.
    pub fn drain(&mut self, context: &Context) -> MutexGuard<'_, Replayer> {
        if let Some(worker) = &mut self.worker {
            worker.wait_until_backlog(0);
        }
        let mut replayer = lock(&self.replayer);
        let end = context.trace.replace(self.start);
        if end != self.start {
            // SAFETY: the records are in the buffer being written, whose thread is not writing.
            unsafe { replayer.replay(self.start, end) };
        }
        replayer
    }

    /// Returns once the kernel no longer counts the worker's thread, which is later than `join` would.
    pub fn dismiss_worker(&mut self) {
        self.filled = 0;
        let Some(mut worker) = self.worker.take() else { return };
        worker.wait_until_backlog(0);
        let thread = [std::process::id().into(), worker.thread_id as u64, 0];
        drop(worker);
        // SAFETY: signal 0 only asks.
        while unsafe { sys::syscall(libc::SYS_tgkill, thread) }.is_ok() {
            std::thread::sleep(std::time::Duration::from_micros(20));
        }
    }

    /// In a forked child. The trace was drained before the fork.
    pub fn forget_worker(&mut self) {
        std::mem::forget(self.worker.take());
        self.filled = 0;
        allow_workers();
    }
}
