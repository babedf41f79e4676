//! The aligned table.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use super::{markdown, printable};

/// What a piece of text means to the reader, which decides its colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    /// Ordinary text.
    #[default]
    Plain,
    /// A heading or the main figure.
    Strong,
    /// A remark.
    Dim,
    /// Good news.
    Good,
    /// Something to be wary of.
    Warn,
    /// Bad news.
    Bad,
}

impl Tone {
    /// The text in this tone.
    pub fn of(self, text: impl AsRef<str>) -> Cell {
        Cell { text: printable(text.as_ref()).into_owned(), tone: self }
    }
}

/// Text that is safe to print, with a tone. `{}` shows it plain and `{:#}` in colour.
#[derive(Clone, Debug, Default)]
pub struct Cell {
    text: String,
    tone: Tone,
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Tone::Plain.of(text)
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let code = match self.tone {
            _ if !f.alternate() || self.text.is_empty() => return f.write_str(&self.text),
            Tone::Plain => return f.write_str(&self.text),
            Tone::Strong => 1,
            Tone::Dim => 2,
            Tone::Good => 32,
            Tone::Warn => 33,
            Tone::Bad => 31,
        };
        write!(f, "\x1b[{code}m{}\x1b[0m", self.text)
    }
}

/// Columns of cells. `{}` shows it plain and `{:#}` in colour. A column that holds nothing is left out, and so is a
/// header without any title.
///
/// ```
/// let mut table = pmcount::text::Table::new().left("region").right("calls");
/// table.row(["parse".into(), "12".into()]);
/// assert_eq!(table.to_string(), "region  calls\nparse      12\n");
/// ```
#[derive(Clone, Debug, Default)]
pub struct Table {
    header: Vec<Cell>,
    right_aligned: Vec<bool>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    /// One long cell must not pad every other row to its width.
    const WIDEST_PADDING: usize = 120;

    /// A table without columns.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a column of text.
    pub fn left(self, title: &str) -> Self {
        self.column(title, false)
    }

    /// Adds a column of numbers.
    pub fn right(self, title: &str) -> Self {
        self.column(title, true)
    }

    fn column(mut self, title: &str, right_aligned: bool) -> Self {
        self.header.push(Tone::Strong.of(title));
        self.right_aligned.push(right_aligned);
        self
    }

    /// Adds a row. Cells missing at its end are empty.
    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// The table in GitHub's Markdown, with good and bad news in bold.
    ///
    /// ```
    /// let mut table = pmcount::text::Table::new().left("name").right("n");
    /// table.row(["a|b".into(), "12".into()]);
    /// assert_eq!(table.markdown(), "| name | n |\n| --- | ---: |\n| a\\|b | 12 |\n");
    /// ```
    pub fn markdown(&self) -> String {
        let columns: Vec<usize> = (0..self.header.len()).filter(|&column| self.width(column).is_some()).collect();
        if columns.is_empty() {
            return String::new();
        }
        let line = |field: &dyn Fn(usize) -> String| {
            format!("| {} |\n", columns.iter().map(|&column| field(column)).collect::<Vec<_>>().join(" | "))
        };
        let cells = |row: &Vec<Cell>| {
            line(&|column| match row.get(column).filter(|cell| !cell.text.trim().is_empty()) {
                Some(Cell { text, tone: Tone::Good | Tone::Bad }) => format!("**{}**", markdown(text.trim())),
                Some(cell) => markdown(&cell.text),
                None => String::new(),
            })
        };
        let rule = line(&|column| if self.right_aligned[column] { "---:" } else { "---" }.into());
        [cells(&self.header), rule].into_iter().chain(self.rows.iter().map(cells)).collect()
    }

    fn width(&self, column: usize) -> Option<usize> {
        let widest = self.rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.text.width()).max()?;
        (widest > 0).then(|| widest.max(self.header[column].text.width()).min(Self::WIDEST_PADDING))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: Vec<_> = (0..self.header.len()).map(|column| self.width(column)).collect();
        let titled = !self.rows.is_empty() && self.header.iter().any(|title| !title.text.is_empty());
        for row in titled.then_some(&self.header).into_iter().chain(&self.rows) {
            // Spaces are owed until text follows, so that no line ends in them.
            let mut owed = 0;
            for ((cell, width), &right_aligned) in row.iter().zip(&widths).zip(&self.right_aligned) {
                let Some(width) = width else { continue };
                let padding = width.saturating_sub(cell.text.width());
                let (before, after) = if right_aligned { (padding, 0) } else { (0, padding) };
                owed += before;
                if !cell.text.is_empty() {
                    write!(f, "{:1$}", "", std::mem::take(&mut owed))?;
                    cell.fmt(f)?;
                }
                owed += after + 2;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_and_control_characters_keep_the_columns_aligned() {
        let mut table = Table::new().left("name").left("unused").right("n");
        table.row(["解析".into(), "".into(), "1".into()]);
        table.row(["a\tb".into(), "".into(), Tone::Bad.of("22")]);
        assert_eq!(table.to_string(), "name   n\n解析   1\na\\tb  22\n");
        assert!(format!("{table:#}").contains("\x1b[31m22\x1b[0m"));
    }
}
