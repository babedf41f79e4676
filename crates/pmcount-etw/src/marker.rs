//! The events that pmcount itself writes into a trace.

use crate::attribution::Process;
use crate::bytes::Fields;

/// One of our own events. Any process can write one, so it holds plain numbers and never a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Marker {
    /// Span number `span` of this thread starts when this system call returns.
    Begin { span: u64 },
    /// The span stopped when this system call was entered. `tag` comes back with its result.
    End { span: u64, tag: u64 },
    /// Nobody wants the span's result.
    Cancel { span: u64 },
    /// The trace is about to be flushed for checkpoint number `serial`.
    Flushing { serial: u64 },
    /// It has been: all that came before `Flushing` is delivered. `losses` is the trace's running count of them.
    Flushed { serial: u64, losses: u64 },
    /// This thread reads the trace, and its work is not the program's.
    Reader,
    /// A recording is of the whole machine, but only this process and those that it starts are of interest.
    Follow(Process),
}

impl Marker {
    /// The payload. `writer` tells apart the programs that share a trace.
    pub fn encode(self, writer: u32) -> [u8; 24] {
        let (kind, first, second) = match self {
            Self::Begin { span } => (1, span, 0),
            Self::End { span, tag } => (2, span, tag),
            Self::Cancel { span } => (3, span, 0),
            Self::Flushing { serial } => (4, serial, 0),
            Self::Flushed { serial, losses } => (5, serial, losses),
            Self::Reader => (6, 0, 0),
            Self::Follow(Process::None) => (7, 0, 0),
            Self::Follow(Process::Itself(pid)) => (8, pid.into(), 0),
            Self::Follow(Process::ChildrenOf(pid)) => (9, pid.into(), 0),
        };
        let mut payload = [0; 24];
        payload.copy_from_slice([u64::from(writer) | kind << 32, first, second].map(u64::to_le_bytes).as_flattened());
        payload
    }

    /// The marker and its writer.
    #[inline]
    pub fn decode(payload: &[u8]) -> Option<(Self, u32)> {
        let mut fields = Fields(payload);
        let (writer, kind, first, second) = (fields.u32()?, fields.u32()?, fields.u64()?, fields.u64()?);
        let marker = match kind {
            1 => Self::Begin { span: first },
            2 => Self::End { span: first, tag: second },
            3 => Self::Cancel { span: first },
            4 => Self::Flushing { serial: first },
            5 => Self::Flushed { serial: first, losses: second },
            6 => Self::Reader,
            7 => Self::Follow(Process::None),
            8 => Self::Follow(Process::Itself(first as u32)),
            9 => Self::Follow(Process::ChildrenOf(first as u32)),
            _ => return None,
        };
        Some((marker, writer))
    }
}
