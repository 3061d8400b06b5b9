//! Checks of single values that several tables share.

use std::collections::HashSet;

use anyhow::Result;

use crate::campaign::document::Document;

impl Document {
    pub(super) fn amount(&self, key: &str, value: Option<f64>) -> Result<Option<f64>> {
        let name = key.rsplit('.').next().unwrap_or(key);
        let is_valid = value.is_none_or(|value| value >= 0.0 && value.is_finite());
        self.ensure(is_valid, key, format_args!("`{name}` must be a finite number from 0 up"))?;
        Ok(value)
    }

    pub(super) fn tuple<T: Copy, const N: usize>(
        &self,
        key: &str,
        list: Option<&[T]>,
        form: &str,
    ) -> Result<Option<[T; N]>> {
        list.map(|list| list.try_into().map_err(|_| self.error(key, format_args!("expected {form}")))).transpose()
    }

    pub(super) fn sample(&self, table: &str, size: Option<usize>, seed: Option<u64>) -> Result<(Option<usize>, u64)> {
        self.ensure(size != Some(0), &format!("{table}.sample"), "a sample needs a size of at least 1")?;
        self.ensure(size.is_some() || seed.is_none(), &format!("{table}.seed"), "`seed` needs a `sample`")?;
        Ok((size, seed.unwrap_or(0)))
    }

    pub(super) fn unique_name(&self, key: &str, name: String, taken: &mut HashSet<String>) -> Result<String> {
        self.ensure(!name.trim().is_empty(), key, "the name is empty")?;
        self.ensure(taken.insert(name.clone()), key, format_args!("`{name}` is there twice; names must differ"))?;
        Ok(name)
    }
}
