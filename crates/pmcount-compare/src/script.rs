//! A command as the user wrote it, and the words that it stands for.

use std::process::Command;

use crate::Error;

/// These join or redirect commands. Passed on as arguments, they would time something else than was meant.
const OPERATORS: &str = "|&;<>";
/// A shell would expand words with these. Programs also take them literally.
const EXPANSIONS: &str = "$`*";

/// One command line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Script {
    text: String,
    environment: Vec<(String, String)>,
    program: String,
    arguments: Vec<String>,
    has_shell: bool,
}

impl Script {
    /// Splits `text` as a shell would, with its quotes and leading `NAME=value` words, but expands nothing. On
    /// Windows a backslash is an ordinary character.
    pub fn split(text: &str) -> Result<Self, Error> {
        let refuse = |problem: String| Error::Syntax { command: text.into(), problem };
        let trimmed = text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']);
        let escaped = if cfg!(windows) { escape_backslashes(trimmed) } else { trimmed.into() };
        let mut words = shell_words::split(&escaped).map_err(|error| refuse(error.to_string()))?.into_iter().peekable();
        if let Some(operator) = unquoted(&escaped).find(|&letter| OPERATORS.contains(letter)) {
            return Err(refuse(format!("'{operator}' needs a shell; add --shell, or put it in quotes")));
        }
        let mut environment = Vec::new();
        while let Some(variable) = words.peek().and_then(|word| assignment(word)) {
            environment.push(variable);
            words.next();
        }
        let program = words.next().ok_or_else(|| refuse("it names no program".into()))?;
        Ok(Self { text: text.into(), environment, program, arguments: words.collect(), has_shell: false })
    }

    /// Hands `text` to `shell`, which may have options of its own.
    pub fn in_shell(text: &str, shell: &str) -> Result<Self, Error> {
        let mut script = Self { text: text.into(), has_shell: true, ..Self::split(shell)? };
        script.arguments.push(if script.is_cmd() { "/C" } else { "-c" }.into());
        Ok(script)
    }

    fn is_cmd(&self) -> bool {
        std::path::Path::new(&self.program).file_stem().is_some_and(|name| name.eq_ignore_ascii_case("cmd"))
    }

    /// As the user wrote it.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn warning(&self) -> Option<String> {
        let letter = unquoted(&self.text).find(|&letter| EXPANSIONS.contains(letter)).filter(|_| !self.has_shell)?;
        Some(format!("the '{letter}' in '{}' was passed on as it is; --shell would expand it", self.text))
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).envs(self.environment.iter().cloned());
        #[cfg(windows)]
        if self.has_shell && self.is_cmd() {
            // cmd does not undo the quoting that other programs expect.
            std::os::windows::process::CommandExt::raw_arg(&mut command, format!("\"{}\"", self.text));
            return command;
        }
        command.args(self.has_shell.then_some(&self.text));
        command
    }
}

fn assignment(word: &str) -> Option<(String, String)> {
    let (name, value) = word.split_once('=')?;
    let is_name = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    (is_name && name.starts_with(|first: char| !first.is_ascii_digit())).then(|| (name.into(), value.into()))
}

/// Each character with the quote that it stands in. One that a backslash `escapes` stands in that.
fn quoting(text: &str, escapes: bool) -> impl Iterator<Item = (char, Option<char>)> {
    text.chars().scan((None, false), move |(quote, is_escaped), letter| {
        let within = if *is_escaped { Some('\\') } else { *quote };
        *is_escaped = escapes && letter == '\\' && matches!(within, None | Some('"'));
        match within {
            None if matches!(letter, '\'' | '"') => *quote = Some(letter),
            Some(open) if open == letter && open != '\\' => *quote = None,
            _ => {}
        }
        Some((letter, within))
    })
}

fn unquoted(text: &str) -> impl Iterator<Item = char> {
    quoting(text, true).filter(|(_, within)| within.is_none()).map(|(letter, _)| letter)
}

fn escape_backslashes(text: &str) -> String {
    let copies =
        |(letter, within)| std::iter::repeat_n(letter, 1 + usize::from(letter == '\\' && within != Some('\'')));
    quoting(text, false).flat_map(copies).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_variables_are_read_as_a_shell_reads_them() {
        let script = Script::split("\u{feff} LEVEL=3 './my app' \"a > b\" '' x=y\r\n").unwrap();
        assert_eq!(script.environment, [("LEVEL".into(), "3".into())]);
        assert_eq!(
            (script.program.as_str(), script.arguments),
            ("./my app", vec!["a > b".into(), "".into(), "x=y".into()])
        );
    }

    #[test]
    fn what_needs_a_shell_is_refused_or_remarked_on() {
        for text in ["a | b", "a >out", "a && b", "a 'open", " ", "A=1"] {
            assert!(Script::split(text).is_err(), "{text}");
        }
        assert!(Script::split("a *.txt").unwrap().warning().is_some());
        assert!(Script::split("a '*.txt'").unwrap().warning().is_none());
        assert!(Script::in_shell("a *.txt | b", "sh").unwrap().warning().is_none());
    }

    #[test]
    fn windows_paths_keep_their_backslashes() {
        let words = shell_words::split(&escape_backslashes(r#"C:\bin\a.exe "D:\my files\" '\\host\b'"#)).unwrap();
        assert_eq!(words, [r"C:\bin\a.exe", r"D:\my files\", r"\\host\b"]);
    }
}
