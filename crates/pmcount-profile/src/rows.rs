//! Own cost, summed by any combination of keys.

use std::rc::Rc;
use std::str::FromStr;

use crate::intern::Interner;
use crate::profile::Site;
use crate::{Cost, FunctionId, Profile, SourceLine, UNKNOWN};

/// Something to sum by. The names in brackets are those of `--sort`.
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
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct UserLine {
    /// The function that the line is written in, whether or not that was inlined.
    pub function: Rc<str>,
    /// Absent without debug information.
    pub line: Option<SourceLine>,
}

/// What a row's samples have in common. Only the fields of the chosen keys are set.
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
#[derive(Debug, Clone)]
pub struct Row {
    /// What they agree in.
    pub key: RowKey,
    /// One for each of [`Profile::events`].
    pub costs: Vec<Cost>,
}

impl Profile {
    /// Own cost by `keys`. The rows that cost most of `event` come first.
    pub fn rows(&self, keys: &[SortKey], event: usize) -> Vec<Row> {
        let (mut known, mut costs) = (Interner::default(), Vec::new());
        // Far fewer instructions were sampled than stacks, and only a user's line depends on the callers.
        let mut by_instruction = foldhash::HashMap::default();
        let follows_calls = keys.contains(&SortKey::UserLine);
        for (site, &cost) in self.sites.iter().zip(&self.costs) {
            let mut find = || known.intern(self.row_key(site, keys)) as usize;
            let instruction = (site.task, self.stacks[site.stack as usize].item);
            let row = if follows_calls { find() } else { *by_instruction.entry(instruction).or_insert_with(find) };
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

    fn row_key(&self, site: &Site, keys: &[SortKey]) -> RowKey {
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
                SortKey::UserLine => row.user_line = Some(self.user_line(site.stack)),
            }
        }
        row
    }

    /// The innermost frame in the user's source; else in the user's binary; else the sampled one.
    fn user_line(&self, stack: u32) -> UserLine {
        let own = || self.walk(stack).filter(|location| !self.module_of(location.function).is_system());
        let mut frames = own().flat_map(|location| self.frames(location));
        let found = frames.find(|frame| frame.line.as_ref().is_some_and(|line| !line.is_library()));
        let frame = found.unwrap_or_else(|| &self.frames(own().next().unwrap_or(self.leaf(stack)))[0]);
        UserLine { function: frame.function.clone(), line: frame.line.clone() }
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
            SortKey::UserLine => row.user_line.as_ref().map(|UserLine { function, line }| match line {
                Some(line) => format!("{line} in {function}"),
                None => function.to_string(),
            }),
        };
        label.unwrap_or_else(|| UNKNOWN.into())
    }
}

/// Puts first what costs most of `event`, and then of the other events in turn.
pub(crate) fn sort_by_cost<T>(items: &mut [T], event: usize, costs: impl Fn(&T) -> &[Cost]) {
    fn rank(costs: &[Cost], event: usize) -> impl Iterator<Item = (u64, u64)> {
        costs.get(event).into_iter().chain(costs).map(|cost| (cost.period, cost.samples))
    }
    items.sort_by(|a, b| rank(costs(b), event).cmp(rank(costs(a), event)));
}
