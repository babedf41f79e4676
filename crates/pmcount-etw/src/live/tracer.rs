//! Spans: two markers each, written without a lock.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::manager::Lease;
use super::markers::write_stamped;
use super::trace::Trace;
use super::{Counted, Error, Layout, Ticket, ticket};
use crate::Marker;
use crate::sources::Counter;

/// Lets spans into the running trace, and counts them so that it is not stopped under one for being idle.
pub struct Gate {
    /// The trace's writer in the high half, or 0 if closed, and the number of open spans in the low.
    state: AtomicU64,
    session: AtomicU64,
    spans: AtomicU64,
}

pub static GATE: Gate = Gate { state: AtomicU64::new(0), session: AtomicU64::new(0), spans: AtomicU64::new(0) };

impl Gate {
    pub fn open(&self, trace: &Trace) {
        self.session.store(trace.session.handle, SeqCst);
        self.state.store(u64::from(trace.writer) << 32, SeqCst);
    }

    pub fn close(&self) {
        self.state.store(0, SeqCst);
    }

    pub fn close_if_unused(&self) {
        let _ = self.state.fetch_update(SeqCst, SeqCst, |state| (state as u32 == 0).then_some(0));
    }

    pub fn is_open(&self) -> bool {
        self.writer() != 0
    }

    pub fn has_open_spans(&self) -> bool {
        self.state.load(SeqCst) as u32 != 0
    }

    /// How many spans there have been.
    pub fn spans(&self) -> u64 {
        self.spans.load(SeqCst)
    }

    #[inline]
    fn writer(&self) -> u32 {
        (self.state.load(SeqCst) >> 32) as u32
    }

    #[inline]
    fn enter(&self) -> Option<u32> {
        let entered = self.state.fetch_update(SeqCst, SeqCst, |state| (state != 0).then_some(state + 1));
        entered.ok().map(|state| (state >> 32) as u32)
    }

    #[inline]
    fn leave(&self, writer: u32) {
        let is_inside = |state: u64| (state >> 32) as u32 == writer && state as u32 != 0;
        let _ = self.state.fetch_update(SeqCst, SeqCst, |state| is_inside(state).then(|| state - 1));
    }

    #[inline]
    fn write(&self, writer: u32, marker: Marker) -> Result<(), Error> {
        if self.writer() != writer {
            return Err(Error::Stopped);
        }
        match write_stamped(self.session.load(SeqCst), writer, marker) {
            0 => Ok(()),
            status => Error::check("TraceEvent", status),
        }
    }
}

/// Counts spans of any thread.
///
/// ```
/// use pmcount_etw::{live, sources::Counter};
///
/// let Ok(tracer) = live::Tracer::open(&[Counter::from_name("cycles")]) else { return };
/// let cycles = Counter::from_name("cycles");
/// assert_eq!(tracer.layout().lane(&cycles), Ok(0));
///
/// let (span, ticket) = tracer.begin();
/// span.end();
/// let counted = ticket.wait(std::time::Duration::from_secs(60)).unwrap().as_ref().unwrap();
/// assert!(counted.get(&cycles).unwrap() > 0);
///
/// // Without a ticket, results go to a sink.
/// static TAG: std::sync::OnceLock<u64> = std::sync::OnceLock::new();
/// live::Tracer::set_sink(|tag, _| _ = TAG.set(tag));
/// tracer.begin_tagged().end_tagged(7).unwrap();
/// drop(tracer);
/// assert_eq!(TAG.get(), Some(&7));
/// ```
pub struct Tracer(Lease);

impl Tracer {
    /// Starts the trace or, if that lacks some of `counters`, restarts it, which loses the spans that are open.
    pub fn open(counters: &[Counter]) -> Result<Self, Error> {
        Lease::new(counters, None).map(Self)
    }

    /// Tells which of the counters it got.
    pub fn layout(&self) -> &Layout {
        &self.0.layout
    }

    /// Chooses, once, where the results of tagged spans go. It is called on the trace's own thread, and must not
    /// wait for the trace. A span whose last marker is lost is never reported.
    pub fn set_sink(sink: fn(tag: u64, Result<Counted, Error>)) {
        let _ = ticket::SINK.set(sink);
    }

    /// Begins a span whose result goes to the ticket.
    #[inline]
    pub fn begin(&self) -> (Span, Ticket) {
        let mut span = self.admit();
        let ticket = Ticket::new(span.number, span.writer.is_ok());
        span.ticket = Some(ticket.clone());
        (span.start(), ticket)
    }

    /// Begins a span for [`Span::end_tagged`]. It allocates nothing.
    #[inline]
    pub fn begin_tagged(&self) -> Span {
        self.admit().start()
    }

    #[inline]
    fn admit(&self) -> Span {
        let number = GATE.spans.fetch_add(1, SeqCst);
        let writer = GATE.enter().map_or_else(|| self.reopen(), Ok);
        Span { number, inside: writer.clone().ok(), writer, ticket: None, on_its_thread: PhantomData }
    }

    #[cold]
    fn reopen(&self) -> Result<u32, Error> {
        loop {
            self.0.trace(true)?;
            if let Some(writer) = GATE.enter() {
                return Ok(writer);
            }
        }
    }
}

/// An open span. It must end on its own thread; dropping it cancels it.
///
/// ```
/// use pmcount_etw::{live, sources::Counter};
///
/// let Ok(tracer) = live::Tracer::open(&[Counter::from_name("cycles")]) else { return };
/// let (outer, ticket) = tracer.begin();
/// tracer.begin_tagged().end_tagged(7).unwrap();
/// outer.end();
/// let counted = ticket.wait(std::time::Duration::from_secs(60)).unwrap().as_ref().unwrap();
/// assert_eq!(counted.counts.markers, 2);
/// ```
pub struct Span {
    number: u64,
    /// The trace whose gate counts it.
    inside: Option<u32>,
    /// The trace that has its first marker.
    writer: Result<u32, Error>,
    ticket: Option<Ticket>,
    on_its_thread: PhantomData<*const ()>,
}

impl Span {
    #[inline]
    fn start(mut self) -> Self {
        if let Ok(writer) = self.writer
            && let Err(error) = GATE.write(writer, Marker::Begin { span: self.number })
        {
            self.writer = Err(error);
        }
        self
    }

    /// Ends it without waiting.
    #[inline]
    pub fn end(mut self) {
        let _ = self.finish(Marker::End { span: self.number, tag: ticket::UNTAGGED });
    }

    /// Ends it without waiting. Unless this fails, the sink gets the result with `tag`, which is not `u64::MAX`.
    #[inline]
    pub fn end_tagged(mut self, tag: u64) -> Result<(), Error> {
        self.finish(Marker::End { span: self.number, tag })
    }

    #[inline]
    fn finish(&mut self, marker: Marker) -> Result<(), Error> {
        let written =
            std::mem::replace(&mut self.writer, Err(Error::Lost)).and_then(|writer| GATE.write(writer, marker));
        if let Some(ticket) = self.ticket.take() {
            ticket.note_end(written.clone());
        }
        if let Some(writer) = self.inside.take() {
            GATE.leave(writer);
        }
        written
    }
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if self.inside.is_some() || self.ticket.is_some() {
            let _ = self.finish(Marker::Cancel { span: self.number });
        }
    }
}
