//! Self-contained HTML pages: the pieces that any page needs, and the page of a profile.

mod report;

use std::fmt::{self, Display, Write};

use super::percent;
use crate::annotate::Excerpt;
pub use report::Report;

const STYLE: &str = include_str!("style.css");

/// Shows text as it is, in an element or a quoted attribute.
///
/// ```
/// use pmcount_profile::output::html::Escaped;
///
/// assert_eq!(Escaped("Vec<&T>").to_string(), "Vec&lt;&amp;T&gt;");
/// ```
pub struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        pmcount::text::printable(self.0).chars().try_for_each(|letter| match letter {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\'' => f.write_str("&#39;"),
            _ => f.write_char(letter),
        })
    }
}

/// Begins a page that can load nothing, up to and including its heading. Nothing needs to close it.
///
/// The common style has the classes `faint`, `note`, `code`, `number` and `scroll` (a frame for a table).
///
/// ```
/// let mut page = String::new();
/// pmcount_profile::output::html::begin_page(&mut page, "a < b", "")?;
/// assert!(page.ends_with("<h1>a &lt; b</h1>\n"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn begin_page(out: &mut impl Write, title: &str, more_style: &str) -> fmt::Result {
    let title = Escaped(title);
    writeln!(
        out,
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" \
         content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n\
         <title>{title}</title>\n<style>\n{STYLE}{more_style}</style>\n<h1>{title}</h1>"
    )
}

/// A column of a source table: one event's share of a total.
struct Column<'a> {
    /// Its heading.
    title: &'a str,
    /// The position in each line's costs.
    event: usize,
    /// The period that is 100%.
    total: u64,
}

/// Writes source lines with their shares, shaded by heat.
fn source_table(out: &mut impl Write, excerpt: &Excerpt, columns: &[Column]) -> fmt::Result {
    let absent = if excerpt.lines.iter().all(|line| line.text.is_none()) { " (text not included)" } else { "" };
    out.write_str("<div class=\"scroll\"><table class=\"source\"><thead><tr>")?;
    columns.iter().try_for_each(|column| write!(out, "<th class=\"number\">{}</th>", Escaped(column.title)))?;
    writeln!(
        out,
        "<th class=\"number\">Line</th><th class=\"code faint\">{}{absent}</th></tr></thead>",
        Escaped(&excerpt.file)
    )?;
    let mut previous = None;
    for line in &excerpt.lines {
        if previous.replace(line.number).is_some_and(|previous| previous + 1 < line.number) {
            writeln!(out, "<tr class=\"gap\"><td colspan=\"{}\"></td></tr>", columns.len() + 2)?;
        }
        let period = |column: &Column| line.costs.get(column.event).map_or(0, |cost| cost.period);
        let shares = columns.iter().map(|column| period(column) as f64 / column.total.max(1) as f64);
        write!(out, "<tr class=\"heat\" style=\"--share:{:.3}\">", shares.clone().fold(0.0, f64::max).sqrt())?;
        shares.into_iter().try_for_each(|share| write!(out, "<td class=\"number\">{}</td>", percent(share)))?;
        let text = Escaped(line.text.as_deref().unwrap_or_default());
        writeln!(out, "<td class=\"number faint\">{}</td><td class=\"code\">{text}</td></tr>", line.number)?;
    }
    out.write_str("</table></div>\n")
}
