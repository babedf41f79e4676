//! The segments, symbols and unwind tables of an ELF or PE file.

use std::cell::OnceCell;
use std::ops::Range;

use foldhash::HashMap;
use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use object::{BinaryFormat, Object, ObjectSection, ObjectSegment};

use super::demangle::demangle;
use super::functions::{Files, Functions};
use super::plt::{self, Target};
use super::{Host, dwarf};
use crate::parallel;

/// So many names take a millisecond or two to demangle.
const NAMES_FOR_A_THREAD: usize = 512;

pub(super) struct Contents<'a> {
    pub file: object::File<'a>,
    debug: Option<object::File<'a>>,
    /// The file offsets of each segment, and its address.
    segments: Vec<(Range<u64>, u64)>,
    functions: OnceCell<Functions<'a>>,
    slots: OnceCell<HashMap<u64, Target<'a>>>,
}

impl<'a> Contents<'a> {
    pub fn parse(code: &'a [u8], debug: Option<&'a [u8]>) -> object::Result<Self> {
        let file = object::File::parse(code)?;
        let segments = file.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            (offset..offset.saturating_add(size), segment.address())
        });
        let (segments, debug) = (segments.collect(), debug.and_then(|debug| object::File::parse(debug).ok()));
        Ok(Self { file, debug, segments, functions: OnceCell::new(), slots: OnceCell::new() })
    }

    /// An offset in a PE module counts from its base. In an ELF module it is a file offset, and each segment has its own
    /// distance between the two.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        if self.file.format() == BinaryFormat::Pe {
            return self.file.relative_address_base().checked_add(offset);
        }
        let (offsets, address) = self.segments.iter().find(|(offsets, _)| offsets.contains(&offset))?;
        address.checked_add(offset - offsets.start)
    }

    pub fn code(&self, range: &Range<u64>) -> Option<&'a [u8]> {
        self.file.segments().find_map(|segment| segment.data_range(range.start, range.end - range.start).ok()?)
    }

    pub fn function_range(&self, address: u64) -> Option<Range<u64>> {
        let unnamed = || plt::stub_range(&self.file, address).or_else(|| self.unwind_range(address));
        self.functions().range(address).or_else(unnamed)
    }

    pub fn function_name(&self, start: u64) -> Option<String> {
        self.symbol_name(start).or_else(|| {
            let code = self.code(&plt::stub_range(&self.file, start)?)?;
            Some(format!("{}@plt", self.slot_name(plt::slot_of(self.file.architecture(), code, start)?)?))
        })
    }

    /// The function that a slot of the global offset table leads to.
    pub fn slot_name(&self, slot: u64) -> Option<String> {
        match *self.slots.get_or_init(|| plt::slots(&self.file)).get(&slot)? {
            Target::Import(name) => Some(demangle(name)),
            Target::Indirect(resolver) => self.symbol_name(resolver)?.split('@').next().map(String::from),
        }
    }

    fn symbol_name(&self, start: u64) -> Option<String> {
        self.functions().name(start, self.files())
    }

    /// The symbols at `starts`. Demangling is most of the work of a flat report on a large program.
    pub fn symbol_names(&self, starts: &[u64]) -> Vec<Option<String>> {
        let (functions, files) = (self.functions(), self.files());
        let name_all = |starts: &&[u64]| starts.iter().map(|&start| functions.name(start, files)).collect::<Vec<_>>();
        let parts: Vec<_> = starts.chunks(NAMES_FOR_A_THREAD / 8).collect();
        parallel::map(&parts, starts.len() / NAMES_FOR_A_THREAD, name_all).into_iter().flatten().collect()
    }

    fn files(&self) -> Files<'_, 'a> {
        let full = self.debug.as_ref().filter(|debug| debug.symbol_table().is_some());
        Files { code: &self.file, full: full.unwrap_or(&self.file) }
    }

    fn functions(&self) -> &Functions<'a> {
        self.functions.get_or_init(|| Functions::read(self.files()))
    }

    fn section(&self, name: &str) -> Option<(Range<u64>, &'a [u8])> {
        let section = self.file.section_by_name(name)?;
        Some((section.address()..section.address().checked_add(section.size())?, section.data().ok()?))
    }

    /// Even a stripped file says where its functions are, so that exceptions can pass through them.
    fn unwind_range(&self, address: u64) -> Option<Range<u64>> {
        let ((index_at, index), (entries_at, entries)) = (self.section(".eh_frame_hdr")?, self.section(".eh_frame")?);
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_at.start).set_eh_frame(entries_at.start);
        let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, if self.file.is_64() { 8 } else { 4 }).ok()?;
        let entries = EhFrame::new(entries, LittleEndian);
        let entry = index.table()?.fde_for_address(&entries, &bases, address, EhFrame::cie_from_offset).ok()?;
        Some(entry.initial_address()..entry.end_address())
    }

    pub fn unwind_tables(&self, host: &Host) -> framehop::Module<Vec<u8>> {
        let addresses = |name| self.section(name).map(|(addresses, _)| addresses);
        let bytes = |name| self.section(name).map(|(_, bytes)| bytes.to_vec());
        // Code that is built without `.eh_frame` still links in the start-up code's, so the larger table is the one.
        let debug_frame = dwarf::packed(self.debug.as_ref().unwrap_or(&self.file), ".debug_frame", host);
        let debug_frame = debug_frame.and_then(|section| Some(section.decompress().ok()?.into_owned()));
        let eh_frame = bytes(".eh_frame").filter(|table| debug_frame.as_ref().is_none_or(|it| it.len() < table.len()));
        let sections = framehop::ExplicitModuleSectionInfo {
            text_svma: addresses(".text"),
            got_svma: addresses(".got"),
            eh_frame_svma: addresses(".eh_frame"),
            eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
            eh_frame_hdr: bytes(".eh_frame_hdr"),
            eh_frame,
            debug_frame,
            ..Default::default()
        };
        framehop::Module::new(String::new(), 0..u64::MAX, 0, sections)
    }
}
