//! The program that is measured: a copy of this one, in which everything has an awkward name.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use crate::support::linux::FreshPages;

/// Spaces, quotes, markup, a formula and control characters.
pub const NAME: &str = "=z \"q\" 'p', <blink>*a*|`c`\\\x1b[2J\u{9b}\r\n\u{202e}qz";
/// When this is set, the test program is the measured one.
pub const VARIABLE: &str = "TEST_RUNS_AS_MEASURED";

/// [`NAME`], and a byte that is no UTF-8.
pub fn bytes() -> OsString {
    OsString::from_vec([NAME.as_bytes(), b"\xff"].concat())
}

/// It runs before the harness, which would print and would refuse the argument.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = run_if_asked;

extern "C" fn run_if_asked() {
    let Some(value) = std::env::var_os(VARIABLE) else { return };
    let name = CString::new([b"\xff", NAME.as_bytes()].concat()).unwrap();
    // SAFETY: the pointer is to a C string.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
    let (mut pages, region) = (FreshPages::new(20), pmcount::Region::begin(NAME));
    touch_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx(&mut pages);
    region.end();
    let arguments = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let argument = arguments.split(|&byte| byte == 0).nth(1).map(OsStr::from_bytes);
    std::process::exit(if value == bytes() && argument.is_none_or(|argument| argument == value) { 0 } else { 99 });
}

#[unsafe(no_mangle)]
#[inline(never)]
fn touch_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx(pages: &mut FreshPages) {
    pages.touch(10);
    // These faults fall in this function itself.
    let mut own = [0u8; 1 << 16];
    std::hint::black_box(&mut own);
}

/// This program, with that function's name overwritten wherever it stands. No compiler would take the new one.
pub fn image() -> Vec<u8> {
    let mut image = std::fs::read(std::env::current_exe().unwrap()).unwrap();
    let (name, mark) = (bytes().into_vec(), ["touch_", &"x".repeat(60)].concat());
    let places: Vec<usize> = memchr::memmem::find_iter(&image, &mark).map(|place| place + "touch_".len()).collect();
    places.into_iter().for_each(|place| image[place..][..name.len()].copy_from_slice(&name));
    image
}
