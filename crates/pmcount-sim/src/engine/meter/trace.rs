//! A thread's trace, on its way through the filter and the models.
//!
//! Translated code never asks whether the buffer is full: it faults on the page behind it. A thread with a long trace
//! gets a worker to run the models, if there is a core to spare.

use std::ops::Range;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard};

use super::attribution::Tally;
use crate::Attribution;
use crate::engine::context::Context;
use crate::engine::signal;
use crate::engine::sys::{PAGE, Pages, READ_WRITE, SysResult, lock};
use crate::engine::translate::{MAX_UNCOMMITTED, Plan};
use crate::handoff::Settings;
use crate::model::{Batch, Counts, Filter, Model};

const BUFFER_SIZE: u64 = 512 << 10;
/// How far a worker may fall behind.
const MAX_BACKLOG: u32 = 16;
/// Short programs stay single-threaded, as some system calls require.
const BATCHES_BEFORE_WORKER: u32 = 32;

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
    /// Made when first needed.
    model: Option<Box<Model>>,
    pub tally: Tally,
}

impl Replayer {
    pub fn misses(&self) -> Counts {
        self.model.as_ref().map_or_else(Counts::default, |model| *model.totals())
    }

    fn replay(&mut self, batch: &mut Batch) {
        let Settings { geometry, counters, vectors, attribution, .. } = &self.settings;
        let model = self.model.get_or_insert_with(|| Model::new(geometry, *counters).limited_to(*vectors).into());
        match attribution {
            Attribution::Off => model.replay(batch.take(), |_, _| {}),
            Attribution::Instruction => self.tally.replay(model, batch.take()),
            Attribution::CallPath => self.tally.replay_with_paths(model, batch.take()),
        }
    }
}

struct Worker {
    full: Sender<Batch>,
    replayed: Receiver<Batch>,
    /// Batches sent and not yet taken back.
    backlog: u32,
}

impl Worker {
    fn start(replayer: &Arc<Mutex<Replayer>>) -> Option<Self> {
        SPARE_CORES.fetch_update(Relaxed, Relaxed, |cores| (cores > 0).then_some(cores - 1)).ok()?;
        let ((full, batches), (done, replayed), replayer) = (channel(), channel(), replayer.clone());
        let work = move || {
            signal::block_all();
            for mut batch in batches {
                lock(&replayer).replay(&mut batch);
                let _ = done.send(batch);
            }
        };
        signal::spawn_host_thread(work).ok()?;
        Some(Self { full, replayed, backlog: 0 })
    }

    fn wait_for_one(&mut self) -> Batch {
        self.backlog -= 1;
        self.replayed.recv().expect("the worker outlives its channel")
    }

    fn swap(&mut self, batch: &mut Batch) {
        let empty = match self.replayed.try_recv() {
            Ok(replayed) => {
                self.backlog -= 1;
                replayed
            }
            Err(_) if self.backlog < MAX_BACKLOG => Batch::default(),
            Err(_) => self.wait_for_one(),
        };
        self.full.send(std::mem::replace(batch, empty)).expect("the worker outlives its channel");
        self.backlog += 1;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        SPARE_CORES.fetch_add(1, Relaxed);
    }
}

/// Takes full batches to the models.
struct Courier {
    replayer: Arc<Mutex<Replayer>>,
    worker: Option<Worker>,
    batches: u32,
}

impl Courier {
    #[inline(never)]
    fn take(&mut self, batch: &mut Batch) {
        self.batches = self.batches.wrapping_add(1);
        if self.worker.is_none() && self.batches.is_multiple_of(BATCHES_BEFORE_WORKER) {
            self.worker = Worker::start(&self.replayer);
        }
        match &mut self.worker {
            Some(worker) => worker.swap(batch),
            None => lock(&self.replayer).replay(batch),
        }
    }
}

/// What translated code writes to, and what has been made of that so far.
struct Source {
    buffer: Pages,
    filter: Filter,
    batch: Batch,
}

pub struct Trace {
    /// None if only blocks are counted.
    source: Option<Source>,
    courier: Courier,
}

impl Trace {
    pub fn new(settings: &Settings, context: &Context) -> SysResult<Self> {
        let source = || {
            let buffer = Pages::zeroed(0, BUFFER_SIZE + PAGE, READ_WRITE)?;
            buffer.protect(BUFFER_SIZE, PAGE, libc::PROT_NONE)?;
            context.trace.set(buffer.start);
            SysResult::Ok(Source { buffer, filter: Filter::new(settings.vectors), batch: Batch::default() })
        };
        let replayer = Replayer { settings: *settings, model: None, tally: Tally::default() };
        Ok(Self {
            source: Plan::of(settings).traces().then(source).transpose()?,
            courier: Courier { replayer: Arc::new(replayer.into()), worker: None, batches: 0 },
        })
    }

    /// Filters the records before `end`, and gives the buffer's start.
    fn empty_up_to(&mut self, end: u64) -> u64 {
        let Some(Source { buffer, filter, batch }) = &mut self.source else { return 0 };
        // SAFETY: the records are in the buffer, whose thread is not writing.
        let raw = unsafe { std::slice::from_raw_parts(buffer.start as *const u64, (end - buffer.start) as usize / 8) };
        filter.run(raw, batch, &mut |batch| self.courier.take(batch));
        buffer.start
    }

    fn end(&self) -> u64 {
        self.source.as_ref().map_or(0, |source| source.buffer.start + BUFFER_SIZE)
    }

    pub fn push(&mut self, context: &Context, record: u64) {
        if context.trace.get() == self.end() {
            context.trace.set(self.empty_up_to(self.end()));
        }
        // SAFETY: the pointer is inside the buffer.
        unsafe { (context.trace.get() as *mut u64).write(record) };
        context.trace.set(context.trace.get() + 8);
    }

    /// Where the trace pointer can be when a write to `address` faults, if that is because the buffer is full.
    pub fn pointers_that_overflow_at(&self, address: u64) -> Option<Range<u64>> {
        let end = self.end();
        (end != 0 && address.wrapping_sub(end) < 8).then(|| end - MAX_UNCOMMITTED..end + 1)
    }

    /// Empties the full buffer, and gives the new trace pointer. Records beyond the old one move along with it.
    pub fn rewind(&mut self, pointer: u64) -> u64 {
        let start = self.empty_up_to(pointer);
        // SAFETY: both ranges are in the buffer.
        unsafe { std::ptr::copy(pointer as *const u8, start as *mut u8, (self.end() - pointer) as usize) };
        start
    }

    /// Replays everything so far. The thread is not in translated code.
    pub fn drain(&mut self, context: &Context) -> MutexGuard<'_, Replayer> {
        context.trace.set(self.empty_up_to(context.trace.get()));
        while let Some(worker) = self.courier.worker.as_mut().filter(|worker| worker.backlog != 0) {
            worker.wait_for_one();
        }
        let mut replayer = lock(&self.courier.replayer);
        if let Some(source) = &mut self.source {
            replayer.replay(&mut source.batch);
        }
        replayer
    }

    /// In a forked child. The trace was drained before the fork.
    pub fn forget_worker(&mut self) {
        std::mem::forget(self.courier.worker.take());
        self.courier.batches = 0;
        allow_workers();
    }
}
