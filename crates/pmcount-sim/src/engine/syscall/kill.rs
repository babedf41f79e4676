//! `SIGKILL` from one guest to another, whose counts would die with it.
//!
//! So the sender first asks each victim to hand them in. The victim does, unmaps the ledger as its answer, and stands
//! still until the real signal comes. One that does not answer in time is killed all the same, and leaves a gap.

use std::time::{Duration, Instant};

use super::Call;
use crate::engine::signal::{self, KILL_PATIENCE};
use crate::engine::sys::{self, SysResult};
use crate::engine::thread::Thread;

const POLL_INTERVAL: Duration = Duration::from_micros(200);
/// It ignores `SIGKILL` from inside its namespace.
const INIT: i32 = 1;

#[derive(Clone, Copy)]
enum Victims {
    /// The process of this thread.
    Process(i32),
    Group(i32),
    AllOthers,
}

fn group_of(process: i32) -> i32 {
    // SAFETY: this only asks.
    unsafe { libc::getpgid(process) }
}

impl Victims {
    fn of(call: Call) -> Option<Self> {
        Some(match (call.number, call.int(0)) {
            (libc::SYS_pidfd_send_signal, descriptor) => {
                let details = std::fs::read_to_string(format!("/proc/thread-self/fdinfo/{descriptor}")).ok()?;
                let id = details.lines().find_map(|line| line.strip_prefix("Pid:"))?.trim().parse().ok()?;
                let is_group = call.int(3) as u32 & libc::PIDFD_SIGNAL_PROCESS_GROUP != 0;
                if is_group { Self::Group(id) } else { Self::Process(id) }
            }
            (libc::SYS_kill, 0) => Self::Group(group_of(0)),
            (libc::SYS_kill, -1) => Self::AllOthers,
            (libc::SYS_kill, negated @ ..0) => Self::Group(negated.checked_neg()?),
            (_, id) => Self::Process(id),
        })
    }

    fn ids(self) -> Vec<i32> {
        let all = || {
            let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        };
        let mut ids = match self {
            Self::Process(id) => vec![id],
            Self::Group(group) => all().filter(|&id| group_of(id) == group).collect(),
            Self::AllOthers => all().filter(|&id| !is_own(id)).collect(),
        };
        ids.retain(|&id| id != INIT);
        ids
    }
}

fn is_own(thread: i32) -> bool {
    // SAFETY: signal 0 only asks.
    unsafe { sys::syscall(libc::SYS_tgkill, [std::process::id().into(), thread as u64, 0]) }.is_ok()
}

fn is_stopped(id: i32) -> bool {
    let status = std::fs::read(format!("/proc/{id}/stat")).unwrap_or_default();
    matches!(status.rsplit(|&byte| byte == b')').next(), Some([b' ', b'T' | b't', ..]))
}

impl Thread {
    pub(super) fn send_signal(&self, call: Call) -> SysResult {
        let position = if call.number == libc::SYS_tgkill { 2 } else { 1 };
        match call.int(position) {
            libc::SIGKILL => {
                // A call that fails must doom nobody.
                self.pass(call.with(position, 0))?;
                Victims::of(call).map_or_else(|| self.sleep_in(call), |victims| self.kill(victims, call))
            }
            libc::SIGSTOP => self.sleep_in(call),
            _ => self.pass(call),
        }
    }

    fn kill(&self, victims: Victims, call: Call) -> SysResult {
        let (start, includes_sender) = (Instant::now(), victims.ids().into_iter().any(is_own));
        while self.ask_to_hand_in(victims) && start.elapsed() < KILL_PATIENCE {
            self.engine.world.leave(&self.seat);
            std::thread::sleep(POLL_INTERVAL);
            self.resume();
        }
        let _stopped = includes_sender.then(|| self.seat.hand_in_for_good());
        // SAFETY: the guest's own call. No signal puts it off, since the victims stand still.
        unsafe { sys::syscall(call.number, call.arguments) }
    }

    /// Whether any had yet to do so.
    fn ask_to_hand_in(&self, victims: Victims) -> bool {
        let may_answer = |&id: &i32| !is_own(id) && self.engine.ledger.is_mapped_by(id) && !is_stopped(id);
        victims.ids().into_iter().filter(may_answer).filter(|&id| signal::announce_kill(id).is_ok()).count() > 0
    }
}
