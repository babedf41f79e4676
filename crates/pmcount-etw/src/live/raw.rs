//! Raw event codes, which an undocumented call lists as sources for the whole machine.

use std::ffi::c_void;

use super::sources;
use super::system::{export, wide};
use crate::sources::Counter;

const ANY_CPU_MODEL: [u8; 12] = [0xFF; 12];

/// Whose event codes a CPU takes.
#[allow(dead_code, reason = "a build meets only some")]
enum Vendor {
    Intel,
    Amd,
    Arm,
}

/// The version and the event bytes with which Windows registers `config`. `None` if it has no room for some bit.
fn raw_event(vendor: Vendor, config: u64) -> Option<(u8, [u8; 8])> {
    let [event, umask, _, cmask, high_event, ..] = config.to_le_bytes();
    let bit = |index: u32| u8::from(config >> index & 1 == 1);
    let (allowed, version, bytes): (u64, _, _) = match vendor {
        // Invert, any-thread and edge.
        Vendor::Intel => (0xFFA4_FFFF, 2, [event, umask, cmask, bit(23), bit(21), bit(18), 0, 0]),
        Vendor::Amd if high_event == 0 => (0xFFFF, 2, [event, umask, 0, 0, 0, 0, 0, 0]),
        Vendor::Amd => (0xF_0000_FFFF, 3, [event, high_event, umask, 0, 0, 0, 0, 0]),
        Vendor::Arm => (0xFFFF, 2, config.to_le_bytes()),
    };
    (config & !allowed == 0).then_some((version, bytes))
}

/// Lists the raw codes among `counters` as sources. One that Windows refuses is simply not listed afterwards.
pub fn add_raw_events<'a>(counters: impl IntoIterator<Item = &'a Counter>) {
    const ADD: u32 = 21;
    const INTERVAL: u32 = 65_536;
    for counter in counters {
        let &Counter::Raw(config) = counter else { continue };
        let Some((version, event)) = raw_event(vendor(), config) else { continue };
        let name: Vec<u8> = wide(counter.name()).into_iter().flat_map(u16::to_le_bytes).collect();
        let (head, not_persistent) = ([ADD, version.into()].map(u32::to_le_bytes), [0, 0]);
        set_profile(
            &[head.as_flattened(), &event, &ANY_CPU_MODEL, &INTERVAL.to_le_bytes(), &not_persistent, &name].concat(),
        );
    }
}

/// Removes the sources that any pmcount has added.
pub fn remove_raw_events() {
    const REMOVE: u32 = 22;
    for source in sources().unwrap_or_default() {
        if let Counter::Raw(_) = Counter::from_name(&source.name) {
            set_profile(&[[REMOVE, source.id].map(u32::to_le_bytes).as_flattened(), &ANY_CPU_MODEL].concat());
        }
    }
}

fn set_profile(request: &[u8]) {
    const PERFORMANCE_TRACE_INFORMATION: i32 = 31;
    type Set = unsafe extern "system" fn(i32, *const c_void, u32) -> i32;
    // The kernel wants the block aligned and at least as long as its padded structure.
    let mut words = vec![0u32; request.len().div_ceil(4)];
    for (index, &byte) in request.iter().enumerate() {
        words[index / 4] |= u32::from(byte) << (8 * (index % 4));
    }
    // SAFETY: that is the function's signature, and the length is the block's.
    unsafe {
        if let Some(set) = export::<Set>(c"ntdll.dll", c"NtSetSystemInformation") {
            set(PERFORMANCE_TRACE_INFORMATION, words.as_ptr().cast(), size_of_val(&words[..]) as u32);
        }
    }
}

fn vendor() -> Vendor {
    #[cfg(target_arch = "x86_64")]
    return if std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Genu" { Vendor::Intel } else { Vendor::Amd };
    #[cfg(not(target_arch = "x86_64"))]
    Vendor::Arm
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn raw_codes_keep_every_bit_or_are_refused() {
        assert_eq!(raw_event(Vendor::Intel, 0x0184_010E), Some((2, [0x0E, 1, 1, 1, 0, 1, 0, 0])));
        assert_eq!(raw_event(Vendor::Amd, 0x1_0000_078E), Some((3, [0x8E, 1, 7, 0, 0, 0, 0, 0])));
        assert_eq!(raw_event(Vendor::Amd, 0x0100_00C0), None);
    }
}
