//! Witnesses as arrays for fine-tuning, and as pictures where a file can hold them.

use std::{fs::File, io::BufWriter, path::Path};

use anyhow::Result;
use image::ColorType;
use npyz::{NpyWriter, WriteOptions, WriterBuilder};
use rayon::prelude::*;

use super::{
    folder::{self, Folder},
    markup::{slug, spreadsheet},
    ranking::Ranked,
};
use crate::{
    analysis::{Agreement, Verdict, Witness, explain::compared},
    campaign::{Extent, Plan},
    eval::Trace,
    present::{Case, worst_jobs},
    store::{Reader, Snapshot},
};

/// The most pictures of one variant.
const PICTURES: usize = 4;
/// How many inputs are held at once.
const BATCH: usize = 64;

/// Links to one variant's files.
pub struct Exported {
    pub count: usize,
    /// The inputs, the targets and the index.
    pub arrays: [String; 3],
    /// Each with its image's number.
    pub pictures: Vec<(usize, String)>,
}

struct Example<'a> {
    case: Case<'a>,
    witness: Witness,
    /// The discrepancy that it shows, or none if it shows a change of class.
    discrepancy: Option<f64>,
}

impl Example<'_> {
    fn input(&self) -> Vec<f32> {
        self.witness.input(&self.case.plan.input(self.case.job.image))
    }
}

pub struct Exporter<'a> {
    pub plan: &'a Plan,
    pub snapshot: &'a Snapshot,
    pub folder: Folder,
    /// The most jobs of one variant.
    pub limit: usize,
}

impl<'a> Exporter<'a> {
    /// Writes the witnesses of a variant's worst failures, or that of its worst job if none fails.
    pub async fn export(&self, reader: &mut Reader, ranked: &Ranked) -> Result<Option<Exported>> {
        let examples = self.examples(reader, ranked.jobs.iter().copied(), self.limit).await?;
        if examples.is_empty() {
            return Ok(None);
        }
        let (plan, folder, stem) = (self.plan, &self.folder, folder::stem(self.plan, ranked.variant));
        let shape = plan.dataset.shape();
        let dimensions = &[shape.channels, shape.height, shape.width][..if shape.pixels() == 1 { 1 } else { 3 }];
        let target = |example: &Example| {
            let trace = Trace::new(&plan.original.graph, &example.input());
            compared(trace.output(), example.case.variant().require.outputs).iter().map(|&value| value as f32).collect()
        };
        let classes = [plan.original.graph.output_count()];
        let arrays = [
            folder.save(&format!("{stem}.inputs.npy"), |path| stack(path, &examples, dimensions, Example::input))?,
            folder.save(&format!("{stem}.targets.npy"), |path| stack(path, &examples, &classes, target))?,
            folder.save(&format!("{stem}.csv"), |path| index(path, &examples))?,
        ];
        let pictures = self.pictures(reader, ranked, &stem).await?;
        Ok(Some(Exported { count: examples.len(), arrays, pictures }))
    }

    async fn examples(
        &self,
        reader: &mut Reader,
        jobs: impl Iterator<Item = usize>,
        limit: usize,
    ) -> Result<Vec<Example<'a>>> {
        let mut examples = Vec::new();
        for (place, job) in worst_jobs(self.snapshot, jobs, limit).into_iter().enumerate() {
            let case = Case::new(self.plan, self.snapshot, job);
            if place > 0 && case.verdict() != Some(Verdict::Fail) {
                break;
            }
            let Some(outcome) = reader.outcome(job).await? else { continue };
            let discrepancy = Some(outcome.witnessed_discrepancy);
            examples.push(Example { case, witness: outcome.witness, discrepancy });
            if let Agreement::Refuted { witness, .. } = outcome.agreement
                && case.variant().require.same_class
            {
                examples.push(Example { case, witness, discrepancy: None });
            }
        }
        Ok(examples)
    }

    /// Only a witness of a `levels` region is an image that a file holds exactly.
    async fn pictures(&self, reader: &mut Reader, ranked: &Ranked, stem: &str) -> Result<Vec<(usize, String)>> {
        let (plan, shape) = (self.plan, self.plan.dataset.shape());
        let colours = [ColorType::L8, ColorType::La8, ColorType::Rgb8, ColorType::Rgba8].get(shape.channels - 1);
        let (Some(normalisation), Some(&colours)) = (&plan.campaign.input, colours) else { return Ok(Vec::new()) };
        let has_levels =
            |job: &usize| matches!(plan.regions[self.snapshot.listing.jobs[*job].region].extent, Extent::Levels(_));
        let examples = self.examples(reader, ranked.jobs.iter().copied().filter(has_levels), self.limit.min(PICTURES));
        let save = |(place, example): (usize, Example)| {
            let mut pixels = vec![0; shape.len()];
            for (planar, value) in example.input().into_iter().enumerate() {
                pixels[shape.stored_index(planar)] = normalisation.pixel(planar / shape.pixels(), value);
            }
            let image = example.case.job.image;
            let file = format!("{stem}.{place}.image-{image}.{}.png", slug(&example.case.patch().name));
            let encode =
                |path: &Path| Ok(image::save_buffer(path, &pixels, shape.width as u32, shape.height as u32, colours)?);
            Ok((image, self.folder.save(&file, encode)?))
        };
        (1..).zip(examples.await?).map(save).collect()
    }
}

/// Writes an array with one row of these dimensions for each example.
fn stack<'a>(
    path: &Path,
    examples: &[Example<'a>],
    dimensions: &[usize],
    row: impl Fn(&Example<'a>) -> Vec<f32> + Sync,
) -> Result<()> {
    let shape: Vec<u64> = [examples.len()].iter().chain(dimensions).map(|&size| size as u64).collect();
    let file = BufWriter::new(File::create(path)?);
    let mut writer: NpyWriter<f32, _> = WriteOptions::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
    for batch in examples.chunks(BATCH) {
        writer.extend(batch.par_iter().map(&row).collect::<Vec<_>>().concat())?;
    }
    Ok(writer.finish()?)
}

/// Says which job each row of the arrays is from.
fn index(path: &Path, examples: &[Example]) -> Result<()> {
    let mut writer = csv::Writer::from_path(path)?;
    writer.write_record(["row", "image", "label", "label_name", "region", "verdict", "shows", "discrepancy"])?;
    for (row, Example { case, discrepancy, .. }) in examples.iter().enumerate() {
        let (image, region) = (case.job.image, spreadsheet(&case.patch().name));
        let (label, name) =
            (case.plan.dataset.label(image), case.plan.label_name(image).map(|name| spreadsheet(&name)));
        let shows = if discrepancy.is_some() { "discrepancy" } else { "class" };
        writer.serialize((row, image, label, name, region, case.verdict(), shows, discrepancy))?;
    }
    Ok(writer.flush()?)
}
