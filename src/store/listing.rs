//! A campaign's jobs by name, with their keys.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use serde::Serialize;
use sha2::{Digest, Sha256};
use sqlx::{Connection, QueryBuilder, Row, Sqlite, SqliteConnection, query_builder::Separated, sqlite::SqliteRow};

use super::row;
use crate::{
    analysis::Requirement,
    campaign::{Job, Key, Plan},
};

/// The database keeps the listing of its last run, so that it can be read without the campaign.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    pub original_file: String,
    pub variants: Vec<VariantEntry>,
    pub regions: Vec<String>,
    pub images: Vec<ImageEntry>,
    /// Class names, if the images came with any.
    pub classes: Vec<String>,
    /// In the order image, region, variant: the variant moves fastest.
    pub jobs: Vec<JobEntry>,
}

/// One variant under one engine.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct VariantEntry {
    pub name: String,
    /// The name, with the engine where the variant lists several.
    pub label: String,
    pub engine: Option<String>,
    pub file: String,
    pub require: Requirement,
    /// The share of images that must pass, if not all.
    pub share: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ImageEntry {
    /// Its index in the source.
    pub number: usize,
    pub label: Option<usize>,
}

/// Positions in the listing's `images`, `regions` and `variants`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobEntry {
    pub image: usize,
    pub region: usize,
    pub variant: usize,
    pub key: Key,
}

impl Listing {
    /// Its jobs are in the plan's order.
    pub fn of(plan: &Plan) -> Self {
        let variants = plan.variants.iter().zip(&plan.campaign.variants).map(|(variant, entry)| VariantEntry {
            name: variant.name.clone(),
            label: variant.label.clone(),
            engine: variant.engine().map(|engine| engine.name().into()),
            file: entry.model.spec.file.display().to_string(),
            require: variant.require,
            share: variant.share,
        });
        let jobs = plan.jobs().zip(plan.keys()).enumerate().map(|(number, (Job { region, variant, .. }, key))| {
            JobEntry { image: number / plan.jobs_per_image(), region, variant, key }
        });
        Self {
            original_file: plan.campaign.original.spec.file.display().to_string(),
            variants: variants.collect(),
            regions: plan.regions.iter().map(|patch| patch.name.clone()).collect(),
            images: plan
                .images
                .iter()
                .map(|&number| ImageEntry { number, label: plan.dataset.label(number) })
                .collect(),
            classes: plan.dataset.class_names().to_vec(),
            jobs: jobs.collect(),
        }
    }

    /// The job as its plan names it.
    pub fn job(&self, job: usize) -> Job {
        let JobEntry { image, region, variant, .. } = self.jobs[job];
        Job { image: self.images[image].number, region, variant }
    }

    /// Such as `qat, image 7, corner`.
    pub fn title(&self, job: usize) -> String {
        let Job { image, region, variant } = self.job(job);
        format!("{}, image {image}, {}", self.variants[variant].label, self.regions[region])
    }

    pub fn requirement(&self, job: usize) -> &Requirement {
        &self.variants[self.jobs[job].variant].require
    }

    /// The jobs of each key. Copies of an image or of a variant share one.
    pub fn jobs_by_key(&self) -> HashMap<Key, Vec<usize>> {
        let mut jobs = HashMap::<_, Vec<_>>::with_capacity(self.jobs.len());
        self.jobs.iter().enumerate().for_each(|(index, job)| jobs.entry(job.key).or_default().push(index));
        jobs
    }

    /// Equal for campaigns that ask the same questions, whatever their names, order and thresholds.
    pub(super) fn fingerprint(&self) -> Vec<u8> {
        let mut keys: Vec<_> = self.jobs.iter().map(|job| job.key.0).collect();
        keys.sort_unstable();
        keys.dedup();
        keys.iter().fold(Sha256::new(), Sha256::chain_update).finalize().to_vec()
    }

    /// Equal only for equal listings.
    fn digest(&self) -> Result<Vec<u8>> {
        let names = (&self.original_file, &self.variants, &self.regions, &self.images, &self.classes);
        let hasher = Sha256::new_with_prefix(postcard::to_stdvec(&names)?);
        Ok(self.jobs.iter().fold(hasher, |hasher, job| hasher.chain_update(job.key.0)).finalize().to_vec())
    }

    pub(super) async fn stored_fingerprint(connection: &mut SqliteConnection) -> Result<Option<Vec<u8>>> {
        Ok(sqlx::query_scalar("SELECT fingerprint FROM campaign").fetch_optional(connection).await?)
    }

    /// Empty if no run has got as far as storing one.
    pub(super) async fn read(connection: &mut SqliteConnection) -> Result<Self> {
        let mut transaction = connection.begin().await?;
        let connection = &mut *transaction;
        let position = |row: &SqliteRow, column: usize| row.try_get::<u64, _>(column).map(|value| value as usize);
        let text = |row: &SqliteRow| Ok(row.try_get::<String, _>(0)?);
        let variant = |row: &SqliteRow| {
            let (max_discrepancy, same_class, margin) = (row.try_get(4)?, row.try_get(5)?, row.try_get(9)?);
            let require =
                Requirement { max_discrepancy, same_class, margin, outputs: row::from_word(row.try_get(6)?)? };
            let (name, engine, file) = (row.try_get(1)?, row.try_get(2)?, row.try_get(3)?);
            Ok(VariantEntry { name, label: row.try_get(8)?, engine, file, require, share: row.try_get(7)? })
        };
        let image = |row: &SqliteRow| {
            let label = row.try_get::<Option<u64>, _>(2)?.map(|label| label as usize);
            Ok(ImageEntry { number: position(row, 1)?, label })
        };
        let job = |row: &SqliteRow| {
            let (image, region, variant) = (position(row, 1)?, position(row, 2)?, position(row, 3)?);
            Ok(JobEntry { image, region, variant, key: row::key(row.try_get(4)?)? })
        };
        let listing = Self {
            original_file: rows(connection, "SELECT original_file FROM campaign", text).await?.concat(),
            variants: rows(connection, "SELECT * FROM variants ORDER BY id", variant).await?,
            regions: rows(connection, "SELECT name FROM regions ORDER BY id", text).await?,
            images: rows(connection, "SELECT * FROM images ORDER BY id", image).await?,
            classes: rows(connection, "SELECT name FROM classes ORDER BY id", text).await?,
            jobs: rows(connection, "SELECT * FROM job_keys ORDER BY id", job).await?,
        };
        transaction.commit().await?;
        let is_listed = |job: &JobEntry| {
            job.image < listing.images.len()
                && job.region < listing.regions.len()
                && job.variant < listing.variants.len()
        };
        ensure!(listing.jobs.iter().all(is_listed), "a job names an image, region or variant that is not listed");
        Ok(listing)
    }

    /// Replaces the stored listing, unless it is this one. The caller holds a transaction.
    pub(super) async fn write(&self, connection: &mut SqliteConnection) -> Result<()> {
        let digest = self.digest()?;
        let unchanged = sqlx::query("SELECT 1 FROM campaign WHERE digest = ?").bind(&digest);
        if unchanged.fetch_optional(&mut *connection).await?.is_some() {
            return Ok(());
        }
        sqlx::query("INSERT OR REPLACE INTO campaign VALUES (0, ?, ?, ?, ?)")
            .bind(self.fingerprint())
            .bind(&digest)
            .bind(&self.original_file)
            .bind(env!("CARGO_PKG_VERSION"))
            .execute(&mut *connection)
            .await?;
        refill(connection, "variants", &self.variants, |values, variant| {
            let require = &variant.require;
            values.push_bind(&variant.name).push_bind(&variant.engine).push_bind(&variant.file);
            values.push_bind(require.max_discrepancy).push_bind(require.same_class);
            values.push_bind(row::to_word(require.outputs).ok()).push_bind(variant.share).push_bind(&variant.label);
            values.push_bind(require.margin);
        })
        .await?;
        for (table, names) in [("regions", &self.regions), ("classes", &self.classes)] {
            refill(connection, table, names, |values, name| _ = values.push_bind(name)).await?;
        }
        refill(connection, "images", &self.images, |values, image| {
            values.push_bind(image.number as i64).push_bind(image.label.map(|label| label as i64));
        })
        .await?;
        refill(connection, "job_keys", &self.jobs, |values, job| {
            values.push_bind(job.image as i64).push_bind(job.region as i64).push_bind(job.variant as i64);
            values.push_bind(&job.key.0[..]);
        })
        .await
    }
}

async fn rows<T>(
    connection: &mut SqliteConnection,
    query: &'static str,
    read: impl Fn(&SqliteRow) -> Result<T>,
) -> Result<Vec<T>> {
    let (mut rows, mut items) = (sqlx::query(query).fetch(connection), Vec::new());
    while let Some(row) = rows.try_next().await? {
        items.push(read(&row)?);
    }
    Ok(items)
}

/// Makes `items` the table's rows, each with its position as its id.
async fn refill<T>(
    connection: &mut SqliteConnection,
    table: &'static str,
    items: &[T],
    bind: impl Fn(&mut Separated<'_, Sqlite, &'static str>, &T),
) -> Result<()> {
    const ROWS_A_STATEMENT: usize = 500;
    QueryBuilder::<Sqlite>::new("DELETE FROM ").push(table).build().execute(&mut *connection).await?;
    for (first, chunk) in (0_i64..).step_by(ROWS_A_STATEMENT).zip(items.chunks(ROWS_A_STATEMENT)) {
        let mut insert = QueryBuilder::<Sqlite>::new(format!("INSERT INTO {table} "));
        insert.push_values((first..).zip(chunk), |mut values, (id, item)| bind(values.push_bind(id), item));
        insert.build().execute(&mut *connection).await?;
    }
    Ok(())
}
