//! One task's part of a campaign.

use std::{fmt, path::Path, str::FromStr};

use anyhow::{Context, Error, Result, ensure};

use crate::store::{self, Listing};

/// Every `count`th selected image, with all its regions and variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// From 0.
    pub index: usize,
    pub count: usize,
}

impl Shard {
    /// The shard of this task of a Slurm array, if it is one. `variable` reads the environment.
    ///
    /// Slurm tells a task only of the array as submitted. So one that looks like part of an array,
    /// submitted again, is refused: its few tasks would share the whole campaign among them.
    pub fn of_slurm_array(variable: impl Fn(&str) -> Option<String>, output: &Path) -> Result<Option<Self>> {
        let read = |suffix: &str| {
            let name = format!("SLURM_ARRAY_TASK_{suffix}");
            let value = variable(&name).filter(|value| !value.is_empty());
            value.map(|value| value.parse::<usize>().with_context(|| format!("{name} is `{value}`"))).transpose()
        };
        let Some(index) = read("ID")? else { return Ok(None) };
        let count = read("COUNT")?.context("SLURM_ARRAY_TASK_ID is set, but not _COUNT: give --shard I/N")?;
        // N different numbers of which the last is N-1 are those from 0.
        let is_whole = count > 1 && index < count && read("MAX")?.is_none_or(|last| last + 1 == count);
        ensure!(
            is_whole && read("MIN")?.is_none_or(|first| first == 0),
            "the Slurm array is not the tasks 0 to N-1 of two or more shards, so task {index} cannot tell its part of \
             the campaign: submit the whole array, in which finished shards end at once, or give --shard I/N"
        );
        let most = store::shard_counts_in(output).into_iter().fold(count, usize::max);
        ensure!(
            most == count,
            "the Slurm array has {count} tasks, but {} holds the results of {most} shards: submit the whole array, \
             in which finished shards end at once, or give --shard I/N",
            output.display()
        );
        Ok(Some(Self { index, count }))
    }

    pub(super) fn select(self, whole: &Listing) -> Listing {
        let mut listing = whole.clone();
        listing.jobs.retain(|job| job.image % self.count == self.index);
        listing.jobs.shrink_to_fit();
        listing
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let (index, count) = numbers.context("write a shard as I/N, such as 0/4")?;
        ensure!(index < count, "shards are numbered from 0, so I must be less than N");
        Ok(Self { index, count })
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of the task with this number in an array of these.
    fn of_array(task: usize, tasks: &[usize], output: &Path) -> Result<Option<Shard>> {
        let values = [("ID", task), ("COUNT", tasks.len()), ("MIN", tasks[0]), ("MAX", tasks[tasks.len() - 1])];
        Shard::of_slurm_array(|name| Some(values.iter().find(|(end, _)| name.ends_with(end))?.1.to_string()), output)
    }

    #[test]
    fn only_a_whole_slurm_array_gives_shards() {
        let output = Path::new("nowhere");
        assert_eq!(Shard::of_slurm_array(|_| None, output).unwrap(), None);
        assert_eq!(of_array(2, &[0, 1, 2, 3], output).unwrap(), Some(Shard { index: 2, count: 4 }));
        for tasks in [&[2][..], &[0], &[2, 3], &[1, 2, 3], &[0, 2], &[0, 1, 7]] {
            assert!(of_array(tasks[0], tasks, output).unwrap_err().to_string().contains("--shard"), "{tasks:?}");
        }
    }

    #[test]
    fn the_first_tasks_of_an_earlier_array_are_no_whole_one() {
        let output = tempfile::tempdir().unwrap();
        std::fs::write(output.path().join(store::shard_database(3, 4)), "").unwrap();
        assert!(of_array(1, &[0, 1], output.path()).unwrap_err().to_string().contains("4 shards"));
        assert!(of_array(1, &[0, 1, 2, 3], output.path()).is_ok());
    }

    #[test]
    fn a_shard_is_written_from_zero() {
        assert_eq!("3/4".parse::<Shard>().unwrap(), Shard { index: 3, count: 4 });
        assert!(["4/4", "0/0", "1", "-1/4", "a/b"].iter().all(|text| text.parse::<Shard>().is_err()));
    }
}
