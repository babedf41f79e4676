//! The number formats.

/// A whole number with its thousands marked: `1,234,567`.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::with_capacity(26);
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// Three significant figures, or all whole digits if there are more: `0.0123`, `12.3`, `1234`.
pub fn significant(number: f64) -> String {
    if number == 0.0 {
        return "0".into();
    }
    // The factor makes 9.996 count as the 10.0 that it rounds to.
    let magnitude = (number.abs() * 1.0005).log10().floor();
    format!("{number:.*}", (2.0 - magnitude).clamp(0.0, 6.0) as usize)
}

fn in_steps(mut number: f64, step: f64, suffixes: &[&str]) -> String {
    let mut index = 0;
    while number.abs() >= 999.5 && index + 1 < suffixes.len() {
        number /= step;
        index += 1;
    }
    let digits = if index == 0 && number.fract() == 0.0 { format!("{number:.0}") } else { significant(number) };
    digits + suffixes[index]
}

/// A large number in short: `16.4M`.
pub fn scaled(number: f64) -> String {
    in_steps(number, 1000.0, &["", "k", "M", "G", "T", "P"])
}

/// A time in the unit that suits it: `1.50 ms`.
pub fn nanoseconds(nanoseconds: f64) -> String {
    in_steps(nanoseconds, 1000.0, &[" ns", " µs", " ms", " s"])
}

/// An amount of memory: `1.50 MiB`.
pub fn bytes(bytes: f64) -> String {
    in_steps(bytes, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"])
}

/// A number with a [`Count`](crate::Count)'s unit.
pub fn quantity(number: f64, unit: Option<&str>) -> String {
    match unit {
        None => scaled(number),
        Some("ns") => nanoseconds(number),
        Some("bytes") => bytes(number),
        Some("Hz") => in_steps(number, 1000.0, &[" Hz", " kHz", " MHz", " GHz"]),
        Some("%") => significant(number) + "%",
        Some(unit) => format!("{} {unit}", scaled(number)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_figures_across_unit_boundaries() {
        assert_eq!([0, 999, 1000, 1234567].map(grouped), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([0.01234, 9.996, -12.34, 1234.4].map(significant), ["0.0123", "10.0", "-12.3", "1234"]);
        assert_eq!(
            [17.0, 17.25, 999.6, 1.5e6, 4e12].map(nanoseconds),
            ["17 ns", "17.2 ns", "1.00 µs", "1.50 ms", "4000 s"]
        );
        assert_eq!([0.0, 16_400_213.0].map(scaled), ["0", "16.4M"]);
        assert_eq!(bytes(1_572_864.0), "1.50 MiB");
    }
}
