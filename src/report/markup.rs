//! Keeps users' text plain in Markdown, XML and spreadsheets.

use crate::text::printable;

/// Text for a Markdown paragraph, heading or table cell. It must not start its line.
pub fn markdown(text: &str) -> String {
    let text = printable(text);
    let mut escaped = String::with_capacity(text.len());
    for (place, character) in text.char_indices() {
        let (before, after) = (&text[..place], &text[place + character.len_utf8()..]);
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '_' if before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric) => {
                escaped.push('_')
            }
            // GitHub turns what follows these into a link.
            '.' if before.ends_with("www") => escaped.push_str(r"\."),
            ':' if !after.starts_with(' ') => escaped.push_str(r"\:"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' => escaped.extend(['\\', character]),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// Text for an XML element or a quoted attribute.
pub fn xml(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Text for a CSV cell, which a spreadsheet will not run as a formula.
pub fn spreadsheet(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", printable(text))
}

/// A part of a file name that is safe on every system and in a link.
pub fn slug(name: &str) -> String {
    let words = name.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_ascii_lowercase().chars().take(40).collect()
}

/// A Markdown table and a blank line. A heading that ends in `>` aligns its column to the right.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    table_of_any_width(&headings, rows.into_iter().map(Vec::from))
}

pub fn table_of_any_width(headings: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let headings = headings.iter().map(AsRef::as_ref);
    let rule = headings.clone().map(|heading| if heading.ends_with('>') { "--:" } else { "---" }.to_owned()).collect();
    let headings = headings.map(|heading| heading.trim_end_matches('>').to_owned()).collect();
    let lines = [headings, rule].into_iter().chain(rows).map(|cells| format!("| {} |\n", cells.join(" | ")));
    lines.chain(["\n".into()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "a|b <script> =1+1\u{1b}";

    #[test]
    fn markup_in_a_name_stays_text() {
        assert_eq!(markdown(NAME), r"a\|b &lt;script&gt; =1+1\\u{1b}");
        assert_eq!(markdown("_a_ conv1_2 [x](http://www.y) $1$"), r"\_a\_ conv1_2 \[x\](http\://www\.y) \$1\$");
        assert_eq!(xml("\"&<\u{1b}"), r"&quot;&amp;&lt;\u{1b}");
        assert_eq!([" =1+1", "@a", "a=1"].map(spreadsheet), ["' =1+1", "'@a", "a=1"]);
        assert_eq!([NAME, "../..", "QAT_8"].map(slug), ["a-b-script-1-1", "", "qat-8"]);
    }
}
