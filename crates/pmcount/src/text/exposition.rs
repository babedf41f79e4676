//! Counts in the text format that Prometheus scrapes.

use std::collections::BTreeMap;
use std::fmt;

use crate::Count;

/// A page of series. A count without a value has none.
///
/// ```
/// use pmcount::{Count, Mode, Source};
///
/// let mut page = pmcount::text::Exposition::default();
/// page.counter("cpu", &[("cpu", "3")], &Count::new("cycles", Source::Hardware, Mode::All).with_value(7));
/// let series = r#"pmcount_cpu_events_total{cpu="3",event="cycles",source="hardware",status="counted",mode="all"} 7"#;
/// assert_eq!(page.to_string().lines().last(), Some(series));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Exposition {
    /// The help text and the value, by name and labels. The name's ending tells the type.
    series: BTreeMap<(String, String), (&'static str, f64)>,
}

impl Exposition {
    /// A total that only grows, as `pmcount_SCOPE_events_total`, `_seconds_total` or `_joules_total`.
    pub fn counter(&mut self, scope: &str, labels: &[(&str, &str)], count: &Count) {
        let (name, help, divisor) = match count.unit.as_deref() {
            Some("ns") => ("seconds_total", "Time, by kind.", 1e9),
            Some("J" | "Joules") => ("joules_total", "Energy, by domain. Domains overlap, so do not add them.", 1.0),
            _ => ("events_total", "Occurrences, by event.", 1.0),
        };
        self.add_count((scope, name, help), labels, Some("event"), count, divisor);
    }

    /// A level or a rate, as `pmcount_SCOPE_busy_ratio`, `_frequency_hertz`, `_average_frequency_hertz` or `_metric`.
    pub fn gauge(&mut self, scope: &str, labels: &[(&str, &str)], count: &Count) {
        let (name, help) = match count.event.as_str() {
            "busy" => ("busy_ratio", "The share of the time in which there was work."),
            "frequency" => ("frequency_hertz", "The clock rate while busy."),
            "average-frequency" => ("average_frequency_hertz", "Cycles over elapsed time."),
            _ => return self.metric(scope, labels, count),
        };
        self.add_count((scope, name, help), labels, None, count, 1.0);
    }

    /// A level or a rate as `pmcount_SCOPE_metric`, whatever its name.
    pub fn metric(&mut self, scope: &str, labels: &[(&str, &str)], count: &Count) {
        self.add_count(
            (scope, "metric", "Figures worked out from events, by name."),
            labels,
            Some("metric"),
            count,
            1.0,
        );
    }

    fn add_count(
        &mut self,
        (scope, name, help): (&str, &str, &'static str),
        labels: &[(&str, &str)],
        label_of_name: Option<&str>,
        count: &Count,
        divisor: f64,
    ) {
        let Some(value) = count.real() else { return };
        let mut labels = labels.to_vec();
        labels.extend(label_of_name.map(|label| (label, count.event.as_str())));
        labels.extend(
            count.unit.as_deref().filter(|_| matches!(name, "metric" | "events_total")).map(|unit| ("unit", unit)),
        );
        labels.extend([
            ("source", count.source.as_str()),
            ("status", count.status.as_str()),
            ("mode", count.mode.as_str()),
        ]);
        self.add(format!("pmcount_{scope}_{name}"), help, &labels, value / divisor);
    }

    /// Any series. One whose `name` ends in `_total` is a counter.
    pub fn add(&mut self, name: String, help: &'static str, labels: &[(&str, &str)], value: f64) {
        let escaped = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<String> = labels.iter().map(|(label, text)| format!("{label}=\"{}\"", escaped(text))).collect();
        self.series.insert((name, labels.join(",")), (help, value));
    }
}

impl fmt::Display for Exposition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut family = None;
        for ((name, labels), (help, value)) in &self.series {
            if family.replace(name) != Some(name) {
                let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
                writeln!(f, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
            }
            writeln!(f, "{name}{{{labels}}} {value}")?;
        }
        Ok(())
    }
}
