//! A binary together with its debug information, wherever that is kept.

use std::cell::OnceCell;
use std::ops::Range;
use std::time::SystemTime;

use object::{Architecture, Object};

use super::contents::Contents;
use super::dwarf::Dwarf;
use super::image::Image;
use super::pdb::Pdb;
use super::{Frame, Host, Module, locate};

struct Images {
    code: Image,
    debug: Option<Image>,
}

self_cell::self_cell! {
    struct Parsed {
        owner: Images,
        #[not_covariant]
        dependent: Contents,
    }
}

pub(crate) struct Binary {
    parsed: Parsed,
    pdb: Option<Pdb>,
    dwarf: OnceCell<Option<Dwarf>>,
}

impl Binary {
    pub(super) fn load(module: &Module, host: &Host) -> Option<Self> {
        let code = locate::find_binary(module, host)?;
        let images = Images { debug: locate::find_debug_file(module, &code, host), code };
        let parsed = Parsed::try_new(images, |images| Contents::parse(&images.code, images.debug.as_deref())).ok()?;
        let pdb = parsed.with_dependent(|images, contents| Pdb::find(&contents.file, &images.code, host));
        Some(Self { parsed, pdb, dwarf: OnceCell::new() })
    }

    fn with<'a, T>(&'a self, ask: impl for<'b> FnOnce(&'a Contents<'b>) -> T) -> T {
        self.parsed.with_dependent(|_, contents| ask(contents))
    }

    pub fn architecture(&self) -> Architecture {
        self.with(|contents| contents.file.architecture())
    }

    pub fn built_at(&self) -> Option<SystemTime> {
        self.parsed.borrow_owner().code.path()?.metadata().ok()?.modified().ok()
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.with(|contents| contents.address_of(offset))
    }

    pub fn code(&self, range: &Range<u64>) -> Option<&[u8]> {
        self.with(|contents| contents.code(range))
    }

    pub fn unwind_tables(&self, host: &Host) -> framehop::Module<Vec<u8>> {
        self.with(|contents| contents.unwind_tables(host))
    }

    pub fn function_range(&self, address: u64) -> Option<Range<u64>> {
        match &self.pdb {
            Some(pdb) => pdb.function_range(address),
            None => self.with(|contents| contents.function_range(address)),
        }
    }

    pub fn function_name(&self, start: u64) -> Option<String> {
        match &self.pdb {
            Some(pdb) => pdb.function_name(start),
            None => self.with(|contents| contents.function_name(start)),
        }
    }

    /// The names that the binary's own symbols give the functions at `starts`, unless it has a PDB.
    pub fn symbol_names(&self, starts: &[u64]) -> Option<Vec<Option<String>>> {
        self.pdb.is_none().then(|| self.with(|contents| contents.symbol_names(starts)))
    }

    /// The function whose address the loader stores at `slot`.
    pub fn slot_name(&self, slot: u64) -> Option<String> {
        self.with(|contents| contents.slot_name(slot))
    }

    pub(super) fn frames(&self, address: u64, host: &Host) -> Vec<Frame> {
        match &self.pdb {
            Some(pdb) => pdb.frames(address, host),
            None => self.dwarf(host).map(|dwarf| dwarf.frames(address, host)),
        }
        .unwrap_or_default()
    }

    fn dwarf(&self, host: &Host) -> Option<&Dwarf> {
        let load = || {
            let images = self.parsed.borrow_owner();
            let has_own = self.with(|contents| contents.file.has_debug_symbols());
            Dwarf::load(images.debug.as_ref().or(has_own.then_some(&images.code))?.path()?, host)
        };
        self.dwarf.get_or_init(load).as_ref()
    }
}
