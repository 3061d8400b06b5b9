//! One task's part of a campaign.

use std::{fmt, str::FromStr};

use anyhow::{Context, Error, Result, ensure};

use crate::store::Listing;

/// Every `count`th selected image, with all its regions and variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// From 0.
    pub index: usize,
    pub count: usize,
}

impl Shard {
    /// The shard of this task of a Slurm array, if it is one. `variable` reads the environment.
    pub fn of_slurm_array(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let read = |suffix: &str| {
            let name = format!("SLURM_ARRAY_TASK_{suffix}");
            let value = variable(&name).filter(|value| !value.is_empty());
            value.map(|value| value.parse::<usize>().with_context(|| format!("{name} is `{value}`"))).transpose()
        };
        let Some(id) = read("ID")? else { return Ok(None) };
        let count = read("COUNT")?.context("SLURM_ARRAY_TASK_ID is set, but not _COUNT: give --shard I/N")?;
        let (first, step) = (read("MIN")?.unwrap_or(0), read("STEP")?.unwrap_or(1).max(1));
        let position =
            |id: usize| id.checked_sub(first).filter(|offset| offset % step == 0).map(|offset| offset / step);
        let is_regular = read("MAX")?.is_none_or(|last| position(last) == count.checked_sub(1));
        let index = position(id).filter(|&index| is_regular && index < count);
        let index = index.context("the Slurm array's task numbers are not one even range: give --shard I/N")?;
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

    fn of_array(values: [usize; 5]) -> Result<Option<Shard>> {
        let names = ["ID", "COUNT", "MIN", "MAX", "STEP"];
        Shard::of_slurm_array(|name| Some(values[names.iter().position(|end| name.ends_with(end))?].to_string()))
    }

    #[test]
    fn any_even_slurm_range_gives_shards_from_zero() {
        assert_eq!(Shard::of_slurm_array(|_| None).unwrap(), None);
        for values in [[2, 4, 0, 3, 1], [3, 4, 1, 4, 1], [30, 4, 10, 40, 10]] {
            assert_eq!(of_array(values).unwrap(), Some(Shard { index: 2, count: 4 }));
        }
    }

    #[test]
    fn a_slurm_list_with_gaps_is_refused() {
        assert!(of_array([1, 3, 0, 7, 1]).unwrap_err().to_string().contains("--shard"));
    }

    #[test]
    fn a_shard_is_written_from_zero() {
        assert_eq!("3/4".parse::<Shard>().unwrap(), Shard { index: 3, count: 4 });
        assert!(["4/4", "0/0", "1", "-1/4", "a/b"].iter().all(|text| text.parse::<Shard>().is_err()));
    }
}
