//! The operators that mark a whole family of models as unsupported.

use anyhow::{Result, bail};

/// A reader asks this of every operator first, so that a transformer is refused as one, and not for
/// whichever lesser operator comes first in it. The name may be in any format's spelling.
pub fn ensure_supported_family(operator: &str) -> Result<()> {
    const FAMILIES: [(&str, &[&str]); 2] =
        [("attention", &["attention", "batchmatmul"]), ("layer norm", &["layernorm", "rmsnorm", "squareddifference"])];
    let name = operator.replace('_', "").to_ascii_lowercase();
    match FAMILIES.iter().find(|(_, marks)| marks.iter().any(|mark| name.contains(mark))) {
        Some((family, _)) => bail!("the operator {operator} is not supported: models with {family} cannot be audited"),
        None => Ok(()),
    }
}
