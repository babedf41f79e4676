//! Which processes belong to a tree, as they start and their ids are used again.

use super::ById;

/// The processes to follow. Each brings the processes that it starts while the trace runs.
///
/// ```
/// use pmcount_etw::attribution::{Process, Totals};
///
/// let bytes = std::fs::read("tests/small.etl")?;
/// for (root, instructions) in [(Process::ChildrenOf(4), 6000), (Process::ChildrenOf(100), 0)] {
///     let mut totals = Totals::new(1, 77, root);
///     pmcount_etw::etl::File::parse(&bytes)?.for_each_event(|event| _ = totals.push(event))?;
///     assert_eq!(totals.snapshot().processes.counters[0], instructions);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Process {
    /// None: only CPUs are of interest.
    None,
    /// This one.
    Itself(u32),
    /// Those that this one starts.
    ChildrenOf(u32),
}

/// An id stays until it is used again, since a thread's last switch comes after its end.
#[derive(Default)]
pub(crate) struct Tree(ById<Role>);

#[derive(PartialEq)]
enum Role {
    Member,
    Parent,
}

impl Tree {
    pub fn follow(&mut self, root: Process) {
        match root {
            Process::None => None,
            Process::Itself(pid) => self.0.insert(pid, Role::Member),
            Process::ChildrenOf(pid) => self.0.insert(pid, Role::Parent),
        };
    }

    pub fn start(&mut self, pid: u32, parent: u32) {
        if self.0.contains_key(&parent) {
            self.0.insert(pid, Role::Member)
        } else {
            self.0.remove(&pid)
        };
    }

    pub fn contains(&self, pid: u32) -> bool {
        self.0.get(&pid) == Some(&Role::Member)
    }
}
