//! What the process is allowed to do.

use std::ffi::c_void;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::{null, null_mut};

use windows_sys::Win32::Security as security;
use windows_sys::Win32::System::Threading as threading;

use super::system::owned;

fn token(access: u32) -> Option<OwnedHandle> {
    let mut token = null_mut();
    // SAFETY: the call writes a new handle or leaves the null.
    unsafe {
        threading::OpenProcessToken(threading::GetCurrentProcess(), access, &mut token);
        owned(token)
    }
}

/// Whether the process runs with administrator rights.
///
/// ```
/// use pmcount_etw::live;
///
/// let has_trace = live::Tracer::open(&[pmcount_etw::sources::Counter::from_name("cycles")]).is_ok();
/// assert!(live::is_elevated() || !has_trace);
/// ```
pub fn is_elevated() -> bool {
    let (mut elevated, mut length) = (0u32, 0);
    token(security::TOKEN_QUERY).is_some_and(|token| {
        let answer = (&raw mut elevated).cast::<c_void>();
        // SAFETY: the answer is one u32.
        unsafe {
            security::GetTokenInformation(token.as_raw_handle(), security::TokenElevation, answer, 4, &mut length)
        };
        elevated != 0
    })
}

/// Switches on the right to profile, if the account has it. If not, the call that needs it says so.
pub fn enable_profiling() {
    let Some(token) = token(security::TOKEN_ADJUST_PRIVILEGES) else { return };
    let mut wanted = security::TOKEN_PRIVILEGES { PrivilegeCount: 1, ..Default::default() };
    wanted.Privileges[0].Attributes = security::SE_PRIVILEGE_ENABLED;
    // SAFETY: the pointers are to live values of the right types, or null where that is allowed.
    unsafe {
        security::LookupPrivilegeValueW(null(), security::SE_SYSTEM_PROFILE_NAME, &mut wanted.Privileges[0].Luid);
        security::AdjustTokenPrivileges(token.as_raw_handle(), 0, &wanted, 0, null_mut(), null_mut());
    }
}

/// Runs `work` with the calling thread's administrator rights and privileges put aside. `None` if they cannot be.
///
/// ```
/// assert!(pmcount_etw::live::without_rights(std::process::id).is_none_or(|id| id == std::process::id()));
/// ```
pub fn without_rights<T>(work: impl FnOnce() -> T) -> Option<T> {
    let own = token(security::TOKEN_DUPLICATE | security::TOKEN_QUERY | security::TOKEN_IMPERSONATE)?;
    let (flags, mut restricted) = (security::DISABLE_MAX_PRIVILEGE | security::LUA_TOKEN, null_mut());
    // SAFETY: the handles are open, the lists are empty, and the first call writes a new handle or leaves the null.
    unsafe {
        security::CreateRestrictedToken(own.as_raw_handle(), flags, 0, null(), 0, null(), 0, null(), &mut restricted);
        let restricted = owned(restricted)?;
        let outcome = (security::ImpersonateLoggedOnUser(restricted.as_raw_handle()) != 0).then(work);
        security::RevertToSelf();
        outcome
    }
}
