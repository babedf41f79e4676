//! Windows' "performance counters", which are the operating system's statistics and need no rights.

use std::collections::BTreeMap;
use std::ptr::{null, null_mut};

use windows_sys::Win32::System::Performance as pdh;

/// Lets a percentage exceed 100.
const NO_CAP: u32 = 0x8000;

/// One counter, for all its instances.
#[derive(Debug)]
pub struct Query {
    query: pdh::PDH_HQUERY,
    counter: pdh::PDH_HCOUNTER,
}

// SAFETY: the handles belong to no thread.
unsafe impl Send for Query {}

/// Running totals by instance, named in lower case. Unlike formatted values, any two can be subtracted.
#[derive(Clone, Default)]
pub struct Raw(BTreeMap<String, pdh::PDH_RAW_COUNTER>);

impl Raw {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The instances that are CPUs, in the order of the CPUs. Each is named after its NUMA node and its place in that.
    pub fn processors(&self) -> Vec<String> {
        let place = |name: &str| {
            let (node, index) = name.split_once(',')?;
            Some(((node.parse::<u32>().ok()?, index.parse::<u32>().ok()?), name.to_owned()))
        };
        self.names().filter_map(place).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub fn total(&self, instance: &str) -> Option<u64> {
        self.0.get(instance).map(|raw| raw.FirstValue as u64)
    }
}

impl std::fmt::Debug for Raw {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.names().map(|name| (name, self.total(name)))).finish()
    }
}

impl Query {
    /// `path` is in English, whatever the system's language. `None` if the machine has no such counter.
    pub fn open(path: &str) -> Option<Self> {
        let (path, mut query) = (path.encode_utf16().chain([0]).collect::<Vec<_>>(), null_mut());
        // SAFETY: the path is NUL-terminated, and the pointers are to live values.
        unsafe {
            let mut opened =
                (pdh::PdhOpenQueryW(null(), 0, &mut query) == 0).then(|| Self { query, counter: null_mut() })?;
            (pdh::PdhAddEnglishCounterW(query, path.as_ptr(), 0, &mut opened.counter) == 0).then_some(opened)
        }
    }

    pub fn read(&self) -> Raw {
        let (mut size, mut count) = (0, 0);
        // SAFETY: the buffer has the size that the first call asks for. The names lie in it, behind the items.
        unsafe {
            // The values of the last collection would pass for new ones.
            if pdh::PdhCollectQueryData(self.query) != 0 {
                return Raw::default();
            }
            pdh::PdhGetRawCounterArrayW(self.counter, &mut size, &mut count, null_mut());
            let mut items = vec![
                pdh::PDH_RAW_COUNTER_ITEM_W::default();
                (size as usize).div_ceil(size_of::<pdh::PDH_RAW_COUNTER_ITEM_W>())
            ];
            if size == 0 || pdh::PdhGetRawCounterArrayW(self.counter, &mut size, &mut count, items.as_mut_ptr()) != 0 {
                return Raw::default();
            }
            let name = |start: *const u16| {
                let units: Vec<u16> = (0..).map(|index| *start.add(index)).take_while(|&unit| unit != 0).collect();
                String::from_utf16_lossy(&units).to_lowercase()
            };
            let valid =
                items.iter().take(count as usize).filter(|item| item.RawValue.CStatus <= pdh::PDH_CSTATUS_NEW_DATA);
            Raw(valid.map(|item| (name(item.szName), item.RawValue)).collect())
        }
    }

    /// The counter's value over an interval.
    pub fn between(&self, instance: &str, earlier: &Raw, later: &Raw) -> Option<f64> {
        let (earlier, later, mut value) =
            (earlier.0.get(instance)?, later.0.get(instance)?, pdh::PDH_FMT_COUNTERVALUE::default());
        // SAFETY: the pointers are to live values, and the format chooses the union's member.
        unsafe {
            let status = pdh::PdhCalculateCounterFromRawValue(
                self.counter,
                pdh::PDH_FMT_DOUBLE | NO_CAP,
                later,
                earlier,
                &mut value,
            );
            (status == 0).then_some(value.Anonymous.doubleValue)
        }
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        // SAFETY: the query is open, and closing it frees its counter.
        unsafe { pdh::PdhCloseQuery(self.query) };
    }
}
