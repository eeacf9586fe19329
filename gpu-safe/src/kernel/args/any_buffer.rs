//! A buffer whose element type is known only at run time.

use std::any::{TypeId, type_name};
use std::fmt;

use bytemuck::Pod;

use super::loans::Loan;
use super::lower::{Lower, Lowered, type_of};
use crate::backend::Type;
use crate::context::Context;
use crate::error::{Rejected, Result, ensure};
use crate::memory::{Buffer, Slice, SliceMut};

/// A [`Buffer`] of any element type, so that buffers of several types fit in one collection.
///
/// An unsafe launch takes a borrow of it as it would the buffer, and checks the element type against
/// the kernel's. For all other calls, safe launches too, take a typed slice.
///
/// ```
/// use gpu_safe::{AnyBuffer, ArgList, Source};
/// # let context = gpu_safe::Context::global()?;
/// # let stream = context.stream()?;
///
/// let text = "KERNEL void widen(GLOBAL float* y, GLOBAL const u8* x) { y[0] = x[0]; }";
/// let widen = context.compile(Source::portable(text))?.function("widen")?;
/// let mut all: Vec<AnyBuffer> = vec![stream.zeros::<f32>(1)?.into(), stream.upload(&[7u8])?.into()];
/// let mut args = ArgList::new();
/// for buffer in &mut all {
///     args.push(buffer);
/// }
/// // SAFETY: each buffer has the one element that the kernel uses.
/// unsafe { widen.launch(&stream, gpu_safe::Grid::blocks([1], [1]), args)? };
/// assert_eq!(stream.download(all[0].as_slice::<f32>()?)?, [7.0]);
/// # Ok::<(), gpu_safe::Error>(())
/// ```
pub struct AnyBuffer {
    bytes: Buffer<u8>,
    element: TypeId,
    element_bytes: usize,
    element_name: fn() -> &'static str,
    ty: Type,
}

impl<T: Pod> From<Buffer<T>> for AnyBuffer {
    fn from(buffer: Buffer<T>) -> Self {
        Self {
            bytes: Buffer::new(buffer.into_memory()),
            element: TypeId::of::<T>(),
            element_bytes: size_of::<T>(),
            element_name: type_name::<T>,
            ty: type_of::<T>(),
        }
    }
}

impl AnyBuffer {
    /// Whether its elements are `T`.
    pub fn is<T: Pod>(&self) -> bool {
        self.element == TypeId::of::<T>()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.element_bytes
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.bytes.context()
    }

    /// Its bytes, for reading.
    pub fn as_bytes(&self) -> Slice<'_, u8> {
        self.bytes.as_slice()
    }

    /// Its bytes, for writing.
    pub fn as_mut_bytes(&mut self) -> SliceMut<'_, u8> {
        self.bytes.as_mut_slice()
    }

    /// All of it, for reading.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if its elements are not `T`.
    pub fn as_slice<T: Pod>(&self) -> Result<Slice<'_, T>> {
        self.ensure_is::<T>()?;
        self.as_bytes().cast()
    }

    /// All of it, for writing.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if its elements are not `T`.
    pub fn as_mut_slice<T: Pod>(&mut self) -> Result<SliceMut<'_, T>> {
        self.ensure_is::<T>()?;
        self.as_mut_bytes().cast()
    }

    /// The buffer that it was made from.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if its elements are not `T`. The error gives
    /// `self` back.
    pub fn downcast<T: Pod>(self) -> Result<Buffer<T>, Rejected<Self>> {
        match self.ensure_is::<T>() {
            Ok(()) => Ok(Buffer::new(self.bytes.into_memory())),
            Err(error) => Err(Rejected::new(error, self)),
        }
    }

    fn ensure_is<T: Pod>(&self) -> Result<()> {
        ensure!(
            self.is::<T>(),
            InvalidInput,
            "this buffer's elements are `{}`, not `{}`",
            (self.element_name)(),
            type_name::<T>()
        );
        Ok(())
    }

    fn lowered(&self, write: bool) -> Lowered<'_> {
        let mut lowered = Lowered::memory::<u8>(self.bytes.bytes(), write);
        (lowered.given.ty, lowered.name) = (self.ty, self.element_name);
        lowered
    }
}

impl Loan for &AnyBuffer {}
impl Loan for &mut AnyBuffer {}

impl Lower for &AnyBuffer {
    fn lower(&self) -> Lowered<'_> {
        self.lowered(false)
    }
}

impl Lower for &mut AnyBuffer {
    fn lower(&self) -> Lowered<'_> {
        self.lowered(true)
    }
}

impl fmt::Debug for AnyBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, device) = ((self.element_name)(), self.context().device());
        write!(f, "AnyBuffer<{name}>({} on {device})", self.len())
    }
}
