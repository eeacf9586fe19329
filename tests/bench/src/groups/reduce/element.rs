//! Random elements of each type, and their arithmetic on the host.

use std::fmt::Debug;

use gpu_safe::Number;
use half::{bf16, f16};

pub(super) trait Element: Number + PartialOrd + Debug {
    const NAME: &str;

    /// Any integer, or a float from -1 to 1.
    fn from_random(word: u32) -> Self;
    fn plus(self, other: Self) -> Self;
    /// Whether it is the sum of `elements`, each with the number of times that it occurs.
    fn is_sum_of(self, elements: impl Iterator<Item = (Self, usize)>) -> bool;

    fn greater(self, other: Self) -> Self {
        if other > self { other } else { self }
    }
}

macro_rules! integers {
    ($($int:ident),*) => {$(
        impl Element for $int {
            const NAME: &str = stringify!($int);

            fn from_random(word: u32) -> Self {
                u64::from(word).wrapping_mul(0x9e37_79b9_7f4a_7c15) as Self
            }

            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            fn is_sum_of(self, elements: impl Iterator<Item = (Self, usize)>) -> bool {
                self == elements.fold(0, |sum: Self, (element, times)| sum.plus(element.wrapping_mul(times as Self)))
            }
        }
    )*};
}

integers!(u8, i8, u16, i16, u32, i32, u64, i64);

macro_rules! floats {
    ($($float:ident: $round:expr;)*) => {$(
        impl Element for $float {
            const NAME: &str = stringify!($float);

            fn from_random(word: u32) -> Self {
                $round((word as i32 >> 9) as f32 / (1 << 22) as f32)
            }

            fn plus(self, other: Self) -> Self {
                self + other
            }

            fn is_sum_of(self, elements: impl Iterator<Item = (Self, usize)>) -> bool {
                let exact: f64 = elements.map(|(element, times)| f64::from(element) * times as f64).sum();
                let allowed = 0.1 + exact.abs() * f64::from(Self::EPSILON).max(1e-5);
                // An f16 may be right to be infinite.
                self == $round(exact as f32) || (f64::from(self) - exact).abs() <= allowed
            }
        }
    )*};
}

floats! {
    f16: f16::from_f32;
    bf16: bf16::from_f32;
    f32: f32::from;
    f64: f64::from;
}
