//! Own cost, summed by any combination of keys.

use std::cmp::Reverse;
use std::rc::Rc;
use std::str::FromStr;

use crate::intern::Interner;
use crate::profile::Site;
use crate::symbols::Frame;
use crate::{Cost, FunctionId, Profile, SourceLine, UNKNOWN};

/// Something to sum by. The names in brackets are those of `--sort`.
///
/// ```
/// use pmcount_profile::SortKey;
///
/// let key: SortKey = "srcline".parse()?;
/// assert_eq!((key, key.name(), key.heading()), (SortKey::Line, "srcline", "Line"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SortKey {
    /// The thread's name (`comm`).
    Command,
    /// The process (`pid`). Needs [`Options::threads`](crate::Options::threads).
    Process,
    /// The thread (`tid`). Needs [`Options::threads`](crate::Options::threads).
    Thread,
    /// The binary (`dso`).
    Library,
    /// The function, with all that is inlined in it (`symbol`).
    Function,
    /// The innermost inlined function (`inline`).
    Inlined,
    /// The innermost source file (`srcfile`).
    File,
    /// The innermost source line (`srcline`).
    Line,
    /// The user's own line (`userline`): for cost in a library, inlined or called, the line that calls it. Calls are
    /// followed only with [`Options::stacks`](crate::Options::stacks).
    UserLine,
}

impl SortKey {
    const ALL: [(Self, &str, &str); 9] = [
        (Self::Command, "comm", "Command"),
        (Self::Process, "pid", "Process"),
        (Self::Thread, "tid", "Thread"),
        (Self::Library, "dso", "Library"),
        (Self::Function, "symbol", "Function"),
        (Self::Inlined, "inline", "Inlined function"),
        (Self::File, "srcfile", "File"),
        (Self::Line, "srcline", "Line"),
        (Self::UserLine, "userline", "Your line"),
    ];

    /// Its name in `--sort` and in JSON.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// The heading of its column.
    pub fn heading(self) -> &'static str {
        Self::ALL[self as usize].2
    }
}

impl FromStr for SortKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let is_meant = |&(key, name, heading): &(Self, &str, &str)| {
            let short = if key == Self::Function { "sym" } else { name };
            [name, heading, short].iter().any(|known| known.eq_ignore_ascii_case(text))
        };
        let names = || Self::ALL.map(|(_, name, _)| name).join(", ");
        Self::ALL.into_iter().find(is_meant).map(|(key, ..)| key).ok_or_else(|| format!("the keys are {}", names()))
    }
}

/// A place in the user's own code.
///
/// ```
/// # use pmcount_profile::{Options, Profile};
/// use pmcount_profile::SortKey;
///
/// let options = Options { stacks: true, ..Options::default() };
/// let profile = Profile::open("tests/sum/sum.data".as_ref(), &options)?;
/// let place = profile.rows(&[SortKey::UserLine], 0).remove(1).key.user_line.unwrap();
/// assert_eq!((&*place.function, place.line.unwrap().line, place.in_library), ("square", 3, false));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct UserLine {
    /// The function that the line is written in, whether or not that was inlined.
    pub function: Rc<str>,
    /// Absent without debug information.
    pub line: Option<SourceLine>,
    /// Whether none of the user's code was found in the stack, so that this is a place in a library.
    pub in_library: bool,
}

/// What a row's samples have in common. Only the fields of the chosen keys are set.
///
/// ```
/// # use pmcount_profile::{Options, Profile};
/// use pmcount_profile::{RowKey, SortKey};
///
/// let profile = Profile::open("tests/sum/sum.data".as_ref(), &Options::default())?;
/// let key = &profile.rows(&[SortKey::Library], 0)[0].key;
/// assert_eq!(*key, RowKey { library: Some("sum".into()), ..RowKey::default() });
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each field is that of one `SortKey`")]
pub struct RowKey {
    pub command: Option<Rc<str>>,
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub library: Option<Rc<str>>,
    pub function: Option<FunctionId>,
    pub inlined: Option<Rc<str>>,
    pub file: Option<Rc<str>>,
    pub line: Option<SourceLine>,
    pub user_line: Option<UserLine>,
}

/// The samples that agree in all the chosen keys.
///
/// ```
/// # use pmcount_profile::{Options, Profile};
/// use pmcount_profile::SortKey;
///
/// let profile = Profile::open("tests/sum/sum.data".as_ref(), &Options::default())?;
/// let square = &profile.rows(&[SortKey::Inlined], 0)[1];
/// let (instructions, branches) = (square.costs[0].period, square.costs[1].period);
/// assert_eq!((square.key.inlined.as_deref(), instructions, branches), (Some("square"), 2000, 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct Row {
    /// What they agree in.
    pub key: RowKey,
    /// One for each of [`Profile::events`].
    pub costs: Vec<Cost>,
}

/// The innermost location of a stack that is the user's.
#[derive(Clone, Copy)]
enum Own {
    Nothing,
    /// In the user's binary, without a line of theirs.
    Binary(u32),
    Source(u32),
}

impl Own {
    fn location(self, sampled: u32) -> u32 {
        match self {
            Self::Nothing => sampled,
            Self::Binary(location) | Self::Source(location) => location,
        }
    }
}

impl Profile {
    /// Own cost by `keys`. The rows that cost most of `event` come first.
    pub fn rows(&self, keys: &[SortKey], event: usize) -> Vec<Row> {
        let (mut known, mut costs) = (Interner::default(), Vec::new());
        // Far fewer instructions were sampled than stacks, and only a user's line depends on the callers. Without keys
        // from debug information, a whole function has one row.
        let mut by_code = foldhash::HashMap::default();
        let by_line = keys.iter().any(|key| matches!(key, SortKey::Inlined | SortKey::File | SortKey::Line));
        let own_locations = if keys.contains(&SortKey::UserLine) { self.own_locations() } else { Vec::new() };
        if by_line {
            self.find_sampled_frames();
        }
        for (site, &cost) in self.sites.iter().zip(&self.costs) {
            let leaf = self.stacks[site.stack as usize].item;
            let own = own_locations.get(site.stack as usize).map_or(0, |own| own.location(leaf));
            let code = if by_line { leaf } else { self.locations[leaf as usize].function.0 };
            let find = || known.intern(self.row_key(site, own, keys)) as usize;
            let row = *by_code.entry((site.task, code, own)).or_insert_with(find);
            if row == costs.len() {
                costs.push(vec![Cost::default(); self.events.len()]);
            }
            costs[row][site.event as usize] += cost;
        }
        let mut rows: Vec<_> =
            known.into_values().into_iter().zip(costs).map(|(key, costs)| Row { key, costs }).collect();
        sort_by_cost(&mut rows, event, |row| &row.costs);
        rows
    }

    /// Debug information is read several times faster in order of address than in that of the samples.
    fn find_sampled_frames(&self) {
        let mut is_sampled = vec![false; self.locations.len()];
        self.sites.iter().for_each(|site| is_sampled[self.stacks[site.stack as usize].item as usize] = true);
        self.locations
            .iter()
            .zip(is_sampled)
            .filter(|(_, is_sampled)| *is_sampled)
            .for_each(|(it, _)| _ = self.frames(it));
    }

    fn row_key(&self, site: &Site, own: u32, keys: &[SortKey]) -> RowKey {
        let (task, leaf) = (&self.tasks[site.task as usize], self.leaf(site.stack));
        let innermost = || &self.frames(leaf)[0];
        let mut row = RowKey::default();
        for key in keys {
            match key {
                SortKey::Command => row.command = Some(task.command.clone()),
                SortKey::Process => row.pid = Some(task.pid),
                SortKey::Thread => row.tid = Some(task.tid),
                SortKey::Library => row.library = Some(self.function(leaf.function).library.clone()),
                SortKey::Function => row.function = Some(leaf.function),
                SortKey::Inlined => row.inlined = Some(innermost().function.clone()),
                SortKey::File => row.file = innermost().line.as_ref().map(|line| line.file.clone()),
                SortKey::Line => row.line = innermost().line.clone(),
                SortKey::UserLine => row.user_line = Some(self.user_line(own)),
            }
        }
        row
    }

    /// One for each stack.
    fn own_locations(&self) -> Vec<Own> {
        let alone =
            (0..).zip(&self.locations).map(|(index, location)| match self.module_of(location.function).is_system() {
                true => Own::Nothing,
                false if self.frames(location).iter().any(Frame::is_users) => Own::Source(index),
                false => Own::Binary(index),
            });
        let (alone, mut by_stack): (Vec<_>, Vec<_>) = (alone.collect(), Vec::with_capacity(self.stacks.len()));
        for link in &self.stacks {
            let outer = by_stack.get(link.parent as usize).copied().unwrap_or(Own::Nothing);
            by_stack.push(match (alone[link.item as usize], outer) {
                (Own::Nothing, _) | (Own::Binary(_), Own::Source(_)) => outer,
                (inner, _) => inner,
            });
        }
        by_stack
    }

    fn user_line(&self, location: u32) -> UserLine {
        let frames = self.frames(&self.locations[location as usize]);
        let frame = Frame::innermost_own(frames);
        let in_library = self.module_of(self.locations[location as usize].function).is_system()
            || frame.line.as_ref().is_some_and(SourceLine::is_library);
        UserLine { function: frame.function.clone(), line: frame.line.clone(), in_library }
    }

    /// How `row` reads in the column of `key`.
    pub fn label(&self, row: &RowKey, key: SortKey) -> String {
        let text = |text: &Option<Rc<str>>| text.as_deref().map(String::from);
        let label = match key {
            SortKey::Command => text(&row.command),
            SortKey::Process => row.pid.map(|pid| pid.to_string()),
            SortKey::Thread => row.tid.map(|tid| tid.to_string()),
            SortKey::Library => text(&row.library),
            SortKey::Function => row.function.map(|id| self.function(id).name.to_string()),
            SortKey::Inlined => text(&row.inlined),
            SortKey::File => text(&row.file),
            SortKey::Line => row.line.as_ref().map(SourceLine::to_string),
            SortKey::UserLine => row.user_line.as_ref().map(|UserLine { function, line, .. }| match line {
                Some(line) => format!("{line} in {function}"),
                None => function.to_string(),
            }),
        };
        label.unwrap_or_else(|| UNKNOWN.into())
    }
}

/// Puts first what costs most of `event`, and then of the other events in turn.
pub(crate) fn sort_by_cost<T>(items: &mut [T], event: usize, costs: impl Fn(&T) -> &[Cost]) {
    let rank = |cost: &Cost| (cost.period, cost.samples);
    items.sort_by_cached_key(|item| {
        let others = costs(item).iter().enumerate().filter(|&(other, _)| other != event);
        Reverse((costs(item).get(event).map(rank), others.map(|(_, cost)| rank(cost)).collect::<Vec<_>>()))
    });
}
