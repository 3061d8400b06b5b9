//! What the fast loops share.

use std::cell::Cell;

/// Compiles a function for each vector instruction set, and picks one at run time.
macro_rules! vectorised {
    ($function:item) => {
        #[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+avx512dq+avx2+fma", "x86_64+avx2+fma"))]
        $function
    };
}
pub(crate) use vectorised;

/// Chosen rows of a row-major matrix.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    pub data: &'a [T],
    pub stride: usize,
    pub chosen: &'a [u32],
}

/// The places of a word's ones, from the lowest up.
#[inline(always)]
pub fn set_bits(mut mask: u64) -> impl Iterator<Item = u32> {
    (0..mask.count_ones()).map(
        #[inline(always)]
        move |_| {
            let lowest = mask.trailing_zeros();
            mask &= mask - 1;
            lowest
        },
    )
}

thread_local! {
    static MULTIPLY_ADDS: Cell<u64> = const { Cell::new(0) };
}

/// The multiply-adds that these kernels have done on this thread, for benchmarks.
pub fn multiply_adds() -> u64 {
    MULTIPLY_ADDS.get()
}

#[inline(always)]
pub(crate) fn count(multiply_adds: usize) {
    MULTIPLY_ADDS.set(MULTIPLY_ADDS.get() + multiply_adds as u64);
}

/// Asks for `count` values from `first` on to be brought into cache. They need not exist.
#[inline(always)]
pub(super) fn prefetch<T>(data: &[T], first: usize, count: usize) {
    for offset in (0..count).step_by(64 / size_of::<T>()) {
        let _address = data.as_ptr().wrapping_add(first + offset);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch is a hint. It reads nothing, and cannot fault at any address.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast())
        };
    }
}
