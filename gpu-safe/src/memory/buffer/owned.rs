//! Owned device memory.

use std::fmt;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::RangeBounds;

use bytemuck::Pod;

use crate::backend::Placement;
use crate::context::Context;
use crate::error::{Rejected, Result};
use crate::memory::Kind;
use crate::memory::{ChunksExact, ChunksExactMut, Memory, Slice, SliceMut, Span};
use crate::stream::Stream;

/// An array in device memory, made by [`Stream::upload`], [`Stream::zeros`] or [`Stream::uninit`].
///
/// It can be used on any stream of its context, and dropped at any time: the memory is reused only
/// after the work on it. Calls take `&Buffer` to read it and `&mut Buffer` to write it.
///
/// ```
/// # let stream = gpu_safe::Context::global()?.stream()?;
/// let mut numbers = stream.upload(&[1, 2, 3, 4])?;
/// let (front, back) = numbers.split_at_mut(2)?;
/// stream.copy(front, &back)?;
/// assert_eq!(stream.download(&numbers)?, [3, 4, 3, 4]);
/// # Ok::<(), gpu_safe::Error>(())
/// ```
#[doc(alias = "CudaSlice", alias = "cl_mem", alias = "CUdeviceptr")]
pub struct Buffer<T> {
    pub(in crate::memory) memory: Memory,
    element: PhantomData<T>,
}

/// Tells buffers apart. No two in a process ever have the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferId(pub(in crate::memory) u64);

/// How a buffer may be given to kernels. Copies, fills and maps are always allowed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KernelAccess {
    /// As an input or an output.
    #[default]
    ReadWrite,
    /// Only as an input: a launch that borrows it mutably is refused.
    ReadOnly,
    /// Only as an output: a launch that borrows it immutably is refused.
    WriteOnly,
}

/// Settings for [`Stream::uninit_with`].
///
/// ```
/// use gpu_safe::{BufferOptions, KernelAccess};
/// # let stream = gpu_safe::Context::global()?.stream()?;
///
/// let options = BufferOptions::new().kernel_access(KernelAccess::ReadOnly);
/// let weights = stream.init_write(stream.uninit_with(2, options)?, &[0.5f32, 0.25])?;
/// assert_eq!(weights.kernel_access(), KernelAccess::ReadOnly);
/// # Ok::<(), gpu_safe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BufferOptions {
    pub(crate) kernel_access: KernelAccess,
    pub(crate) placement: Placement,
    dedicated: bool,
}

impl BufferOptions {
    /// In device memory, for kernels to read and write.
    pub fn new() -> Self {
        Self::default()
    }

    /// How the buffer may be given to kernels.
    #[must_use]
    pub fn kernel_access(self, kernel_access: KernelAccess) -> Self {
        Self {
            kernel_access,
            ..self
        }
    }

    /// Where its bytes live.
    #[must_use]
    pub fn placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// Whether it must be an allocation of its own. By default, a buffer on CUDA is part of a large range of
    /// virtual memory. A dedicated one keeps its address when `cuda_into_handle` gives it away, and suits
    /// code that asks the driver for the bounds of an allocation. On OpenCL every buffer is dedicated.
    #[must_use]
    pub fn dedicated(self, dedicated: bool) -> Self {
        Self { dedicated, ..self }
    }

    #[inline]
    pub(crate) fn kind(self) -> Kind {
        match self.placement {
            Placement::HostVisible => Kind::HostVisible,
            Placement::Unified => Kind::Unified,
            Placement::Device if self.dedicated => Kind::Dedicated,
            Placement::Device => Kind::Shared,
        }
    }
}

impl<T> Buffer<T> {
    /// `T` is `Pod` or `MaybeUninit` of one, and not zero-sized. `memory` is a whole number of
    /// them, all initialised in the first case.
    #[inline]
    pub(crate) fn new(memory: Memory) -> Self {
        Self {
            memory,
            element: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> Span<'_> {
        Span::whole(&self.memory)
    }

    #[cfg(any(feature = "graphics", feature = "ipc"))]
    pub(crate) fn memory_mut(&mut self) -> &mut Memory {
        &mut self.memory
    }

    pub(crate) fn into_memory(self) -> Memory {
        self.memory
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.size_bytes() / size_of::<T>()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.size_bytes() == 0
    }

    /// The size of all elements, in bytes.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.memory.bytes()
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.memory.context()
    }

    /// The options that it was made with, to make another like it.
    pub fn options(&self) -> BufferOptions {
        self.memory.options()
    }

    /// How it may be given to kernels.
    pub fn kernel_access(&self) -> KernelAccess {
        self.options().kernel_access
    }

    /// Where its bytes live.
    pub fn placement(&self) -> Placement {
        self.options().placement
    }

    /// Its identity, which its slices share and a cast keeps.
    pub fn id(&self) -> BufferId {
        self.memory.id()
    }

    /// How many map guards it has.
    pub fn map_count(&self) -> usize {
        self.memory
            .block()
            .map_or(0, |block| block.history().map_count())
    }

    /// All of it, for reading.
    #[inline]
    pub fn as_slice(&self) -> Slice<'_, T> {
        Slice::new(Span::whole(&self.memory))
    }

    /// All of it, for writing.
    #[inline]
    pub fn as_mut_slice(&mut self) -> SliceMut<'_, T> {
        SliceMut::new(Span::whole(&self.memory))
    }

    /// A range of its elements, for reading.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `range` is reversed or ends past the
    /// last element.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        self.as_slice().slice(range)
    }

    /// A range of its elements, for writing.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `range` is reversed or ends past the
    /// last element.
    #[inline]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_, T>> {
        self.as_mut_slice().into_slice_mut(range)
    }

    /// The elements before `mid`, and the rest.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `mid` is greater than the length.
    pub fn split_at(&self, mid: usize) -> Result<(Slice<'_, T>, Slice<'_, T>)> {
        self.as_slice().split_at(mid)
    }

    /// The elements before `mid`, and the rest, which can be written at the same time.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `mid` is greater than the length.
    pub fn split_at_mut(&mut self, mid: usize) -> Result<(SliceMut<'_, T>, SliceMut<'_, T>)> {
        self.as_mut_slice().split_at_mut(mid)
    }

    /// Consecutive slices of `len` elements. Fewer at the end are the iterator's remainder.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `len` is zero.
    pub fn chunks_exact(&self, len: usize) -> Result<ChunksExact<'_, T>> {
        self.as_slice().chunks_exact(len)
    }

    /// As [`chunks_exact`](Self::chunks_exact), for writing. The chunks can go to different threads
    /// and streams, and the work on one never waits for that on another.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `len` is zero.
    pub fn chunks_exact_mut(&mut self, len: usize) -> Result<ChunksExactMut<'_, T>> {
        self.as_mut_slice().chunks_exact_mut(len)
    }

    /// Calls `callback` once the buffer has been dropped, the work on it has ended and its memory
    /// has gone back to the driver. Such a buffer skips the cache. On CUDA, a chunk of memory that it
    /// shares with other buffers stays reserved, unless it is [dedicated](BufferOptions::dedicated).
    ///
    /// It runs as those of [`Event::on_complete`](crate::Event::on_complete) do. It never runs if
    /// the device faults first, because the memory is then leaked.
    #[doc(alias = "clSetMemObjectDestructorCallback")]
    pub fn on_release(&mut self, callback: impl FnOnce() + Send + 'static) {
        self.memory.on_release(Box::new(callback));
    }
}

impl<T: Pod> Buffer<T> {
    /// A new buffer with the same elements and options, copied on `stream`.
    ///
    /// # Errors
    ///
    /// As for [`Stream::uninit`] and [`Stream::copy`].
    pub fn try_clone(&self, stream: &Stream) -> Result<Self> {
        Ok(stream.init_copy(stream.uninit_with(self.len(), self.options())?, self)?)
    }

    /// The same bytes as elements of another type, of which they must be a whole number.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the bytes are not a whole number of `U`,
    /// or are wrapped memory that is not aligned for it. The error gives the buffer back.
    pub fn cast<U: Pod>(self) -> Result<Buffer<U>, Rejected<Self>> {
        match Span::whole(&self.memory).check_cast::<U>() {
            Ok(_) => Ok(Buffer::new(self.memory)),
            Err(error) => Err(Rejected::new(error, self)),
        }
    }

    /// Forgets that its elements are initialised.
    pub fn into_uninit(mut self) -> Buffer<MaybeUninit<T>> {
        self.memory.was_initialised = true;
        Buffer::new(self.memory)
    }
}

impl<T: Pod> Buffer<MaybeUninit<T>> {
    /// Declares that every element has been written.
    ///
    /// # Safety
    ///
    /// Work that has been submitted, on any stream of the context, writes every element. Work that
    /// is only recorded counts if the buffer is not read before a replay.
    #[allow(unsafe_code)]
    pub unsafe fn assume_init(self) -> Buffer<T> {
        Buffer::new(self.memory)
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Buffer<{}>({} on {})",
            std::any::type_name::<T>(),
            self.len(),
            self.context().device()
        )
    }
}
