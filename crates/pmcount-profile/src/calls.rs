//! Who calls whom, and what each call costs.

use std::rc::Rc;

use foldhash::HashMap;

use crate::intern::{Interner, Link, ROOT};
use crate::{FunctionId, Profile};

/// What a node of the call tree stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    /// A command. These are the roots.
    Command,
    /// A function with code of its own.
    Function(FunctionId),
    /// A function that was inlined.
    Inlined,
}

/// A command or a function, wherever in the tree it appears.
#[derive(Debug, Clone)]
pub struct Routine {
    /// Its name.
    pub name: Rc<str>,
    /// The binary that holds it. Empty for a command.
    pub library: Rc<str>,
    /// What it is.
    pub role: Role,
    /// The function to annotate for it: itself, or the one in which most of its cost was inlined.
    pub host: Option<FunctionId>,
    /// Whether it is part of the kernel.
    pub in_kernel: bool,
    /// The period of the samples in it, and not in what it calls or inlines.
    pub own: u64,
    /// The period of the samples that have it on their stack. Recursion counts once.
    pub total: u64,
}

/// One path from a command to a routine.
#[derive(Debug, Clone, Copy)]
pub struct Node {
    /// Its position in [`CallTree::routines`].
    pub routine: u32,
    /// 0 for a command.
    pub depth: u32,
    /// The period of the samples with just this stack.
    pub own: u64,
    /// The period of the samples whose stack begins so.
    pub total: u64,
}

/// The routine at the other end of some calls, and their period.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Call {
    /// Its position in [`CallTree::routines`].
    pub routine: u32,
    /// The period of the samples that have this call on their stack.
    pub period: u64,
}

/// The stacks of one event, by function.
pub struct CallTree {
    /// All that appears in the tree.
    pub routines: Vec<Routine>,
    /// Depth first, with the costliest child first.
    pub nodes: Vec<Node>,
}

/// Each routine's direct callers and callees, costliest first.
pub struct CallGraph {
    /// By position in [`CallTree::routines`].
    pub callers: Vec<Vec<Call>>,
    /// By position in [`CallTree::routines`].
    pub callees: Vec<Vec<Call>>,
}

const UNSEEN: u32 = ROOT - 1;

/// Turns stacks of instructions into stacks of routines.
pub(crate) struct Routines<'a> {
    profile: &'a Profile,
    inline: bool,
    known: Interner<(Role, Rc<str>, Rc<str>)>,
    pub all: Vec<Routine>,
    /// For each location, its routines from the outside in.
    chains: Vec<Option<Box<[u32]>>>,
}

impl<'a> Routines<'a> {
    pub fn new(profile: &'a Profile, inline: bool) -> Self {
        Self {
            profile,
            inline,
            known: Interner::default(),
            all: Vec::new(),
            chains: vec![None; profile.locations.len()],
        }
    }

    fn intern(&mut self, role: Role, name: &Rc<str>, host: Option<FunctionId>) -> u32 {
        let library = host.map_or_else(Rc::default, |host| self.profile.function(host).library.clone());
        let index = self.known.intern((role, name.clone(), library.clone()));
        if index as usize == self.all.len() {
            let in_kernel = host.is_some_and(|host| self.profile.module_of(host).is_kernel());
            self.all.push(Routine { name: name.clone(), library, role, host, in_kernel, own: 0, total: 0 });
        }
        index
    }

    pub fn chain(&mut self, index: u32) -> &[u32] {
        if self.chains[index as usize].is_none() {
            let (profile, location) = (self.profile, &self.profile.locations[index as usize]);
            let host = location.function;
            let mut chain = vec![self.intern(Role::Function(host), &profile.function(host).name, Some(host))];
            let frames = if self.inline { profile.frames(location) } else { &[] };
            chain.extend(
                frames.iter().rev().skip(1).map(|frame| self.intern(Role::Inlined, &frame.function, Some(host))),
            );
            self.chains[index as usize] = Some(chain.into());
        }
        self.chains[index as usize].as_deref().unwrap_or_default()
    }
}

impl CallTree {
    /// The tree of one of the profile's events. With `inline`, inlined functions are nodes too.
    pub fn new(profile: &Profile, event: usize, inline: bool) -> Self {
        let mut routines = Routines::new(profile, inline);
        let (links, own) = merge_stacks(profile, event, &mut routines);
        let mut tree = Self { routines: routines.all, nodes: depth_first(&links, &own) };
        tree.sum_routines();
        tree
    }

    fn sum_routines(&mut self) {
        let mut open = OnStack::new(self.routines.len());
        let mut hosts: Vec<Option<FunctionId>> = Vec::new();
        let mut largest = vec![0; self.routines.len()];
        for node in &self.nodes {
            let routine = &mut self.routines[node.routine as usize];
            routine.own = routine.own.saturating_add(node.own);
            if open.enter(node.depth, node.routine) {
                routine.total = routine.total.saturating_add(node.total);
            }
            hosts.truncate(node.depth as usize);
            hosts.push(if routine.role == Role::Inlined { hosts.last().copied().flatten() } else { routine.host });
            if node.total > largest[node.routine as usize] {
                (largest[node.routine as usize], routine.host) = (node.total, hosts[node.depth as usize]);
            }
        }
    }

    /// The functions, without the commands, the one with the largest total first.
    pub fn ranking(&self) -> Vec<u32> {
        let is_function = |&index: &u32| self.routines[index as usize].role != Role::Command;
        let mut ranking: Vec<_> = (0..self.routines.len() as u32).filter(is_function).collect();
        ranking.sort_by_key(|&index| std::cmp::Reverse(self.routines[index as usize].total));
        ranking
    }

    /// Sums the calls between each two functions.
    pub fn graph(&self) -> CallGraph {
        let (mut edges, mut periods) = (Interner::default(), Vec::<u64>::new());
        let (mut open, mut path) = (OnStack::new(0), Vec::new());
        for node in &self.nodes {
            path.truncate(node.depth as usize);
            let edge = edges.intern(Link { parent: path.last().copied().unwrap_or(ROOT), item: node.routine });
            path.push(node.routine);
            periods.resize(edges.len(), 0);
            open.counts.resize(edges.len(), 0);
            if open.enter(node.depth, edge) {
                periods[edge as usize] = periods[edge as usize].saturating_add(node.total);
            }
        }
        let mut calls: Vec<_> = edges.iter().zip(periods).collect();
        calls.sort_by_key(|&(_, period)| std::cmp::Reverse(period));
        let empty = vec![Vec::new(); self.routines.len()];
        let mut graph = CallGraph { callers: empty.clone(), callees: empty };
        for (&Link { parent, item }, period) in calls {
            if self.routines.get(parent as usize).is_some_and(|caller| caller.role != Role::Command) {
                graph.callers[item as usize].push(Call { routine: parent, period });
                graph.callees[parent as usize].push(Call { routine: item, period });
            }
        }
        graph
    }
}

/// How often each item is on the path of a depth-first walk.
struct OnStack {
    path: Vec<u32>,
    counts: Vec<u32>,
}

impl OnStack {
    fn new(items: usize) -> Self {
        Self { path: Vec::new(), counts: vec![0; items] }
    }

    /// Moves to the next node. Returns whether it is the outermost with its item.
    fn enter(&mut self, depth: u32, item: u32) -> bool {
        self.path.drain(depth as usize..).for_each(|left| self.counts[left as usize] -= 1);
        self.path.push(item);
        self.counts[item as usize] += 1;
        self.counts[item as usize] == 1
    }
}

/// A prefix tree of routines, and each node's own period.
fn merge_stacks(profile: &Profile, event: usize, routines: &mut Routines) -> (Vec<Link>, Vec<u64>) {
    let mut by_command: HashMap<u32, Vec<u32>> = HashMap::default();
    let mut commands = vec![None; profile.tasks.len()];
    for (index, site) in profile.sites.iter().enumerate().filter(|(_, site)| site.event as usize == event) {
        let name = &profile.tasks[site.task as usize].command;
        let command = *commands[site.task as usize].get_or_insert_with(|| routines.intern(Role::Command, name, None));
        by_command.entry(command).or_default().push(index as u32);
    }
    let mut by_command: Vec<_> = by_command.into_iter().collect();
    by_command.sort_unstable_by_key(|(command, _)| *command);

    let (mut links, mut own) = (Interner::default(), Vec::<u64>::new());
    let mut node_of = vec![UNSEEN; profile.stacks.len()];
    let mut visited = Vec::new();
    for (command, sites) in by_command {
        visited.drain(..).for_each(|stack: u32| node_of[stack as usize] = UNSEEN);
        let root = links.intern(Link { parent: ROOT, item: command });
        for site in sites {
            let (first_new, mut stack) = (visited.len(), profile.sites[site as usize].stack);
            while stack != ROOT && node_of[stack as usize] == UNSEEN {
                visited.push(stack);
                stack = profile.stacks[stack as usize].parent;
            }
            let mut node = if stack == ROOT { root } else { node_of[stack as usize] };
            for &stack in visited[first_new..].iter().rev() {
                for &item in routines.chain(profile.stacks[stack as usize].item) {
                    node = links.intern(Link { parent: node, item });
                }
                node_of[stack as usize] = node;
            }
            own.resize(links.len(), 0);
            own[node as usize] = own[node as usize].saturating_add(profile.costs[site as usize].period);
        }
    }
    (links.into_values(), own)
}

fn depth_first(links: &[Link], own: &[u64]) -> Vec<Node> {
    // The slot after the last node stands for the parent of the roots.
    let slot = |parent: u32| (parent as usize).min(links.len());
    let mut totals = [own, &[0]].concat();
    let (mut first_child, mut next_sibling) = (vec![ROOT; links.len() + 1], vec![ROOT; links.len()]);
    for (index, link) in links.iter().enumerate().rev() {
        totals[slot(link.parent)] = totals[slot(link.parent)].saturating_add(totals[index]);
        next_sibling[index] = std::mem::replace(&mut first_child[slot(link.parent)], index as u32);
    }
    let (mut nodes, mut pending) = (Vec::with_capacity(links.len()), Vec::new());
    let push_children = |pending: &mut Vec<(u32, u32)>, parent: usize, depth| {
        let (start, mut child) = (pending.len(), first_child[parent]);
        while child != ROOT {
            pending.push((child, depth));
            child = next_sibling[child as usize];
        }
        pending[start..].sort_by_key(|&(child, _)| totals[child as usize]);
    };
    push_children(&mut pending, links.len(), 0);
    while let Some((index, depth)) = pending.pop() {
        let index = index as usize;
        nodes.push(Node { routine: links[index].item, depth, own: own[index], total: totals[index] });
        push_children(&mut pending, index, depth + 1);
    }
    nodes
}
