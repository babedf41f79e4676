//! The segments, symbols and unwind tables of an ELF or PE file.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;
use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use object::{
    Architecture, BinaryFormat, ExportTarget, NameOrOrdinal, Object, ObjectSection, ObjectSegment, ObjectSymbol,
    SectionKind, SymbolKind, SymbolScope,
};

use super::demangle::demangle;
use super::plt::{self, Target};
use super::table::{Symbol, close_open_ends, covering, starting_at};

#[derive(Default)]
struct Name<'a> {
    /// Empty for a function that is known only from an unwind table.
    text: &'a [u8],
    has_size: bool,
    is_weak: bool,
    is_global: bool,
}

pub(super) struct Contents<'a> {
    pub file: object::File<'a>,
    debug: Option<object::File<'a>>,
    /// The file offsets of each segment, and its address.
    segments: Vec<(Range<u64>, u64)>,
    symbols: OnceCell<Vec<Symbol<Name<'a>>>>,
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
        Ok(Self { file, debug, segments, symbols: OnceCell::new(), slots: OnceCell::new() })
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
        covering(self.symbols(), address).or_else(unnamed)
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

    /// Of several names for one address, the one that perf would choose.
    fn symbol_name(&self, start: u64) -> Option<String> {
        let aliases = starting_at(self.symbols(), start).iter().map(|symbol| &symbol.detail);
        let named = aliases.filter(|name| !name.text.is_empty()).map(|name| (name, demangle(name.text)));
        let best = named.min_by_key(|(name, text)| {
            let underscores = text.bytes().take_while(|&byte| byte == b'_').count();
            (!name.has_size, name.is_weak, !name.is_global, underscores, Reverse(text.len()))
        });
        best.map(|(_, text)| text)
    }

    fn symbols(&self) -> &[Symbol<Name<'a>>] {
        self.symbols.get_or_init(|| {
            let mut symbols = Vec::new();
            let full = self.debug.as_ref().filter(|debug| debug.symbol_table().is_some()).unwrap_or(&self.file);
            add_symbols(full, full.symbols(), &mut symbols);
            add_symbols(&self.file, self.file.dynamic_symbols(), &mut symbols);
            if symbols.is_empty() && self.file.format() == BinaryFormat::Pe {
                self.add_pe_functions(&mut symbols);
            }
            symbols.sort_by_key(|symbol| symbol.start);
            close_open_ends(&mut symbols, |name| !name.has_size);
            symbols
        })
    }

    /// Exports name only some functions. The exception table shows where the others begin, and so where those end.
    fn add_pe_functions(&self, symbols: &mut Vec<Symbol<Name<'a>>>) {
        let mut add =
            |start, text| symbols.push(Symbol { start, end: u64::MAX, detail: Name { text, ..Name::default() } });
        let Some((_, table)) = self.section(".pdata") else { return };
        let entry_size = if self.file.architecture() == Architecture::X86_64 { 12 } else { 8 };
        for start in table.chunks_exact(entry_size).filter_map(<[u8]>::first_chunk) {
            add(self.file.relative_address_base().wrapping_add(u32::from_le_bytes(*start).into()), &[]);
        }
        for export in self.file.exports().into_iter().flatten().map_while(Result::ok) {
            if let ExportTarget::Address { address } = export.target()
                && let NameOrOrdinal::Name(std::borrow::Cow::Borrowed(name)) = export.into_name()
            {
                add(address, name);
            }
        }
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

    pub fn unwind_tables(&self) -> framehop::Module<Vec<u8>> {
        let addresses = |name| self.section(name).map(|(addresses, _)| addresses);
        let bytes = |name| self.section(name).map(|(_, bytes)| bytes.to_vec());
        // Code that is built without `.eh_frame` still links in the start-up code's, so the larger table is the one.
        let debug_frame = self.debug.as_ref().unwrap_or(&self.file).section_by_name(".debug_frame");
        let debug_frame = debug_frame.and_then(|section| Some(section.uncompressed_data().ok()?.into_owned()));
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

fn add_symbols<'a>(file: &object::File<'a>, from: object::SymbolIterator<'a, '_>, to: &mut Vec<Symbol<Name<'a>>>) {
    // In a debug file the code sections have lost their content, and with it their kind.
    let may_be_code = |section: &object::Section| {
        section.kind() == SectionKind::Text || section.name().is_ok_and(|name| name.starts_with(".text"))
    };
    let is_arm32 = file.architecture() == Architecture::Arm;
    to.extend(from.filter_map(|symbol| {
        let section = || file.section_by_index(symbol.section_index()?).ok();
        let is_label = symbol.kind() == SymbolKind::Unknown && symbol.scope() != SymbolScope::Linkage;
        if !(symbol.kind() == SymbolKind::Text && symbol.section_index().is_some()
            || is_label && may_be_code(&section()?))
        {
            return None;
        }
        // `$x` and `$d` mark code and data on ARM. The lowest address bit marks Thumb code.
        let text = symbol.name_bytes().ok().filter(|name| !matches!(name, [] | [b'$', ..] | [b'.', b'L', ..]))?;
        let (start, has_size) = (symbol.address() & !u64::from(is_arm32), symbol.size() > 0);
        let end = match has_size {
            true => start.checked_add(symbol.size())?,
            false => section().and_then(|section| section.address().checked_add(section.size()))?,
        };
        Some(Symbol {
            start,
            end,
            detail: Name { text, has_size, is_weak: symbol.is_weak(), is_global: symbol.is_global() },
        })
    }));
}
