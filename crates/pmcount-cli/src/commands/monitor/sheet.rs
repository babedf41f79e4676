//! An interval as a table: a row for each place, a column for each figure.

use pmcount::text::{Cell, Table, Tone, fixed, footnotes};
use pmcount::{Count, Status};
use pmcount_machine::frequency::BUSY;
use pmcount_machine::{Activity, Machine, Place};

/// Whether no interval will ever give it.
pub fn is_lacking(count: &Count) -> bool {
    matches!(count.status, Status::Unsupported | Status::Denied)
}

/// A place's kind and number, for CSV and Prometheus.
pub fn scope(place: Place) -> (&'static str, String) {
    match place {
        Place::Cpu(cpu) => ("cpu", cpu.to_string()),
        Place::Socket(socket) => ("socket", socket.to_string()),
        Place::Machine => ("machine", String::new()),
    }
}

/// Which figures people are shown.
pub struct Sheet {
    /// The times, and the events that only metrics need.
    hidden: Vec<String>,
    /// Whether `busy` is the load, and no metric of the user's.
    has_load: bool,
}

impl Sheet {
    pub fn new(machine: &Machine, shows_events: bool) -> Self {
        let events = machine.wanted().filter(|_| !shows_events);
        Self {
            hidden: events.chain(["time", "task-clock"]).map(String::from).collect(),
            has_load: !machine.defines(BUSY),
        }
    }

    /// Whether the figure is a share of the time.
    pub fn is_load(&self, figure: &str) -> bool {
        self.has_load && figure == BUSY
    }

    /// The whole machine's figures that have a column.
    pub fn columns<'a>(&self, activity: &'a Activity) -> Vec<&'a Count> {
        activity.counts.iter().filter(|count| !self.hidden.contains(&count.event) && !is_lacking(count)).collect()
    }

    /// What the machine lacks, and what the estimates are made from.
    pub fn notes(&self, activity: &Activity) -> Vec<String> {
        let is_noted =
            |count: &&Count| !self.hidden.contains(&count.event) && (is_lacking(count) || count.value.is_some());
        footnotes(activity.counts.iter().filter(is_noted))
    }

    /// The table, with one more column whose title and cells `last` gives. A lone socket is the machine.
    pub fn table(&self, activity: &Activity, title: &str, last: (&str, &dyn Fn(Place) -> Cell)) -> Table {
        let columns = self.columns(activity);
        let mut table =
            columns.iter().fold(Table::new().left(title), |table, count| table.right(&count.event)).left(last.0);
        for (place, counts) in activity.places() {
            let label = match place {
                Place::Socket(_) if activity.sockets.len() == 1 => continue,
                Place::Machine => Tone::Strong.of("machine"),
                Place::Socket(socket) => Tone::Strong.of(format!("socket {socket}")),
                Place::Cpu(cpu) => format!("cpu {cpu}").into(),
            };
            let of_column = |column: &&Count| {
                counts
                    .iter()
                    .find(|count| count.event == column.event)
                    .map(|count| cell(count, self.is_load(&count.event)))
            };
            table.row(
                [label]
                    .into_iter()
                    .chain(columns.iter().map(of_column).map(Option::unwrap_or_default))
                    .chain([last.1(place)]),
            );
        }
        table
    }
}

/// `~` marks what was not simply counted.
fn cell(count: &Count, is_load: bool) -> Cell {
    let text = match count.real() {
        None => return Tone::Dim.of("-"),
        Some(share) if is_load => fixed(100.0 * share, 1) + "%",
        Some(_) => count.short_text(),
    };
    if count.status == Status::Counted { text.into() } else { format!("~{text}").into() }
}
