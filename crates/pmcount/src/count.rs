//! The one result type: a number with its provenance, or the reason why there is none.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text;

/// The `format` field of every JSON document.
pub const FORMAT: u32 = 1;

/// A JSON document: [`FORMAT`], then the fields of `body`.
///
/// ```
/// use pmcount::Document;
///
/// let json = serde_json::to_string(&Document::new(serde_json::json!({"commit": "9f2c"})))?;
/// assert_eq!(json, r#"{"format":1,"commit":"9f2c"}"#);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Document<T> {
    /// The version of the layout.
    pub format: u32,
    /// Anything that serialises as an object.
    #[serde(flatten)]
    pub body: T,
}

impl<T> Document<T> {
    /// `body` in the current format.
    pub fn new(body: T) -> Self {
        Self { format: FORMAT, body }
    }
}

/// Defines an enum whose variants have one spelling, for JSON and for text.
macro_rules! spelled {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name { $($(#[$variant_doc])* #[serde(rename = $text)] $variant,)* }

        impl $name {
            /// The spelling that JSON and CSV use.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

spelled! {
    /// Where a count comes from. A derived count takes the greatest of its operands' sources.
    ///
    /// ```
    /// let counts = pmcount::Counters::open("time")?.begin().end();
    /// let source = counts.get("time").unwrap().source;
    /// assert_eq!((source, source.as_str()), (pmcount::Source::Software, "software"));
    /// # Ok::<(), pmcount::Error>(())
    /// ```
    Source {
        /// The kernel's accounting, or a clock.
        Software = "software",
        /// A performance monitoring unit.
        Hardware = "hardware",
        /// pmcount's simulator.
        Simulated = "simulated",
    }
}

spelled! {
    /// How far a count can be trusted, strongest first: `max` gives the weaker of two.
    ///
    /// ```
    /// use pmcount::Status;
    ///
    /// // A gate that needs exact counts takes nothing weaker than `Counted`.
    /// let weakest = [Status::Counted, Status::Scaled].into_iter().max().unwrap();
    /// assert!(weakest > Status::Counted);
    /// assert_eq!(weakest.as_str(), "scaled");
    /// ```
    Status {
        /// Counted throughout.
        Counted = "counted",
        /// Counted part of the time and scaled up.
        Scaled = "scaled",
        /// Worked out from other measurements.
        Estimated = "estimated",
        /// Given by a model of the hardware.
        Modelled = "modelled",
        /// Never ran, or withheld under simulation.
        NotCounted = "not-counted",
        /// Counted, but the result did not arrive.
        Lost = "lost",
        /// Needs a permission or a resource that the process lacks.
        Denied = "denied",
        /// This machine cannot count it.
        Unsupported = "unsupported",
    }
}

spelled! {
    /// The privilege levels that were counted.
    ///
    /// ```
    /// let counts = pmcount::Counters::open("page-faults:u")?.begin().end();
    /// let mode = counts.get("page-faults").unwrap().mode;
    /// # #[cfg(target_os = "linux")]
    /// assert_eq!((mode, mode.as_str()), (pmcount::Mode::User, "user"));
    /// # Ok::<(), pmcount::Error>(())
    /// ```
    Mode {
        /// The program's own code.
        User = "user",
        /// The kernel, on the program's behalf.
        Kernel = "kernel",
        /// Both.
        All = "all",
    }
}

spelled! {
    /// Whose work a [`Counters`](crate::Counters) covers.
    ///
    /// ```
    /// use pmcount::{Counters, Scope};
    ///
    /// assert_eq!(Counters::open("task-clock")?.scope(), Scope::Thread);
    /// assert_eq!(Counters::open_process("task-clock")?.scope().as_str(), "process");
    /// # Ok::<(), pmcount::Error>(())
    /// ```
    Scope {
        /// The thread that opened it.
        Thread = "thread",
        /// All threads of the process, also those that start later.
        Process = "process",
    }
}

/// A count's number: whole for events, real for rates and for events with a scale.
///
/// ```
/// use pmcount::Value;
///
/// let (instructions, joules) = (Value::from(1200), Value::from(2.6));
/// assert_eq!((instructions, instructions.as_f64()), (Value::Whole(1200), 1200.0));
/// assert_eq!((joules, joules.as_u64()), (Value::Real(2.6), 3));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Value {
    /// A number of events or of nanoseconds.
    Whole(u64),
    /// A ratio, a mean or a physical quantity.
    Real(f64),
}

impl Value {
    /// The number as a float.
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Real(real) => real,
        }
    }

    /// The number, rounded to a whole one.
    pub fn as_u64(self) -> u64 {
        match self {
            Self::Whole(whole) => whole,
            Self::Real(real) => real.round() as u64,
        }
    }
}

/// By hand, since deriving it for an untagged enum brings in a buffer for any kind of data.
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = serde_json::Number::deserialize(deserializer)?;
        Ok(number.as_u64().map_or_else(|| Self::Real(number.as_f64().unwrap_or(f64::NAN)), Self::Whole))
    }
}

impl From<u64> for Value {
    fn from(whole: u64) -> Self {
        Self::Whole(whole)
    }
}

impl From<f64> for Value {
    fn from(real: f64) -> Self {
        Self::Real(real)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(whole) => whole.fmt(f),
            Self::Real(real) => real.fmt(f),
        }
    }
}

/// Why there is no number.
///
/// ```
/// use pmcount::{Absence, Status};
///
/// let cycles = pmcount::Counters::open("cycles")?.begin().end().all().remove(0);
/// match cycles.absence() {
///     Some(absence) => println!("{}: {absence}", absence.status), // the cause and the cure
///     None => assert!(cycles.value.is_some()),
/// }
///
/// // For counts of your own, there is a constructor for each status.
/// let all = [Absence::not_counted("idle"), Absence::lost("late"), Absence::denied("not root"), Absence::unsupported("old")];
/// assert_eq!(all.map(|absence| absence.status), [Status::NotCounted, Status::Lost, Status::Denied, Status::Unsupported]);
/// # Ok::<(), pmcount::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Absence {
    /// One of the statuses that go without a value.
    pub status: Status,
    /// The cause and, where there is one, the cure.
    pub reason: String,
}

impl Absence {
    /// This machine cannot count it.
    pub fn unsupported(reason: impl Into<String>) -> Self {
        Self { status: Status::Unsupported, reason: reason.into() }
    }

    /// A permission or a resource is lacking.
    pub fn denied(reason: impl Into<String>) -> Self {
        Self { status: Status::Denied, reason: reason.into() }
    }

    /// It never ran, or is withheld.
    pub fn not_counted(reason: impl Into<String>) -> Self {
        Self { status: Status::NotCounted, reason: reason.into() }
    }

    /// Its result did not arrive.
    pub fn lost(reason: impl Into<String>) -> Self {
        Self { status: Status::Lost, reason: reason.into() }
    }

    /// Some hypervisors offer counters that never move.
    #[doc(hidden)]
    pub fn broken_pmu() -> Self {
        Self::unsupported("the PMU opens it but counts nothing, as some virtual ones do; `pmcount doctor` tests it")
    }

    /// Time and the kernel's counts would describe the simulator, not the program.
    #[doc(hidden)]
    pub fn withheld() -> Self {
        Self::not_counted("withheld under simulation; `pmcount stat -r 3` adds native runs and gives both")
    }
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for Absence {}

/// One event's result.
///
/// ```
/// use pmcount::{Absence, Count, Mode, Source, Status};
///
/// let energy = Count::new("energy", Source::Hardware, Mode::All).with_unit("J").with_value(2.5);
/// assert_eq!((energy.text().as_str(), energy.weakened(Status::Estimated).status), ("2.50 J", Status::Estimated));
///
/// let instructions = Count::new("instructions", Source::Hardware, Mode::User).with_value(1_234_567);
/// assert_eq!((instructions.whole(), instructions.real()), (Some(1_234_567), Some(1_234_567.0)));
/// assert_eq!((instructions.text(), instructions.short_text()), ("1,234,567".into(), "1.23M".into()));
///
/// // What is worked out from an absent count is absent for the same reason.
/// let cycles = Count::new("cycles", Source::Hardware, Mode::User).absent(Absence::denied("no permission"));
/// let ipc = Count::ratio("ipc", &instructions, &cycles);
/// assert_eq!((ipc.value, ipc.absence()), (None, cycles.absence()));
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Count {
    /// The event, as the user wrote it.
    pub event: String,
    /// `None` if it was not counted; see `reason`.
    pub value: Option<Value>,
    /// Where there is one. Times are in `ns`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// Where the number comes from.
    pub source: Source,
    /// How far it can be trusted.
    pub status: Status,
    /// What was counted.
    pub mode: Mode,
    /// If simulated: the model's name, version and geometry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Why there is no value, and the cure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What the name means on this machine, where that varies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Count {
    /// A count that still lacks its result: finish it with [`with_value`](Self::with_value) or
    /// [`absent`](Self::absent).
    pub fn new(event: impl Into<String>, source: Source, mode: Mode) -> Self {
        let (event, status) = (event.into(), Status::Counted);
        Self { event, value: None, unit: None, source, status, mode, model: None, reason: None, note: None }
    }

    /// Sets the number, unless the count is already absent.
    pub fn with_value(self, value: impl Into<Value>) -> Self {
        Self { value: self.reason.is_none().then(|| value.into()), ..self }
    }

    /// Sets the unit.
    pub fn with_unit(self, unit: &str) -> Self {
        Self { unit: Some(unit.into()), ..self }
    }

    /// Lowers the status to `status`, if that is weaker.
    pub fn weakened(self, status: Status) -> Self {
        Self { status: self.status.max(status), ..self }
    }

    /// Takes the number away.
    pub fn absent(self, absence: Absence) -> Self {
        Self { value: None, status: absence.status, reason: Some(absence.reason), ..self }
    }

    /// Why there is no number, if so.
    pub fn absence(&self) -> Option<Absence> {
        Some(Absence { status: self.status, reason: self.reason.clone()? })
    }

    /// The number as a whole one.
    pub fn whole(&self) -> Option<u64> {
        self.value.map(Value::as_u64)
    }

    /// The number as a float.
    pub fn real(&self) -> Option<f64> {
        self.value.map(Value::as_f64)
    }

    /// A count worked out from others. It inherits their weakest status and is absent if one of them is, or if
    /// `formula` gives no finite number.
    ///
    /// ```
    /// use pmcount::{Count, Mode, Source, Status};
    ///
    /// let misses = Count::new("LLC-load-misses", Source::Hardware, Mode::User).with_value(32).weakened(Status::Scaled);
    /// let traffic = Count::derive("traffic", &[&misses], |values| 64.0 * values[0]).with_unit("bytes");
    /// assert_eq!((traffic.text().as_str(), traffic.status), ("2.00 KiB", Status::Scaled));
    /// ```
    pub fn derive(event: &str, operands: &[&Count], formula: impl FnOnce(&[f64]) -> f64) -> Self {
        let source = operands.iter().map(|count| count.source).max().unwrap_or(Source::Software);
        let mode = operands.iter().map(|count| count.mode).min().unwrap_or(Mode::All);
        let model = operands.iter().find_map(|count| count.model.clone());
        let derived = Self { model, ..Self::new(event, source, mode) };
        let weakest = operands.iter().max_by_key(|count| count.status);
        if let Some(absence) = weakest.and_then(|count| count.absence()) {
            return derived.absent(absence);
        }
        let values: Option<Vec<f64>> = operands.iter().map(|count| count.real()).collect();
        match values.map(|values| formula(&values)).filter(|value| value.is_finite()) {
            Some(value) => derived.with_value(value).weakened(weakest.map_or(Status::Counted, |count| count.status)),
            None => derived.absent(Absence::not_counted("its divisor is zero")),
        }
    }

    /// One count over another, as [`derive`](Self::derive) gives it.
    pub fn ratio(event: &str, numerator: &Count, denominator: &Count) -> Self {
        Self::derive(event, &[numerator, denominator], |values| values[0] / values[1])
    }

    /// The number in full with its unit, or the status if there is none.
    pub fn text(&self) -> String {
        match (self.value, self.unit.as_deref()) {
            (None, _) => self.status.to_string(),
            (Some(Value::Whole(whole)), None) => text::grouped(whole),
            (Some(value), unit) => text::quantity(value.as_f64(), unit),
        }
    }

    /// As [`text`](Self::text), to three significant figures.
    pub fn short_text(&self) -> String {
        self.real().map_or_else(|| self.status.to_string(), |value| text::quantity(value, self.unit.as_deref()))
    }
}

/// The count of `event` among `counts`. Letter case, spaces and perf's other spellings do not matter, and
/// modifiers may be left out.
///
/// ```
/// let counts = pmcount::Counters::open("time,page-faults:u")?.begin().end().all();
/// assert_eq!(pmcount::find_count(&counts, "Faults").unwrap().event, "page-faults:u");
/// assert_eq!(pmcount::find_count(&counts, "cycles"), None);
/// # Ok::<(), pmcount::Error>(())
/// ```
pub fn find_count<'a>(counts: &'a [Count], event: &str) -> Option<&'a Count> {
    crate::event::position(counts.iter().map(|count| count.event.as_str()), event).map(|index| &counts[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(event: &str, value: u64) -> Count {
        Count::new(event, Source::Hardware, Mode::User).with_value(value)
    }

    #[test]
    fn a_ratio_inherits_the_weaker_status() {
        let ipc = Count::ratio("ipc", &counted("instructions", 6), &counted("cycles", 4).weakened(Status::Scaled));
        assert_eq!((ipc.real(), ipc.status), (Some(1.5), Status::Scaled));
    }

    #[test]
    fn a_ratio_over_zero_is_absent() {
        assert_eq!(Count::ratio("ipc", &counted("instructions", 6), &counted("cycles", 0)).value, None);
    }

    #[test]
    fn an_absent_count_is_null_in_json_and_takes_no_value() {
        let count = counted("cycles", 1).absent(Absence::not_counted("never ran")).with_value(0);
        let json = serde_json::to_string(&count).unwrap();
        assert_eq!(
            json,
            r#"{"event":"cycles","value":null,"source":"hardware","status":"not-counted","mode":"user","reason":"never ran"}"#
        );
        assert_eq!(serde_json::from_str::<Count>(&json).unwrap(), count);
    }
}
