//! Witnesses as arrays for fine-tuning, and as pictures where a file can hold them.

use std::{fs::File, io::BufWriter, path::Path};

use anyhow::{Context, Result};
use image::{ColorType, ImageEncoder, codecs::png::PngEncoder};
use npyz::{NpyWriter, WriteOptions, WriterBuilder};
use rayon::prelude::*;

use super::{
    folder::{self, Folder},
    markup::{slug, spreadsheet},
    ranking::Ranked,
};
use crate::{
    analysis::{Agreement, Verdict, explain::compared},
    campaign::Plan,
    eval::Trace,
    present::{Case, Picture, has_whole_pixels, worst_jobs},
    store::{Reader, Snapshot},
};

/// The most pictures of one variant.
const PICTURES: usize = 4;
/// The most input values that are held at once, unless one job for each thread has more.
const VALUES_AT_ONCE: usize = 1 << 18;

/// Links to one variant's files.
pub struct Exported {
    pub count: usize,
    /// The inputs, the targets and the index.
    pub arrays: [String; 3],
    /// Each with its image's number.
    pub pictures: Vec<(usize, String)>,
}

/// A witness that is yet to be read.
#[derive(Clone, Copy)]
enum Wanted {
    Discrepancy(usize),
    ClassChange(usize),
}

struct Example<'a> {
    case: Case<'a>,
    input: Vec<f32>,
    /// How it differs from the image.
    description: String,
    /// The discrepancy that it shows, or none if it shows a change of class.
    discrepancy: Option<f64>,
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
        let wanted = self.choose(ranked.jobs.iter().copied(), self.limit);
        if wanted.is_empty() {
            return Ok(None);
        }
        let stem = folder::stem(self.plan, ranked.variant);
        let files = ["inputs.npy", "targets.npy", "csv"].map(|ending| format!("{stem}.{ending}"));
        let written = self.write_arrays(reader, &wanted, &files).await;
        written
            .with_context(|| format!("cannot write the witnesses of {stem}, so any earlier report stays as it was"))?;
        let pictures = self.pictures(reader, ranked, &stem).await?;
        Ok(Some(Exported { count: wanted.len(), arrays: files.map(|file| self.folder.link(&file)), pictures }))
    }

    fn choose(&self, jobs: impl Iterator<Item = usize>, limit: usize) -> Vec<Wanted> {
        let mut wanted = Vec::new();
        for job in worst_jobs(self.snapshot, jobs, limit) {
            let case = Case::new(self.plan, self.snapshot, job);
            if !wanted.is_empty() && case.verdict() != Some(Verdict::Fail) {
                break;
            }
            let has_class_change = case.summary().is_some_and(|summary| summary.same_class == Some(false));
            wanted.push(Wanted::Discrepancy(job));
            wanted.extend((has_class_change && case.variant().require.same_class).then_some(Wanted::ClassChange(job)));
        }
        wanted
    }

    async fn read(&self, reader: &mut Reader, wanted: Wanted) -> Result<Example<'a>> {
        let (Wanted::Discrepancy(job) | Wanted::ClassChange(job)) = wanted;
        let case = Case::new(self.plan, self.snapshot, job);
        let outcome = reader.outcome(job).await?.with_context(|| format!("the result has gone: {}", case.title()))?;
        let (witness, discrepancy) = match (wanted, &outcome.agreement) {
            (Wanted::ClassChange(_), Agreement::Refuted { witness, .. }) => (witness, None),
            _ => (&outcome.witness, Some(outcome.witnessed_discrepancy)),
        };
        let image = case.image()?;
        Ok(Example {
            case,
            input: case.input_at(&image, witness),
            description: case.describe(&image, witness),
            discrepancy,
        })
    }

    /// The index says which job each row of the arrays is from.
    async fn write_arrays(&self, reader: &mut Reader, wanted: &[Wanted], files: &[String; 3]) -> Result<()> {
        let (plan, shape) = (self.plan, self.plan.dataset.shape());
        let [inputs, targets, index] = files.each_ref().map(|file| self.folder.path(file));
        let dimensions = &[shape.channels, shape.height, shape.width][..if shape.pixels() == 1 { 1 } else { 3 }];
        let mut inputs = begin_array(&inputs, wanted.len(), dimensions)?;
        let mut targets = begin_array(&targets, wanted.len(), &[plan.original.graph.output_count()])?;
        let mut index = csv::Writer::from_path(index)?;
        index.write_record("row,image,label,label_name,region,verdict,shows,discrepancy,witness".split(','))?;
        let target = |example: &Example| {
            let trace = Trace::new(&plan.original.graph, &example.input);
            compared(trace.output(), example.case.variant().require.outputs)
        };
        let mut rows = 0..;
        for batch in wanted.chunks((VALUES_AT_ONCE / shape.len()).max(rayon::current_num_threads())) {
            let mut examples = Vec::new();
            for &wanted in batch {
                examples.push(self.read(reader, wanted).await?);
            }
            let outputs = examples.par_iter().map(target).collect::<Vec<_>>().concat();
            targets.extend(outputs.into_iter().map(|output| output as f32))?;
            for (Example { case, input, description, discrepancy }, row) in examples.into_iter().zip(&mut rows) {
                let (image, region) = (case.job.image, spreadsheet(&case.patch().name));
                let (label, name) = (plan.dataset.label(image), plan.label_name(image).map(|name| spreadsheet(&name)));
                let (shows, witness) =
                    (if discrepancy.is_some() { "discrepancy" } else { "class" }, spreadsheet(&description));
                index.serialize((row, image, label, name, region, case.verdict(), shows, discrepancy, witness))?;
                inputs.extend(input)?;
            }
        }
        Ok(inputs.finish().and(targets.finish()).and(index.flush())?)
    }

    /// Of the regions whose witnesses a file holds exactly.
    async fn pictures(&self, reader: &mut Reader, ranked: &Ranked, stem: &str) -> Result<Vec<(usize, String)>> {
        let (plan, shape) = (self.plan, self.plan.dataset.shape());
        let colours = [ColorType::L8, ColorType::La8, ColorType::Rgb8, ColorType::Rgba8].get(shape.channels - 1);
        let Some(&colours) = colours.filter(|_| plan.dataset.is_8_bit()) else { return Ok(Vec::new()) };
        let is_exact = |job: &usize| has_whole_pixels(&plan.regions[self.snapshot.listing.jobs[*job].region]);
        let mut links = Vec::new();
        for (place, wanted) in
            (1..).zip(self.choose(ranked.jobs.iter().copied().filter(is_exact), self.limit.min(PICTURES)))
        {
            let Example { case, input, .. } = self.read(reader, wanted).await?;
            let mut pixels = vec![0; shape.len()];
            for (planar, pixel) in Picture::of(plan, &input).pixels.into_iter().enumerate() {
                pixels[shape.stored_index(planar)] = pixel;
            }
            let file = format!("{stem}.{place}.image-{}.{}.png", case.job.image, slug(&case.patch().name));
            links
                .push((case.job.image, self.folder.save(&file, &png(&pixels, [shape.height, shape.width], colours)?)?));
        }
        Ok(links)
    }
}

fn png(pixels: &[u8], [height, width]: [usize; 2], colours: ColorType) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    PngEncoder::new(&mut bytes).write_image(pixels, width as u32, height as u32, colours.into())?;
    Ok(bytes)
}

/// A PNG file for a page, on which a small picture is enlarged a whole number of times.
pub fn enlarged(picture: &Picture) -> Result<Vec<u8>> {
    const SIDE: usize = 160;
    let sides = [picture.shape.height, picture.shape.width];
    let size = sides.map(|side| side * (SIDE / sides[0].max(sides[1])).max(1));
    let dots = (0..size[0]).flat_map(|row| (0..size[1]).map(move |column| [row, column]));
    png(&dots.flat_map(|dot| picture.colour(dot, size)).collect::<Vec<_>>(), size, ColorType::Rgb8)
}

/// An array of `rows`, each of these dimensions.
fn begin_array(path: &Path, rows: usize, dimensions: &[usize]) -> Result<NpyWriter<f32, BufWriter<File>>> {
    let shape: Vec<u64> = [rows].iter().chain(dimensions).map(|&size| size as u64).collect();
    Ok(WriteOptions::new().default_dtype().shape(&shape).writer(BufWriter::new(File::create(path)?)).begin_nd()?)
}
