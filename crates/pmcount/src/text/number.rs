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

/// A number with so many decimal `places`, up to six. It is `{:.places$}` by way of integers: run once a second, and
/// so from cold caches, the general algorithm takes a twentieth of `monitor`'s time.
pub fn fixed(number: f64, places: usize) -> String {
    let one = 10u64.pow(places as u32);
    let scaled = number.abs() * one as f64;
    if !(0.0..1e15).contains(&scaled) {
        return format!("{number:.places$}");
    }
    let (sign, units) = (if number < 0.0 { "-" } else { "" }, scaled.round_ties_even() as u64);
    if places == 0 { format!("{sign}{units}") } else { format!("{sign}{}.{:0places$}", units / one, units % one) }
}

/// Three significant figures, or all whole digits if there are more: `0.0123`, `12.3`, `1234`.
pub fn significant(number: f64) -> String {
    if number == 0.0 {
        return "0".into();
    }
    // The factor makes 9.996 count as the 10.0 that it rounds to.
    let size = number.abs() * 1.0005;
    fixed(number, [100.0, 10.0, 1.0, 0.1, 0.01, 0.001].iter().filter(|&&bound| size < bound).count())
}

fn in_steps(mut number: f64, step: f64, suffixes: &[&str]) -> String {
    let mut index = 0;
    while number.abs() >= 999.5 && index + 1 < suffixes.len() {
        number /= step;
        index += 1;
    }
    let digits = if index == 0 && number.fract() == 0.0 { fixed(number, 0) } else { significant(number) };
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
    fn fixed_places_are_those_of_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(3);
        let numbers = (0..2000).map(|_| (random.f64() - 0.5) * 10f64.powi(random.i32(-7..5)));
        for (index, number) in numbers.chain([0.0, 2.5, 1e300, f64::NAN, f64::NEG_INFINITY]).enumerate() {
            assert_eq!(fixed(number, index % 7), format!("{number:.*}", index % 7));
        }
    }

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
