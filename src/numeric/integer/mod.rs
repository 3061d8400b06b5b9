//! The product of codes and integer weights.

#[cfg(target_arch = "x86_64")]
mod bytes;
mod product;
mod terms;

pub use product::add_integer_rows;
pub use terms::Terms;
