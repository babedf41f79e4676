//! Acts on each record and feature of a file.

use foldhash::HashMap;

use super::attr::{Attr, RawSample};
use super::changes::{Change, Modules};
use super::events::Streams;
use super::fields::{Fields, words};
use super::record::{MISC_KERNEL, MISC_MODE, MISC_USER, Record, kind};
use super::rounds::{Item, Rounds};
use crate::collect::{Collector, Mode, Registers, Sample, UserStack};

const FEATURE_BUILD_IDS: u64 = 2;
const FEATURE_RELEASE: u64 = 4;
const FEATURE_ARCHITECTURE: u64 = 6;
const FEATURE_COMMAND_LINE: u64 = 11;
const FEATURE_EVENT_NAMES: u64 = 12;
const FEATURE_COMPRESSION: u64 = 27;
const UPDATE_NAME: u64 = 2;
/// On lost samples: a filter dropped them on purpose.
const MISC_FILTERED: u16 = 1 << 15;

/// Values from here up in a call chain say whose addresses follow.
const CONTEXT_FIRST: u64 = -4095_i64 as u64;
const CONTEXT_KERNEL: u64 = -128_i64 as u64;
const CONTEXT_USER: u64 = -512_i64 as u64;

/// A file's own marks are trusted up to rounds of this many bytes.
const LONGEST_MARKED_ROUND: usize = 1 << 30;
const SHORTEST_ASSUMED_ROUND: usize = 8 << 20;

pub(super) struct Session<'a> {
    pub collector: &'a mut Collector,
    pub streams: Streams,
    /// Decompression lags behind the marks between rounds, so they cannot be used.
    pub compressed: bool,
    modules: Modules,
    rounds: Rounds,
    round_bytes: usize,
    round_limit: usize,
    buffer_size: usize,
    architecture: Option<String>,
    /// The latest reading of each id, where samples read their group.
    readings: HashMap<u64, u64>,
    unknown_records: u64,
    bad_records: u64,
    has_trace: bool,
}

impl<'a> Session<'a> {
    pub fn new(collector: &'a mut Collector) -> Self {
        collector.name_thread(0, 0, "swapper");
        Self {
            collector,
            streams: Streams::default(),
            compressed: false,
            modules: Modules::default(),
            rounds: Rounds::default(),
            round_bytes: 0,
            round_limit: SHORTEST_ASSUMED_ROUND,
            buffer_size: 1 << 20,
            architecture: None,
            readings: HashMap::default(),
            unknown_records: 0,
            bad_records: 0,
            has_trace: false,
        }
    }

    pub fn uses_feature(feature: u64) -> bool {
        matches!(feature, FEATURE_BUILD_IDS | FEATURE_RELEASE | FEATURE_ARCHITECTURE)
            || matches!(feature, FEATURE_COMMAND_LINE | FEATURE_EVENT_NAMES | FEATURE_COMPRESSION)
    }

    pub fn feature(&mut self, feature: u64, mut bytes: &[u8]) -> Option<()> {
        if bytes.is_empty() {
            return Some(());
        }
        let mut fields = Fields(bytes);
        match feature {
            FEATURE_BUILD_IDS => {
                while let Some(record) = Record::first(bytes).ok()? {
                    self.modules.add_build_id(&record)?;
                    bytes = &bytes[record.size()..];
                }
            }
            FEATURE_RELEASE => self.collector.host.kernel.release = Some(fields.sized_text()?),
            FEATURE_ARCHITECTURE => self.architecture = Some(fields.sized_text()?),
            FEATURE_COMMAND_LINE => {
                let arguments: Option<Vec<_>> = (0..fields.u32()?).map(|_| fields.sized_text()).collect();
                self.collector.command_line = Some(arguments?.join(" "));
            }
            FEATURE_EVENT_NAMES => {
                let (count, attr_size) = (fields.u32()?, fields.u32()?);
                for stream in self.streams.all.iter_mut().take(count as usize) {
                    let (_attr, ids) = (fields.bytes(attr_size.into())?, fields.u32()?);
                    stream.name = Some(fields.sized_text()?);
                    fields.words(ids.into())?;
                }
            }
            FEATURE_COMPRESSION => {
                let _version_type_level_and_ratio = fields.bytes(16)?;
                self.buffer_size = self.buffer_size.max(fields.u32()? as usize);
            }
            _ => {}
        }
        Some(())
    }

    #[inline]
    pub fn record(&mut self, record: &Record) {
        let understood = if record.kind == kind::SAMPLE { self.sample(record) } else { self.other(record) };
        self.bad_records += u64::from(understood.is_none());
        self.round_bytes += record.size();
        if self.round_bytes > self.round_limit {
            // Without marks, a round is at most the content of all buffers.
            let all_buffers = self.streams.buffers().saturating_mul(self.buffer_size);
            self.round_limit = all_buffers.clamp(self.round_limit, LONGEST_MARKED_ROUND);
            if self.round_bytes > self.round_limit {
                self.end_round();
            }
        }
    }

    #[inline]
    fn sample(&mut self, record: &Record) -> Option<()> {
        self.streams.settle(&mut self.collector.events);
        let first = &self.streams.all.first()?.attr;
        let (is_timed, id) = (first.is_timed(), first.sample_id(record.body));
        let stream = self.streams.find(id)?;
        let (attr, event) = (stream.attr, stream.event);
        let raw = attr.parse_sample(record.body, self.collector.host.options.stacks)?;
        let mode = match record.misc & MISC_MODE {
            MISC_KERNEL => Mode::Kernel,
            MISC_USER => Mode::User,
            _ => Mode::Other,
        };
        let RawSample { address, pid, tid, period, .. } = raw;
        let sample =
            Sample { nanoseconds: if is_timed { raw.time } else { 0 }, address, period, event: 0, pid, tid, mode };
        let user = if raw.stack.is_empty() { None } else { self.registers(&attr, raw.registers).zip(Some(raw.stack)) };
        if raw.readings.is_empty() {
            self.rounds.push_sample(Sample { event: event?, ..sample }, raw.chain, user);
            return Some(());
        }
        for (id, total) in attr.readings(raw.readings) {
            let period = total.saturating_sub(self.readings.insert(id, total).unwrap_or(0));
            if let Some(event) = self.streams.find(Some(id))?.event.filter(|_| period > 0) {
                self.rounds.push_sample(Sample { event, period, ..sample }, raw.chain, user);
            }
        }
        Some(())
    }

    /// Picks from a sample's registers, by the numbers in the kernel's `asm/perf_regs.h`.
    fn registers(&self, attr: &Attr, values: &[u8]) -> Option<Registers> {
        let mask = attr.register_mask;
        let get = |number: u32| {
            words(values).nth((mask & ((1 << number) - 1)).count_ones() as usize).filter(|_| mask >> number & 1 == 1)
        };
        // A truncated file has lost the architecture's name, but only ARM64 samples register 32.
        match self.architecture.as_deref().unwrap_or(if get(32).is_some() { "aarch64" } else { "x86_64" }) {
            "x86_64" => Some(Registers { pc: get(8)?, sp: get(7)?, fp: get(6)?, lr: None }),
            "aarch64" | "arm64" => Some(Registers { pc: get(32)?, sp: get(31)?, fp: get(29)?, lr: Some(get(30)?) }),
            _ => None,
        }
    }

    fn other(&mut self, record: &Record) -> Option<()> {
        let mut fields = Fields(record.body);
        match record.kind {
            kind::MMAP | kind::MMAP2 | kind::COMM | kind::FORK | kind::KSYMBOL => {
                if let Some(change) = Change::parse(record)? {
                    let time = self.time_of(record).unwrap_or(0);
                    self.rounds.push_change(time, change);
                }
            }
            kind::LOST => {
                let stream = self.streams.find(Some(fields.u64()?))?;
                stream.lost_records = stream.lost_records.saturating_add(fields.u64()?);
            }
            kind::LOST_SAMPLES if record.misc & MISC_FILTERED == 0 => {
                let stream = self.streams.find(self.streams.all.first()?.attr.trailing_id(record.body))?;
                stream.lost_samples = stream.lost_samples.saturating_add(fields.u64()?);
            }
            kind::THROTTLE => self.streams.find(Some(words(record.body).nth(1)?))?.throttled += 1,
            kind::ATTR => {
                let size = Fields(record.body.get(4..)?).u32()?;
                self.streams.add(Attr::parse(fields.bytes(size.into())?)?, fields.0);
            }
            kind::BUILD_ID => self.modules.add_build_id(record)?,
            kind::FINISHED_ROUND if !self.compressed => {
                self.round_limit = LONGEST_MARKED_ROUND;
                self.end_round();
            }
            kind::AUXTRACE => self.has_trace = true,
            kind::EVENT_UPDATE if fields.u64()? == UPDATE_NAME => {
                let stream = self.streams.find(Some(fields.u64()?))?;
                stream.name = Some(fields.text());
            }
            kind::FEATURE => self.feature(fields.u64()?, fields.0)?,
            1..=kind::LAST_OF_KERNEL | kind::ATTR..=kind::LAST_OF_RECORDER => {}
            _ => self.unknown_records += 1,
        }
        Some(())
    }

    fn time_of(&mut self, record: &Record) -> Option<u64> {
        let first = self.streams.all.first().map(|stream| stream.attr).filter(Attr::is_timed)?;
        self.streams
            .find(first.trailing_id(record.body))?
            .attr
            .trailing_time(record.body)
            .filter(|&time| time != u64::MAX)
    }

    /// From here on, rounds are told by their size.
    pub fn start_compressed(&mut self) {
        (self.compressed, self.round_limit) = (true, SHORTEST_ASSUMED_ROUND);
    }

    fn end_round(&mut self) {
        self.round_bytes = 0;
        self.rounds.end_round(|item| match item {
            Item::Change(change) => self.modules.apply(change, self.collector),
            Item::Sample { sample, chain, user } => {
                let user = user.map(|(registers, bytes)| UserStack { registers, bytes });
                // Where the stack is unwound, its frames replace any that frame pointers gave.
                let unwinds = user.is_some();
                let callers = callers(chain, sample.mode).take_while(|&(mode, _)| !unwinds || mode != Mode::User);
                self.collector.sample(sample, callers, user);
            }
        });
    }

    pub fn finish(mut self) {
        self.end_round();
        self.end_round();
        self.streams.finish(&mut self.collector.events);
        if self.bad_records > 0 {
            self.collector.truncate(&format!("{} records make no sense", self.bad_records));
        }
        if self.unknown_records > 0 {
            self.collector.host.note(format!("{} records of unknown types were skipped", self.unknown_records));
        }
        if self.has_trace {
            self.collector
                .host
                .note("the hardware trace in the recording was skipped; `perf script` decodes it".into());
        }
    }
}

/// A chain's frames after the sampled one, each moved back into its calling instruction.
#[inline]
fn callers(chain: &[u8], sampled: Mode) -> impl Iterator<Item = (Mode, u64)> {
    let (mut mode, mut is_first, mut was_interrupted) = (sampled, true, true);
    words(chain).filter_map(move |word| {
        if word >= CONTEXT_FIRST {
            was_interrupted = true;
            mode = match word {
                CONTEXT_KERNEL => Mode::Kernel,
                CONTEXT_USER => Mode::User,
                _ => Mode::Other,
            };
            return None;
        }
        let address = word.wrapping_sub(u64::from(!std::mem::take(&mut was_interrupted)));
        (!std::mem::take(&mut is_first) || mode != sampled).then_some((mode, address))
    })
}
