//! Starts a command under the engine and collects its results.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::handoff::{self, Handoff, Settings};
use crate::ledger::{self, Snapshot, Word};
use crate::model::{CounterSet, Geometry, Vectors};
use crate::{Gap, Outcome, Profile};

/// How long processes that outlive the command have to end or fall asleep.
const GRACE: Duration = Duration::from_secs(1);

/// The most that the profiles of a process tree may take. The file is sparse.
const PROFILE_ROOM: u64 = 16 << 30;

/// To go beyond this limit would raise a signal.
fn largest_file() -> u64 {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    return crate::engine::limit(libc::RLIMIT_FSIZE as i32);
    #[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
    u64::MAX
}

/// Why a simulation gave no results.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no engine for this platform.
    #[error("the simulator runs only on x86-64 Linux")]
    Unavailable,
    /// The command was not found or could not be run.
    #[error("cannot run {}", program.display())]
    NotStarted {
        /// The command.
        program: OsString,
        /// What `exec` would have said.
        source: io::Error,
    },
    /// The engine's executable ended without becoming the engine.
    #[error("the simulator did not start; `main` must call `pmcount_sim::enter()` first")]
    NoEngine,
    /// The scratch folder could not be written or read.
    #[error("cannot use the simulator's scratch folder; set TMPDIR to a writable one")]
    Scratch(#[from] io::Error),
}

/// How finely counts are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Attribution {
    /// Totals only.
    #[default]
    Off,
    /// For each instruction.
    Instruction,
    /// For each instruction on each call path.
    CallPath,
}

/// What to count and how.
#[derive(Clone, Debug)]
pub struct Simulation {
    settings: Settings,
    engine: Option<PathBuf>,
}

impl Simulation {
    /// Counts those of `events` that can be simulated.
    pub fn new<'a>(events: impl IntoIterator<Item = &'a pmcount::event::Event>) -> Self {
        Self::of(events.into_iter().filter_map(crate::counters).collect())
    }

    /// Runs the models that `counters` need. The exact counters are always kept.
    pub fn of(counters: CounterSet) -> Self {
        let settings = Settings {
            counters: counters | CounterSet::EXACT,
            geometry: Geometry::default(),
            vectors: Vectors::from_env(),
            repeatable: false,
            attribution: Attribution::Off,
            code_cache: u64::MAX,
        };
        Self { settings, engine: None }
    }

    /// Models these caches and TLBs.
    pub fn geometry(mut self, geometry: Geometry) -> Self {
        self.settings.geometry = geometry;
        self
    }

    /// Also fixes what differs between machines and runs: the processor's identity and features, the number of
    /// cores, the environment's size and random bytes.
    pub fn repeatable(mut self, repeatable: bool) -> Self {
        self.settings.repeatable = repeatable;
        self
    }

    /// Keeps [`Outcome::profiles`].
    pub fn attribution(mut self, attribution: Attribution) -> Self {
        self.settings.attribution = attribution;
        self
    }

    /// Starts translating afresh whenever a process has about this many bytes of translated code. The default, and
    /// the most, is 125 MiB.
    pub fn code_cache(mut self, bytes: u64) -> Self {
        self.settings.code_cache = bytes;
        self
    }

    /// Uses this executable, which calls [`enter`](crate::enter), instead of the current one.
    pub fn engine(mut self, path: impl Into<PathBuf>) -> Self {
        self.engine = Some(path.into());
        self
    }

    /// The command that runs `program` with these arguments and exactly this environment. Set its streams and folder
    /// but nothing else, run it, and then [`finish`](Run::finish). It ends as the program does.
    pub fn prepare(
        &self,
        program: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
        environment: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Result<(Command, Run), Error> {
        if !crate::AVAILABLE {
            return Err(Error::Unavailable);
        }
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix("pmcount-").tempdir()?;
        let mut file = File::create(folder.path().join(ledger::FILE_NAME))?;
        file.write_all(&[0; ledger::SIZE])?;
        if self.settings.attribution != Attribution::Off {
            file.set_len(PROFILE_ROOM.min(largest_file()))?;
        }

        let handoff = Handoff::root(self.settings, std::path::absolute(folder.path())?);
        let program = program.as_ref();
        // Unlike the executable's path, this still works after a rebuild has replaced the file.
        let mut command = Command::new(self.engine.as_deref().unwrap_or("/proc/self/exe".as_ref()));
        command.arg(handoff::FLAG).arg(serde_json::to_string(&handoff).map_err(io::Error::from)?);
        command.args([program, program]).args(arguments).env_clear();
        for (index, (name, value)) in environment.into_iter().enumerate() {
            command.env(handoff::variable_name(index), [name.as_ref(), value.as_ref()].join(OsStr::new("=")));
        }
        Ok((command, Run { folder, settings: self.settings, program: program.into() }))
    }
}

/// Where a running simulation leaves its results. Dropping it discards them.
#[derive(Debug)]
pub struct Run {
    folder: TempDir,
    settings: Settings,
    program: OsString,
}

impl Run {
    /// The results of the whole process tree, once the command has ended.
    pub fn finish(self) -> Result<Outcome, Error> {
        let ledger = self.settled_ledger()?;
        match (ledger.word(Word::Started), ledger.word(Word::StartError)) {
            (0, _) => return Err(Error::NoEngine),
            (_, 0) => {}
            (_, code) => {
                return Err(Error::NotStarted {
                    program: self.program,
                    source: io::Error::from_raw_os_error(code as i32),
                });
            }
        }
        let gap = match (ledger.word(Word::Unfollowed), ledger.word(Word::Unsettled)) {
            (0, 0) => None,
            (0, _) => Some(Gap::Unfinished),
            _ => Some(Gap::Unfollowed(ledger.reason())),
        };
        let Settings { counters, geometry, .. } = self.settings;
        Ok(Outcome { totals: ledger.totals(), counters, geometry, gap, profiles: self.profiles(&ledger)? })
    }

    fn settled_ledger(&self) -> io::Result<Snapshot> {
        let start = Instant::now();
        loop {
            let ledger = self.read_ledger(0)?;
            let is_final = ledger.word(Word::Unsettled) == 0 || ledger.word(Word::Unfollowed) != 0;
            if is_final || start.elapsed() > GRACE {
                return Ok(ledger);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn read_ledger(&self, profile_bytes: u64) -> io::Result<Snapshot> {
        let (file, mut bytes) = (File::open(self.folder.path().join(ledger::FILE_NAME))?, Vec::new());
        file.take(ledger::SIZE as u64 + profile_bytes).read_to_end(&mut bytes)?;
        Ok(Snapshot(bytes))
    }

    fn profiles(&self, ledger: &Snapshot) -> io::Result<Vec<Profile>> {
        let whole = self.read_ledger(ledger.word(Word::ProfileBytes))?;
        whole.profiles().map(|bytes| postcard::from_bytes(bytes).map_err(io::Error::other)).collect()
    }
}
