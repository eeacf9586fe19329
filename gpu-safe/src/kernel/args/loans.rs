//! Memory that work of another library uses.
#![allow(unreachable_pub, reason = "sealed traits")]

use bytemuck::Pod;

use super::lower::{Lower, Lowered, Value};
use crate::backend::Place;
use crate::error::Result;
use crate::memory::{Access, Buffer, Frozen, GrowableBuffer, SharedBuffer, Slice, SliceMut};
use crate::stream::Stream;

/// An argument that stands for device memory.
pub trait Loan: Lower {}

impl<T: Pod> Loan for &Buffer<T> {}
impl<T: Pod> Loan for &Frozen<T> {}
impl<T: Pod> Loan for &SharedBuffer<T> {}
impl<T: Pod> Loan for &GrowableBuffer<T> {}
impl<T: 'static> Loan for &mut GrowableBuffer<T> {}
impl<T: Pod> Loan for Slice<'_, T> {}
impl<T: Pod> Loan for &Slice<'_, T> {}
impl<T: Pod> Loan for &SliceMut<'_, T> {}
impl<T: 'static> Loan for &mut Buffer<T> {}
impl<T: 'static> Loan for SliceMut<'_, T> {}
impl<T: 'static> Loan for &mut SliceMut<'_, T> {}

pub trait LowerLoans<const N: usize> {
    fn lower_loans(&self) -> [Lowered<'_>; N];
}

/// The memory that another library's work uses: a tuple of up to 12 borrowed buffers, slices or
/// images. What is borrowed mutably may be written.
#[diagnostic::on_unimplemented(
    note = "memory is lent in a tuple, also a single buffer: `(&mut x,)`"
)]
pub trait Loans<const N: usize>: LowerLoans<N> {}

macro_rules! loans {
    ($($count:literal: $($A:ident $at:tt)*;)*) => {$(
        impl<$($A: Loan),*> Loans<$count> for ($($A,)*) {}

        impl<$($A: Loan),*> LowerLoans<$count> for ($($A,)*) {
            #[inline]
            fn lower_loans(&self) -> [Lowered<'_>; $count] {
                [$(self.$at.lower()),*]
            }
        }
    )*};
}

loans! {
    0:;
    1: A 0;
    2: A 0 B 1;
    3: A 0 B 1 C 2;
    4: A 0 B 1 C 2 D 3;
    5: A 0 B 1 C 2 D 3 E 4;
    6: A 0 B 1 C 2 D 3 E 4 F 5;
    7: A 0 B 1 C 2 D 3 E 4 F 5 G 6;
    8: A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7;
    9: A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8;
    10: A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9;
    11: A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10;
    12: A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11;
}

#[inline]
pub(crate) fn accesses_of<const N: usize>(loans: &impl Loans<N>) -> [Access<'_>; N] {
    loans.lower_loans().map(|loan| match loan.value {
        Value::Memory(access) | Value::Object { access, .. } => access,
        Value::Bytes(_) | Value::Shared { .. } | Value::Sampler(_) => {
            unreachable!("a `Loan` is memory")
        }
    })
}

/// Null for a loan that is empty.
#[inline]
pub(crate) fn place_of(access: Access<'_>) -> Place {
    if access.span.bytes() == 0 {
        Place::NULL
    } else {
        access.span.place()
    }
}

impl Stream {
    /// See [`lend`](Self::lend). `work` is given the place of each loan, which is null if it is
    /// empty.
    #[inline]
    pub(crate) fn lend_all<const N: usize, R>(
        &self,
        loans: impl Loans<N>,
        work: impl FnOnce([Place; N]) -> Result<R>,
    ) -> Result<R> {
        let accesses = accesses_of(&loans);
        self.lend(&accesses, || work(accesses.map(place_of)))
    }
}
