//! CSV rows of a label and pixels.

use std::{fmt, path::Path};

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord};

use super::{classes::as_label, images::Dataset, limits::check_size, pixels::Pixels, rows::Stated};
use crate::{file, text::counted};

/// A first row of 8-bit values that counts 0, 1, 2 over fewer columns than this may well be an image.
const FEWEST_TELLING_COLUMNS: usize = 5;

/// Which columns hold what.
struct Columns {
    count: usize,
    label: Option<usize>,
    /// In the order of the image's values.
    pixels: Vec<usize>,
}

impl Columns {
    fn unnamed(count: usize) -> Self {
        Self { count, label: Some(0), pixels: (1..count).collect() }
    }

    fn named(header: &[&str]) -> Self {
        let is_among = |column: usize, names: &[&str]| names.contains(&&*header[column].to_lowercase());
        let stem = |column: usize| header[column].trim_end_matches(|letter: char| letter.is_ascii_digit());
        let number = |column: usize| header[column][stem(column).len()..].parse::<u64>().ok();
        let is_index = |i| {
            is_among(i, &["", "id", "idx", "index", "level_0"]) || header[i].to_lowercase().starts_with("unnamed: ")
        };
        let mut pixels: Vec<usize> = (0..header.len()).filter(|&i| !is_index(i)).collect();
        // Most columns may form a series such as `pixel0`, `pixel1`, in any order and among others.
        let series = stem(header.len() / 2);
        let in_series = |column: &usize| !series.is_empty() && stem(*column) == series && number(*column).is_some();
        let is_series = 2 * pixels.iter().copied().filter(in_series).count() > pixels.len();
        let named = pixels.iter().copied().find(|&i| names_label(header[i]));
        // pandas numbers a column of labels that is joined on at the end from 0 again.
        let named = named.or(pixels.last().copied().filter(|&last| is_numbering(header) && header[last] == "0"));
        let label = named.or(pixels.first().copied().filter(|first| !in_series(first)));
        pixels.retain(|column| Some(*column) != label && (!is_series || in_series(column)));
        if is_series {
            pixels.sort_by_key(|&column| number(column));
        }
        Self { count: header.len(), label, pixels }
    }
}

impl fmt::Display for Columns {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let label = if self.label.is_some() { "a label and " } else { "" };
        let (columns, values) = (counted(self.count, "column"), counted(self.pixels.len(), "value"));
        write!(f, "{columns}, which are read as {label}{values}")
    }
}

/// Whole numbers are 8-bit pixels. A file with any fraction or negative number is network input.
pub(super) fn read(path: &Path, bytes: &[u8], stated: Stated) -> Result<Dataset> {
    let text = file::as_text(bytes)?;
    let mut reader = ReaderBuilder::new();
    let mut reader = reader.has_headers(false).flexible(true).delimiter(delimiter(text)).from_reader(text.as_bytes());
    let (mut record, mut columns) = (StringRecord::new(), Columns::unnamed(0));
    let (mut labels, mut values, mut too_bright) = (Vec::new(), Vec::<f32>::new(), None);
    let mut doubtful_header = None;
    while reader.read_record(&mut record)? {
        let line = record.position().map_or(0, csv::Position::line);
        let fields: Vec<&str> = record.iter().map(str::trim).collect();
        let Some(last) = fields.iter().rposition(|field| !field.is_empty()) else { continue };
        let filled = &fields[..=last];
        // The header is the longest heading. A title names far fewer columns than there are.
        if values.is_empty() && (is_heading(filled) || filled.len() > columns.count && is_numbering(filled)) {
            if is_numbering(filled)
                && filled.len() < FEWEST_TELLING_COLUMNS
                && filled.iter().all(|field| is_number(field))
            {
                doubtful_header = Some(format!("line {line}, `{}`,", filled.join(",")));
            }
            if filled.len() > columns.count {
                columns = Columns::named(filled);
            }
            continue;
        } else if values.is_empty() && 2 * columns.count < filled.len() {
            columns = Columns::unnamed(filled.len());
        }
        ensure!(!columns.pixels.is_empty(), "line {line} holds no pixels; a row is a label and then pixels");
        let (found, count) = (filled.len().max(fields.len().min(columns.count)), columns.count);
        ensure!(found == count, "line {line} has {}, but the lines before it have {count}", counted(found, "value"));
        let cell = |column: usize| format!("line {line}, column {}: `{:.40}`", column + 1, fields[column]);
        let number = |column: usize| fields[column].parse::<f64>().ok().filter(|number| number.is_finite());
        if let Some(column) = columns.label {
            let label = number(column).and_then(as_label);
            labels.push(label.with_context(|| format!("{} is not a label, which is a class's number", cell(column)))?);
        }
        for &column in &columns.pixels {
            let value =
                number(column).with_context(|| format!("{} is not a number such as 128 or 0.5", cell(column)))?;
            too_bright = too_bright.or_else(|| (value > 255.0).then(|| cell(column)));
            values.push(value as f32);
        }
        check_size(size_of_val(&values[..]))?;
    }
    ensure!(!values.is_empty(), "it holds no rows of a label and pixels");
    let values = match too_bright {
        _ if values.iter().any(|&value| value < 0.0 || value.fract() != 0.0) => Pixels::Floats(values),
        Some(cell) => bail!("{cell} is not a pixel from 0 to 255"),
        None if let Some(line) = doubtful_header => {
            bail!("{line} may be a header or an image; start the file with a header of names, such as `label,a,b`")
        }
        None => Pixels::Bytes(values.into_iter().map(|value| value as u8).collect()),
    };
    let mut dataset = stated.shape_rows(values, columns.pixels.len()).with_context(|| format!("it has {columns}"))?;
    dataset.rows_read_as = Some(format!("{} has {columns}", path.display()));
    if columns.label.is_some() { dataset.with_labels(labels) } else { Ok(dataset) }
}

/// The separator that is commonest near the start. Commas count for less, as they may be decimal.
fn delimiter(text: &str) -> u8 {
    let start = &text.as_bytes()[..text.len().min(1 << 16)];
    let count = |separator: u8| start.iter().filter(|&&byte| byte == separator).count();
    let other = [b';', b'\t', b'|'].into_iter().max_by_key(|&separator| count(separator));
    other.filter(|&separator| 2 * count(separator) > count(b',')).unwrap_or(b',')
}

fn is_number(field: &str) -> bool {
    field.parse::<f64>().is_ok()
}

/// Whether a row is a title or a header that no image could be: words, or numbers that count up past 255.
fn is_heading(fields: &[&str]) -> bool {
    let numbers: Vec<f64> = fields.iter().filter_map(|field| field.parse().ok()).collect();
    let counts_up = numbers.len() > 1 && numbers.windows(2).all(|pair| pair[1] == pair[0] + 1.0);
    match is_number(fields[0]) {
        true => counts_up && (numbers[numbers.len() - 1] > 255.0 || fields.iter().any(|field| names_label(field))),
        false => counts_up || 2 * numbers.len() <= fields.len(),
    }
}

/// Whether a row is the header that pandas gives unnamed columns: 0, 1, 2 and so on. An index column
/// may come first, and labels that were joined on have a 0 of their own at either end.
fn is_numbering(fields: &[&str]) -> bool {
    let counts = |fields: &[&str]| {
        fields.len() > 1 && fields.iter().enumerate().all(|(column, field)| *field == column.to_string())
    };
    let fields = fields.strip_prefix(&[""]).unwrap_or(fields);
    counts(fields) || [fields.strip_prefix(&["0"]), fields.strip_suffix(&["0"])].into_iter().flatten().any(counts)
}

fn names_label(field: &str) -> bool {
    ["label", "labels", "class", "target", "y"].iter().any(|name| field.eq_ignore_ascii_case(name))
}
