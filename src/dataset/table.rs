//! CSV rows of a label and pixels.

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord};

use super::{Dataset, Source, Values, as_label};
use crate::file;

/// What the columns hold.
struct Columns {
    count: usize,
    label: Option<usize>,
    /// Whether the first is pandas's unnamed index.
    has_index: bool,
}

impl Columns {
    fn named(header: &[&str]) -> Self {
        let is_label = |name: &&str| ["label", "labels", "class", "target", "y"].contains(&&*name.to_lowercase());
        let has_index = header.len() > 2 && matches!(header[0], "" | "Unnamed: 0");
        let first = usize::from(has_index);
        let stem = |column: usize| header.get(column).map(|name| name.trim_end_matches(|c: char| c.is_ascii_digit()));
        let starts_with_pixel = stem(first) == stem(first + 1) && stem(first) != Some("");
        let label = header.iter().position(is_label).or((!starts_with_pixel).then_some(first));
        Self { count: header.len(), label, has_index }
    }
}

/// Whole numbers are 8-bit pixels. A file with any fraction or negative number is network input.
pub(super) fn read(bytes: &[u8], source: &Source) -> Result<Dataset> {
    let text = file::as_text(bytes)?;
    let mut reader = ReaderBuilder::new();
    let mut reader = reader.has_headers(false).flexible(true).delimiter(delimiter(text)).from_reader(bytes);
    let (mut record, mut columns) = (StringRecord::new(), None::<Columns>);
    let (mut labels, mut values, mut too_bright) = (Vec::new(), Vec::<f32>::new(), None);
    while reader.read_record(&mut record)? {
        let line = record.position().map_or(0, csv::Position::line);
        let mut fields: Vec<&str> = record.iter().map(str::trim).collect();
        fields.truncate(fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1));
        if fields.is_empty() {
            continue;
        }
        if values.is_empty() && is_heading(&fields) {
            columns = Some(Columns::named(&fields));
            continue;
        }
        if fields[0].starts_with('#') {
            continue;
        }
        // A title, unlike a header, names fewer columns than there are.
        columns.take_if(|columns| values.is_empty() && columns.count * 2 < fields.len());
        let columns = columns.get_or_insert(Columns { count: fields.len(), label: Some(0), has_index: false });
        ensure!(fields.len() > 1, "line {line} has one value, where a label and pixels are expected");
        ensure!(
            fields.len() == columns.count,
            "line {line} has {} values, but the lines before it have {}",
            fields.len(),
            columns.count
        );
        for (column, field) in fields.iter().enumerate().skip(columns.has_index.into()) {
            let place = || format!("line {line}, column {}", column + 1);
            let Some(number) = field.parse::<f64>().ok().filter(|number| number.is_finite()) else {
                bail!("{}: `{field:.40}` is not a number such as 128 or 0.5", place());
            };
            if columns.label == Some(column) {
                let label = as_label(number);
                labels.push(label.with_context(|| format!("{}: the label {field} is not a class number", place()))?);
            } else {
                too_bright = too_bright.or_else(|| (number > 255.0).then(|| format!("{}: {field}", place())));
                values.push(number as f32);
            }
        }
    }
    let columns = columns.filter(|_| !values.is_empty()).context("it holds no rows of a label and pixels")?;
    let values = match too_bright {
        _ if values.iter().any(|&value| value < 0.0 || value.fract() != 0.0) => Values::Floats(values),
        Some(pixel) => bail!("{pixel} is not a pixel from 0 to 255"),
        None => Values::Bytes(values.into_iter().map(|value| value as u8).collect()),
    };
    let width = columns.count - usize::from(columns.has_index) - usize::from(columns.label.is_some());
    let dataset = source.shape_rows(values, width)?;
    if columns.label.is_some() { dataset.with_labels(labels) } else { Ok(dataset) }
}

/// The separator that is commonest near the start. Commas count for less, as they may be decimal.
fn delimiter(text: &str) -> u8 {
    let start = &text.as_bytes()[..text.len().min(1 << 16)];
    let count = |separator: u8| start.iter().filter(|&&byte| byte == separator).count();
    let other = [b';', b'\t', b'|'].into_iter().max_by_key(|&separator| count(separator));
    other.filter(|&separator| 2 * count(separator) > count(b',')).unwrap_or(b',')
}

/// Whether a row is a title or a header: words, or the column numbers that pandas writes.
fn is_heading(fields: &[&str]) -> bool {
    let numbers: Vec<f64> = fields.iter().filter_map(|field| field.parse().ok()).collect();
    let counts_up = numbers.len() > 1 && numbers.windows(2).all(|pair| pair[1] == pair[0] + 1.0);
    match fields[0].parse::<f64>() {
        Ok(_) => counts_up && numbers[numbers.len() - 1] > 255.0,
        Err(_) => counts_up || 2 * numbers.len() <= fields.len(),
    }
}
