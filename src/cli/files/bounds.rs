//! `auditor bounds`: how wide each method's output ranges are, on single networks.

use std::{
    io::Write,
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::options::{self, ImageArgs, ModelArgs};
use crate::{
    analysis::{self, Method, Settings},
    campaign::{Patch, share_input_order},
    cli::{Status, output},
    dataset::{Dataset, Indices, Normalisation, Selection},
    graph::Graph,
    import::{self, ModelSpec},
    text,
};

#[derive(clap::Args)]
pub struct Args {
    /// Model files, shown side by side
    #[arg(required = true, value_name = "MODEL")]
    files: Vec<PathBuf>,
    /// How far every input may move. A box is twice as wide, before it is clipped to valid pixels
    #[arg(long, required = true, num_args = 1.., value_delimiter = ',', value_parser = options::amount)]
    radius: Vec<f64>,
    /// Inclusive ranges and single indices, such as 0-9,20 [default: all]
    #[arg(long, value_name = "INDICES")]
    select: Option<Indices>,
    /// Of pixel / 255: one number, or one for each channel [default: 0]
    #[arg(long, num_args = 1.., value_delimiter = ',', allow_negative_numbers = true)]
    mean: Option<Vec<f64>>,
    /// Of pixel / 255: one number, or one for each channel [default: 1]
    #[arg(long, num_args = 1.., value_delimiter = ',')]
    std: Option<Vec<f64>>,
    /// The models take pixels from 0 to 255, which are then not divided by 255
    #[arg(long)]
    raw: bool,
    /// The methods to run
    #[arg(long, num_args = 1.., value_delimiter = ',', ignore_case = true, hide_possible_values = true)]
    #[arg(default_value = "interval,separated,symbolic,affine,affine-interval,auto")]
    method: Vec<Method>,
    /// The time limit for one image
    #[arg(long, default_value = "1", value_parser = options::seconds)]
    seconds: Duration,
    /// Print JSON in place of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    images: ImageArgs,
    #[command(flatten)]
    models: ModelArgs,
}

#[derive(Serialize)]
struct Row {
    model: String,
    radius: f64,
    method: Method,
    /// Over all images and outputs. Not finite if some range is not, or if the method failed.
    mean_width: f64,
    /// The mean for one image.
    seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

struct Images {
    dataset: Dataset,
    selected: Vec<usize>,
    normalisation: Option<Normalisation>,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<Status> {
        let specs: Vec<ModelSpec> = self.files.iter().map(|file| self.models.spec(file)).collect::<Result<_>>()?;
        let dataset = self.images.source(self.models.shape())?.load()?;
        let (dataset, models) = dataset.fit(|shape| {
            let load = |spec: &ModelSpec| import::load(&ModelSpec { input: Some(shape), ..spec.clone() });
            let mut models = specs.iter().map(load).collect::<Result<Vec<_>>>()?;
            share_input_order(&mut models, &specs).map(|()| models)
        })?;
        let images = self.select(dataset)?;
        let mut rows = Vec::new();
        for (file, model) in self.files.iter().zip(&models) {
            model.graph.prepare();
            for &radius in &self.radius {
                for &method in &self.method {
                    let settings = Settings { method, time: self.seconds, ..Settings::default() };
                    let ([mean_width, seconds], error) = match images.measure(&model.graph, radius, &settings) {
                        Ok(means) => (means, None),
                        Err(error) => ([f64::NAN, 0.0], Some(format!("{error:#}"))),
                    };
                    rows.push(Row { model: file.display().to_string(), radius, method, mean_width, seconds, error });
                }
            }
        }
        if let (Some(error), true) = (&rows[0].error, rows.iter().all(|row| row.error.is_some())) {
            bail!("{}: {error}", rows[0].model);
        }
        match self.json {
            true => writeln!(out, "{:#}", serde_json::json!({ "rows": rows }))?,
            false => self.print(out, &rows, images.selected.len())?,
        }
        Ok(Status::Success)
    }

    fn select(&self, dataset: Dataset) -> Result<Images> {
        let selected = Selection { indices: self.select.clone(), ..Selection::default() }.apply(&dataset)?;
        let normalisation =
            Normalisation::new(self.mean.as_deref().unwrap_or(&[0.0]), self.std.as_deref().unwrap_or(&[1.0]))?;
        let normalisation = if self.raw { normalisation.of_raw_pixels() } else { normalisation };
        normalisation.check_fits(dataset.shape())?;
        let is_known = dataset.is_8_bit() || self.raw || self.mean.is_some() || self.std.is_some();
        Ok(Images { dataset, selected, normalisation: is_known.then_some(normalisation) })
    }

    fn print(&self, out: &mut dyn Write, rows: &[Row], images: usize) -> Result<()> {
        writeln!(out, "Mean output width and time for one image, over {}\n", text::counted(images, "image"))?;
        let by_model: Vec<&[Row]> = rows.chunks(rows.len() / self.files.len()).collect();
        let name = |file: &PathBuf| file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let names =
            self.files.iter().flat_map(|file| match self.files.iter().filter(|f| name(f) == name(file)).count() {
                1 => [name(file), "time".into()],
                _ => [file.display().to_string(), "time".into()],
            });
        let mut table = vec![["radius", "box width", "method"].map(String::from).into_iter().chain(names).collect()];
        for (index, row) in by_model[0].iter().enumerate() {
            let mut cells = vec![row.radius.to_string(), (2.0 * row.radius).to_string(), row.method.to_string()];
            cells.extend(by_model.iter().flat_map(|rows| match &rows[index] {
                Row { error: Some(_), .. } => ["-".into(), "-".into()],
                row => [text::number(row.mean_width), text::duration(row.seconds)],
            }));
            table.push(cells);
        }
        output::table(out, &table, 3)?;
        for Row { model, radius, method, error, .. } in rows {
            if let Some(error) = error {
                writeln!(out, "{}", text::printable(&format!("{model}, {method} at {radius}: {error}")))?;
            }
        }
        Ok(())
    }
}

impl Images {
    /// The mean width and the mean seconds.
    fn measure(&self, graph: &Graph, radius: f64, settings: &Settings) -> Result<[f64; 2]> {
        let (shape, next) = (self.dataset.shape(), AtomicUsize::new(0));
        let patch = Patch::whole(shape, radius);
        let measure = |&image: &usize| {
            let pixels = self.dataset.read(image)?;
            let input = pixels.input(&self.normalisation.clone().unwrap_or_default(), shape);
            let region = patch.around(&input, pixels.bytes(), shape, self.normalisation.as_ref());
            let start = Instant::now();
            let ranges = analysis::output_ranges(graph, &input, &region, settings)?;
            let width = ranges.iter().map(|range| range.width()).sum::<f64>() / ranges.len() as f64;
            ensure!(!width.is_nan(), "image {image} gave no range");
            Ok((image, [width, start.elapsed().as_secs_f64()]))
        };
        // Under `par_iter`, a thread that waits inside one image would take up another and be timed for both.
        let work = |_: rayon::BroadcastContext| {
            let images = std::iter::from_fn(|| self.selected.get(next.fetch_add(1, Ordering::Relaxed)));
            images.map(measure).collect::<Result<Vec<_>>>()
        };
        let mut results = rayon::broadcast(work).into_iter().collect::<Result<Vec<_>>>()?.concat();
        results.sort_by_key(|&(image, _)| image);
        Ok([0, 1].map(|part| results.iter().map(|(_, result)| result[part]).sum::<f64>() / results.len() as f64))
    }
}
