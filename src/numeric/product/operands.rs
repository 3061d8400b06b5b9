//! What a product is made of.

use crate::numeric::kernel::Rows;

/// `out[targets[i]] += Σⱼ left[i, j] · right[j]`, on the first `width` entries of each row.
///
/// Each sum is formed in the order of `j` and then added, whatever the product's shape. So the
/// other rows of `left`, and terms that are zero, do not change it by a bit.
#[derive(Clone, Copy)]
pub struct Product<'a, T> {
    pub left: &'a [f64],
    /// The steps in `left` for `i` and for `j`.
    pub left_steps: (usize, usize),
    pub right: Rows<'a, T>,
    pub targets: &'a [u32],
    pub width: usize,
}
