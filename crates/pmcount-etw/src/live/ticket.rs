//! Carries a span's result from the trace's thread to whoever wants it.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::trace::SERIAL;
use super::{Error, Layout, lock, settle};
use crate::attribution::{SpanCounts, SpanEnd};
use crate::by_id::ById;
use crate::sources::Counter;

/// The tag of spans that have a ticket.
pub const UNTAGGED: u64 = u64::MAX;

pub static SINK: OnceLock<fn(u64, Result<Counted, Error>)> = OnceLock::new();

/// Tickets arrive through a channel, so that beginning a span takes no lock.
static ISSUED: LazyLock<(Sender<Issued>, Mutex<Waiting>)> = LazyLock::new(|| {
    let (sender, arriving) = channel();
    (sender, Mutex::new(Waiting { arriving, by_span: ById::default() }))
});

/// A ticket with the number of its span.
type Issued = (u64, Ticket);

struct Waiting {
    arriving: Receiver<Issued>,
    by_span: ById<Ticket, u64>,
}

/// What a span counted.
///
/// ```
/// use pmcount_etw::{live, sources::Counter};
///
/// let Ok(tracer) = live::Tracer::open(&[Counter::from_name("cycles")]) else { return };
/// let (span, ticket) = tracer.begin();
/// span.end();
/// let counted = ticket.wait(std::time::Duration::from_secs(60)).unwrap().as_ref().unwrap();
/// assert_eq!(counted.get(&Counter::from_name("cycles")), Ok(counted.counts.counters[0]));
/// ```
#[derive(Clone, Debug)]
pub struct Counted {
    /// The counts, in the order of the trace that they came from.
    pub counts: SpanCounts,
    pub(super) layout: Arc<Layout>,
}

impl Counted {
    /// The count of `counter`, in user and kernel mode.
    pub fn get(&self, counter: &Counter) -> Result<u64, Error> {
        self.layout.lane(counter).map(|lane| self.counts.counters[lane])
    }
}

/// The result of a span, now or later. Once all clones are dropped nothing is kept past the next checkpoint.
///
/// ```
/// use pmcount_etw::{live, sources::Counter};
///
/// let Ok(tracer) = live::Tracer::open(&[Counter::from_name("cycles")]) else { return };
/// let (span, ticket) = tracer.begin();
/// assert!(ticket.get().is_none());
/// span.end();
/// assert!(ticket.wait(std::time::Duration::from_secs(60)).is_some());
/// ```
#[derive(Clone, Debug)]
pub struct Ticket(Arc<Slot>);

#[derive(Debug)]
struct Slot {
    result: OnceLock<Result<Counted, Error>>,
    /// The last checkpoint begun before the span ended. Any later one has its result, or shows that there is none.
    ended: AtomicU64,
}

impl Ticket {
    #[inline]
    pub(super) fn new(span: u64, is_traced: bool) -> Self {
        let ticket = Self(Arc::new(Slot { result: OnceLock::new(), ended: AtomicU64::new(u64::MAX) }));
        if is_traced {
            let _ = ISSUED.0.send((span, ticket.clone()));
        }
        ticket
    }

    #[inline]
    pub(super) fn note_end(&self, written: Result<(), Error>) {
        self.0.ended.store(SERIAL.load(SeqCst), SeqCst);
        if let Err(error) = written {
            self.fill(Err(error));
        }
    }

    fn fill(&self, result: Result<Counted, Error>) {
        let _ = self.0.result.set(result);
    }

    /// The result, if it has arrived.
    pub fn get(&self) -> Option<&Result<Counted, Error>> {
        self.0.result.get()
    }

    /// The result of a span that has ended. Unless it is there, flushes the trace, which settles all earlier spans.
    pub fn wait(&self, timeout: Duration) -> Option<&Result<Counted, Error>> {
        let started = Instant::now();
        let has_ended = || self.0.ended.load(SeqCst) != u64::MAX;
        while self.get().is_none()
            && has_ended()
            && settle(timeout.saturating_sub(started.elapsed()))
            && started.elapsed() < timeout
        {}
        self.get()
    }
}

fn with_waiting(work: impl FnOnce(&mut ById<Ticket, u64>)) {
    let Waiting { arriving, by_span } = &mut *lock(&ISSUED.1);
    by_span.extend(arriving.try_iter());
    work(by_span);
}

/// Hands out what checkpoint `serial` has settled.
pub fn deliver(ended: impl Iterator<Item = SpanEnd>, layout: &Arc<Layout>, serial: u64) {
    with_waiting(|waiting| {
        for end in ended {
            let result = end.counts.map(|counts| Counted { counts, layout: Arc::clone(layout) }).ok_or(Error::Lost);
            if end.tag != UNTAGGED {
                SINK.get().inspect(|sink| sink(end.tag, result));
            } else if let Some(ticket) = waiting.remove(&end.span) {
                ticket.fill(result);
            }
        }
        let overdue = waiting.extract_if(|_, ticket| ticket.0.ended.load(SeqCst) < serial);
        overdue.for_each(|(_, ticket)| ticket.fill(Err(Error::Lost)));
    });
}

/// The trace is gone, and with it all results that have not arrived.
pub fn abandon_all() {
    with_waiting(|waiting| waiting.drain().for_each(|(_, ticket)| ticket.fill(Err(Error::Stopped))));
}
