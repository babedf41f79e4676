//! The names of a benchmark's arguments and types.
#![allow(missing_docs, reason = "public only for the attributes")]

use std::fmt::{Debug, Display};

/// `Label(&value).label()` is the value's `Display` text if it has one, because a method that takes `self` is found
/// before one that takes `&self`. Otherwise it is its `Debug` text.
pub struct Label<'a, T>(pub &'a T);

pub trait DisplayLabel {
    fn label(self) -> String;
}

impl<T: Display> DisplayLabel for Label<'_, T> {
    fn label(self) -> String {
        self.0.to_string()
    }
}

pub trait DebugLabel {
    fn label(&self) -> String;
}

impl<T: Debug> DebugLabel for Label<'_, T> {
    fn label(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// A type's name without its modules, which differ between versions of Rust.
pub fn type_label<T: ?Sized>() -> String {
    let mut pieces: Vec<&str> = std::any::type_name::<T>().split("::").collect();
    if let Some((_, modules)) = pieces.split_last_mut() {
        modules.iter_mut().for_each(|piece| *piece = piece.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_'));
    }
    pieces.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_short() {
        assert_eq!(type_label::<std::collections::BTreeMap<String, &[u8]>>(), "BTreeMap<String, &[u8]>");
        assert_eq!([Label(&"text").label(), Label(&(1, 2)).label()], ["text", "(1, 2)"]);
    }
}
