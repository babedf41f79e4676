//! Folded stacks, the input of flame graph tools: `command;outer;inner PERIOD` on each line.

use std::io::{self, Write};

use crate::CallTree;

/// Writes one line for each distinct stack of functions.
pub fn write(tree: &CallTree, out: &mut impl Write) -> io::Result<()> {
    // The format has no quoting, so a name must not hold its separators.
    let plain = |letter: char| match letter {
        ';' => ':',
        _ if letter.is_control() => ' ',
        _ => letter,
    };
    let names: Vec<String> = tree.routines.iter().map(|routine| routine.name.chars().map(plain).collect()).collect();
    let (mut line, mut ends) = (String::new(), Vec::new());
    for node in &tree.nodes {
        ends.truncate(node.depth as usize);
        line.truncate(ends.last().copied().unwrap_or(0));
        if node.depth > 0 {
            line.push(';');
        }
        line.push_str(&names[node.routine as usize]);
        ends.push(line.len());
        if node.own > 0 {
            writeln!(out, "{line} {}", node.own)?;
        }
    }
    Ok(())
}
