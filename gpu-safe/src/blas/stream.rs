//! Products on a stream.

use super::epilogue::Epilogue;
use super::float::Precision;
use super::gemm::Options;
use super::library::Library;
use super::problem::{Operands, Problem};
use super::{Float, Gemm};
use crate::error::{Result, ensure};
use crate::memory::{Access, KernelAccess, Lends, Readable, SliceMut, Span, Writable};
use crate::stream::Stream;

impl Stream {
    /// Sets `dst` to `activation(alpha * a * b + bias)`, as `gemm` describes it. Returns at once.
    ///
    /// What `dst` held has no effect, so it may be uninitialised. The first product of a kind is
    /// slow, while the library loads or compiles its kernels.
    ///
    /// # Errors
    ///
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if the shapes don't agree, a matrix
    ///   reaches beyond its slice, the results of a batch overlap, a dimension exceeds `i32::MAX`, a
    ///   slice does not start at a multiple of `T`'s size, or wrapped memory's flags forbid a
    ///   kernel's access.
    /// - [`WrongContext`](crate::ErrorKind::WrongContext) if a slice is of another context.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) as for
    ///   [`ensure_supported`](crate::blas::ensure_supported); on OpenCL if a matrix ends more than
    ///   `i32::MAX` elements into its buffer; on CUDA if the library can't apply the bias or the
    ///   activation and NVRTC is missing.
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the library's workspace does not fit.
    ///
    /// # Examples
    ///
    /// ```
    /// use gpu_safe::blas::{Gemm, Layout};
    /// # let stream = gpu_safe::Context::global()?.stream()?;
    /// # if gpu_safe::blas::ensure_supported::<f32>(stream.context().device()).is_err() { return Ok(()); }
    ///
    /// // A matrix times a vector.
    /// let a = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    /// let (x, mut y) = (stream.upload(&[1.0f32, 0.0, -1.0])?, stream.zeros::<f32>(2)?);
    /// stream.gemm(&mut y, &a, &x, Gemm::new(Layout::row_major(2, 3), Layout::row_major(3, 1)))?;
    /// assert_eq!(stream.download(&y)?, [-2.0, -2.0]);
    /// # Ok::<(), gpu_safe::Error>(())
    /// ```
    #[doc(alias = "matmul", alias = "gemv", alias = "sgemm", alias = "linear")]
    pub fn gemm<'d, 'a, 'b, T: Float>(
        &self,
        dst: impl Writable<'d, T>,
        a: impl Readable<'a, T>,
        b: impl Readable<'b, T>,
        gemm: Gemm<'_, T>,
    ) -> Result<()> {
        let operands = Operands {
            dst: dst.span(),
            a: a.span(),
            b: b.span(),
            bias: gemm.bias.map(Lends::span),
        };
        self.multiply(T::SEALED_PRECISION, operands, &gemm.options, 0.0)
    }

    /// Sets `dst` to `activation(beta * dst + alpha * a * b + bias)`, and is otherwise like
    /// [`gemm`](Self::gemm). `beta` is rounded to `f32` unless `T` is `f64`. If it is zero, what
    /// `dst` held has no effect, even a NaN.
    ///
    /// # Errors
    ///
    /// As for [`gemm`](Self::gemm).
    ///
    /// # Examples
    ///
    /// ```
    /// use gpu_safe::blas::{Gemm, Layout};
    /// # let stream = gpu_safe::Context::global()?.stream()?;
    /// # if gpu_safe::blas::ensure_supported::<f32>(stream.context().device()).is_err() { return Ok(()); }
    ///
    /// // A residual connection: y += x W.
    /// let (x, w) = (stream.upload(&[1.0f32, 2.0])?, stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?);
    /// let mut y = stream.upload(&[100.0f32, 200.0])?;
    /// let product = Gemm::new(Layout::row_major(1, 2), Layout::row_major(2, 2));
    /// stream.gemm_accumulate(&mut y, 1.0, &x, &w, product)?;
    /// assert_eq!(stream.download(&y)?, [107.0, 210.0]);
    /// # Ok::<(), gpu_safe::Error>(())
    /// ```
    #[doc(alias = "addmm", alias = "beta")]
    pub fn gemm_accumulate<'d, 'a, 'b, T: Float>(
        &self,
        dst: impl Into<SliceMut<'d, T>>,
        beta: f64,
        a: impl Readable<'a, T>,
        b: impl Readable<'b, T>,
        gemm: Gemm<'_, T>,
    ) -> Result<()> {
        let operands = Operands {
            dst: dst.into().span(),
            a: a.span(),
            b: b.span(),
            bias: gemm.bias.map(Lends::span),
        };
        self.multiply(T::SEALED_PRECISION, operands, &gemm.options, beta)
    }

    /// `operands.dst` is borrowed mutably, so it overlaps no input. It is initialised unless `beta`
    /// is zero.
    #[allow(unsafe_code)]
    fn multiply(
        &self,
        precision: Precision,
        operands: Operands<'_>,
        options: &Options,
        beta: f64,
    ) -> Result<()> {
        let (problem, operands) = Problem::new(precision, operands, options)?;
        for access in operands.accesses() {
            self.validate_operand(precision, access)?;
        }
        let library = Library::load(self.context().device(), precision)?;
        if problem.is_empty() {
            return Ok(());
        }
        let [alpha, beta] = [options.alpha, beta].map(|factor| precision.round(factor));

        let Operands { dst, a, b, bias } = operands;
        let copies = (
            self.copy_if_overlapping(dst, a)?,
            self.copy_if_overlapping(dst, b)?,
            bias.map_or(Ok(None), |bias| self.copy_if_overlapping(dst, bias))?,
        );
        let operands = Operands {
            dst,
            a: copies.0.as_ref().map_or(a, Span::whole),
            b: copies.1.as_ref().map_or(b, Span::whole),
            bias: copies.2.as_ref().map(Span::whole).or(bias),
        };

        // The libraries disagree on these cases, and CLBlast refuses the first.
        if problem.k == 0 || alpha == 0.0 {
            let epilogue = Epilogue::load(self.context(), precision)?;
            // SAFETY: `Problem::new` made both, and the operands have been validated.
            return unsafe { epilogue.apply(self, &problem, operands, beta) };
        }
        // Whatever can be refused comes before the first command.
        let product = library.prepare(self.context(), &problem, operands)?;
        let epilogue = (problem.has_epilogue() && !product.applies_epilogue())
            .then(|| Epilogue::load(self.context(), precision))
            .transpose()?;
        // SAFETY: `product` was prepared in this stream's context for these validated operands.
        unsafe { product.submit(self, operands, alpha, beta)? };
        // SAFETY: as for the epilogue above, and the product has written every element it reads.
        epilogue.map_or(Ok(()), |epilogue| unsafe {
            epilogue.apply(self, &problem, operands, 1.0)
        })
    }

    fn validate_operand(&self, precision: Precision, access: Access<'_>) -> Result<()> {
        let memory = access.span.memory();
        let allowed = memory.options().kernel_access;
        ensure!(
            allowed == KernelAccess::ReadWrite
                || allowed == KernelAccess::ReadOnly && !access.write
                || memory.block().is_none_or(|block| !block.is_foreign()),
            InvalidInput,
            "a matrix product is a kernel, and this memory's own flags make it KernelAccess::{allowed:?}"
        );
        // Some hosts align an `f64` to four bytes, so a cast slice can start between two.
        let (offset, size) = (access.span.place().offset, precision.size());
        ensure!(
            offset.is_multiple_of(size),
            InvalidInput,
            "a matrix at byte {offset} can't be multiplied: it must start at a multiple of {size}"
        );
        self.validate_access(access)
    }
}
