//! Names and numbers as people read them, in the terminal and in reports alike.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Spells out each character that a terminal would obey, that would reorder its neighbours, or
/// that XML cannot hold.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let is_special =
            matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}');
        if character.is_control() || is_special {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Printable text of at most `width` columns, ending in `…` if it was cut.
pub fn clipped(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.width() <= width {
        return text;
    }
    let mut used = 1;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used <= width
    };
    text.chars().take_while(fits).chain((width > 0).then_some('…')).collect()
}

/// Four significant digits, rounded to the nearest.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        f64::INFINITY => if value > 0.0 { "∞" } else { "-∞" }.into(),
        size if (1e-3..1e5).contains(&size) => format!("{value:.*}", (3.0 - size.log10().floor()).max(0.0) as usize),
        _ => format!("{value:.3e}"),
    }
}

/// Like [`number`], without its trailing zeros.
pub fn short(value: f64) -> String {
    let rounded = number(value).parse().unwrap_or(value);
    if rounded == 0.0 || (1e-3..1e6).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}

/// Like [`number`], but never below the value, so that a printed upper bound is still one.
pub fn at_most(value: f64) -> String {
    let nearest = number(value);
    match nearest.parse::<f64>() {
        Ok(shown) if shown < value => number(shown + 10f64.powf(value.abs().log10().floor() - 3.0)),
        _ => nearest,
    }
}

/// Like [`number`], but never above the value.
pub fn at_least(value: f64) -> String {
    let mirrored = at_most(-value);
    match mirrored.strip_prefix('-') {
        Some(positive) => positive.into(),
        None if value == 0.0 => mirrored,
        None => format!("-{mirrored}"),
    }
}

/// With commas between the thousands.
pub fn count(value: impl TryInto<u64>) -> String {
    match value.try_into().unwrap_or(u64::MAX) {
        small @ ..1000 => small.to_string(),
        large => format!("{},{:03}", count(large / 1000), large % 1000),
    }
}

/// A count and its noun, such as `1 job` or `1,200 jobs`.
pub fn counted(value: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(value), if value == 1 { "" } else { "s" })
}

/// A share to a tenth of a percent. Only none is 0% and only all is 100%.
pub fn percent(share: f64) -> String {
    match share {
        ..=0.0 => "0%".into(),
        1.0.. => "100%".into(),
        _ => format!("{:.1}%", (100.0 * share).clamp(0.1, 99.9)),
    }
}

pub fn duration(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    match seconds {
        ..0.0009995 => format!("{:.0} µs", seconds * 1e6),
        ..0.00995 => format!("{:.1} ms", seconds * 1e3),
        ..0.9995 => format!("{:.0} ms", seconds * 1e3),
        ..59.95 => format!("{seconds:.1} s"),
        ..3599.5 => format!("{}m {:02}s", whole / 60, whole % 60),
        _ => format!("{}h {:02}m", whole / 3600, whole / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out() {
        assert_eq!(printable("é\u{1b}[2J\n\u{9b}\u{202e}"), r"é\u{1b}[2J\n\u{9b}\u{202e}");
    }

    #[test]
    fn clipping_counts_columns() {
        assert_eq!([4, 5, 6, 0].map(|width| clipped("模型ab", width)), ["模…", "模型…", "模型ab", ""]);
    }

    #[test]
    fn printed_bounds_still_hold() {
        for exponent in -12..12 {
            for digits in [1.0, 1.00001, 0.99999, 3.33333, 6.66666, 9.9994, 9.9996, -1.00001, -9.99951, -0.99999] {
                let value = digits * 10f64.powi(exponent);
                let [low, high] = [at_least(value), at_most(value)].map(|text| text.parse::<f64>().unwrap());
                assert!(low <= value && value <= high && high - low <= 2.1e-3 * value.abs(), "{low} {value} {high}");
            }
        }
        assert_eq!([at_most(f64::INFINITY), at_least(f64::NEG_INFINITY), at_least(0.0)], ["∞", "-∞", "0"]);
        assert_eq!([at_most(0.5), at_most(1.00001), at_least(0.33339)], ["0.5000", "1.001", "0.3333"]);
    }

    #[test]
    fn counts_shares_and_times_read_well() {
        assert_eq!([count(999), count(1_002_030), counted(1, "job")], ["999", "1,002,030", "1 job"]);
        assert_eq!([0.0, 0.00001, 0.99999, 1.0].map(percent), ["0%", "0.1%", "99.9%", "100%"]);
        assert_eq!([4.2e-5, 0.0009996].map(duration), ["42 µs", "1.0 ms"]);
        assert_eq!([0.0021, 0.25, 59.99, 3725.0].map(duration), ["2.1 ms", "250 ms", "1m 00s", "1h 02m"]);
    }
}
