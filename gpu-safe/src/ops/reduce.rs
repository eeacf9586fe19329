//! Reductions on a stream.

use super::kernels::Reducer;
use super::{Number, ReduceOp};
use crate::backend::Scalar;
use crate::error::Result;
use crate::memory::{BufferOptions, Readable, SliceMut, Span, Writable};
use crate::stream::Stream;

impl Stream {
    /// Sets each element of `dst` to `op` of itself and the same element of `src`, which must be as
    /// long. Returns at once.
    ///
    /// Either may be a slice at any offset, and nothing is copied. Floats round to nearest, ties to
    /// even. The first reduction of a type in a context loads its kernels, which
    /// [`Reduction::new`](crate::Reduction::new) can do ahead of time.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the lengths differ, `op` is bitwise and
    /// `T` is a float, a slice does not start at a multiple of `T`'s size, or wrapped memory's
    /// flags forbid a kernel's access; [`WrongContext`](crate::ErrorKind::WrongContext) if a slice
    /// is of another context; [`Unsupported`](crate::ErrorKind::Unsupported) for `f64` on a device
    /// without [`Feature::F64`](crate::Feature::F64); [`Build`](crate::ErrorKind::Build) if the
    /// driver refuses the built-in kernels.
    ///
    /// # Examples
    ///
    /// ```
    /// use gpu_safe::ReduceOp;
    /// # let stream = gpu_safe::Context::global()?.stream()?;
    ///
    /// let (mut totals, more) = (stream.upload(&[1u8, 2, 250])?, stream.upload(&[10u8, 10])?);
    /// stream.reduce_into(ReduceOp::Sum, totals.slice_mut(1..)?, &more)?;
    /// assert_eq!(stream.download(&totals)?, [1, 12, 4]);
    /// # Ok::<(), gpu_safe::Error>(())
    /// ```
    pub fn reduce_into<'d, 's, T: Number>(
        &self,
        op: ReduceOp,
        dst: impl Into<SliceMut<'d, T>>,
        src: impl Readable<'s, T>,
    ) -> Result<()> {
        self.reduce_spans_into(op, T::SEALED_KIND.0, dst.into().bytes(), src.span())
    }

    /// As `reduce_into`, untyped. The caller ensures that `scalar` is that of a [`Number`], and
    /// that the spans hold whole, initialised elements. Everything else is
    /// checked here.
    pub(crate) fn reduce_spans_into(
        &self,
        op: ReduceOp,
        scalar: Scalar,
        dst: Span<'_>,
        src: Span<'_>,
    ) -> Result<()> {
        Reducer::new(self.context(), op, scalar)?.combine(self, dst, src)
    }

    /// Reduces all elements of `src` to one value. Blocks as [`download`](Self::download) does.
    ///
    /// Elements are combined in a tree whose shape depends on their number, so on one device the
    /// same elements give the same bits in every run, wherever they lie in memory. `f16` and `bf16`
    /// are accumulated in `f32` and rounded once. Integers wrap in their own type.
    ///
    /// | Operation | With no elements |
    /// |---|---|
    /// | `Sum`, `BitOr`, `BitXor` | zero |
    /// | `Product` | one |
    /// | `Min` | the type's greatest value, or infinity |
    /// | `Max` | the type's least value, or minus infinity |
    /// | `BitAnd` | all bits set |
    ///
    /// # Errors
    ///
    /// As for [`reduce_into`](Self::reduce_into); also
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on a stream that is recording a graph, and
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the temporary results do not fit.
    ///
    /// # Examples
    ///
    /// ```
    /// use gpu_safe::ReduceOp;
    /// # let stream = gpu_safe::Context::global()?.stream()?;
    ///
    /// let x = stream.upload(&[1.5f32, -4.0, 2.0])?;
    /// assert_eq!(stream.reduce(ReduceOp::Sum, &x)?, -0.5);
    /// assert_eq!(stream.reduce(ReduceOp::Max, x.slice(..0)?)?, f32::NEG_INFINITY);
    /// # Ok::<(), gpu_safe::Error>(())
    /// ```
    #[doc(alias = "sum", alias = "fold")]
    pub fn reduce<'a, T: Number>(&self, op: ReduceOp, src: impl Readable<'a, T>) -> Result<T> {
        let mut value = T::zeroed();
        self.reduce_to_host(
            op,
            T::SEALED_KIND.0,
            bytemuck::bytes_of_mut(&mut value),
            src.span(),
        )
        .map(|()| value)
    }

    fn reduce_to_host(
        &self,
        op: ReduceOp,
        scalar: Scalar,
        host: &mut [u8],
        src: Span<'_>,
    ) -> Result<()> {
        self.ensure_not_recording("reducing to a value on the host")?;
        let reducer = Reducer::new(self.context(), op, scalar)?;
        let result = self.allocate(host.len(), BufferOptions::new())?;
        reducer.fold(self, Span::whole(&result), src)?;
        self.read_bytes(host, Span::whole(&result))
    }

    /// As [`reduce`](Self::reduce), but the value overwrites `dst`, which is one element of device
    /// memory. It returns at once, and can be recorded in a [`Graph`](crate::Graph).
    ///
    /// # Errors
    ///
    /// As for [`reduce_into`](Self::reduce_into), except that `dst` must have one element; also
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the temporary results do not fit.
    ///
    /// # Examples
    ///
    /// ```
    /// use gpu_safe::ReduceOp;
    /// # let stream = gpu_safe::Context::global()?.stream()?;
    ///
    /// let (x, mut range) = (stream.upload(&[3, -7, 5])?, stream.zeros::<i32>(2)?);
    /// stream.reduce_to_element(ReduceOp::Min, range.slice_mut(..1)?, &x)?;
    /// stream.reduce_to_element(ReduceOp::Max, range.slice_mut(1..)?, &x)?;
    /// assert_eq!(stream.download(&range)?, [-7, 5]);
    /// # Ok::<(), gpu_safe::Error>(())
    /// ```
    pub fn reduce_to_element<'d, 's, T: Number>(
        &self,
        op: ReduceOp,
        dst: impl Writable<'d, T>,
        src: impl Readable<'s, T>,
    ) -> Result<()> {
        Reducer::new(self.context(), op, T::SEALED_KIND.0)?.fold(self, dst.span(), src.span())
    }
}
