//! Buffers that many owners write.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;

use crate::context::Context;
use crate::error::{Rejected, Result, error};
use crate::memory::{Buffer, BufferId, Memory, Slice, SliceMut, Span};

/// A range of a [`Buffer`] with any number of owners, all of which may write it, on any thread.
/// Cloning it and making a [view](Self::view) cost a reference count.
///
/// `&SharedBuffer<T>` goes wherever `&Buffer<T>` or `&mut Buffer<T>` does. Where either could be meant,
/// as in an unsafe launch, a loan or a replay, it reads; [`as_mut_slice`](Self::as_mut_slice) writes.
///
/// What borrows rule out for a `Buffer` is checked when a call is made:
///
/// - Commands that conflict run one after the other, in the order in which they were submitted.
/// - A call that conflicts with a map is an [`InvalidInput`](crate::ErrorKind::InvalidInput) error, and
///   never waits for it.
/// - A launch, a loan or a collective is refused if it writes bytes that another of its arguments has
///   too, unless its kernel [allows that](crate::Kernel::allow_overlap). Copies, reductions and matrix
///   products work as if they had read their sources first.
///
/// A launch is one step against other threads. So is a `reduce_into`, or a fill or copy of up to 1 GiB, whose
/// source doesn't overlap its destination. Another thread's command may come in the middle of other calls.
///
/// ```
/// use gpu_safe::{ReduceOp, SharedBuffer};
/// # let context = gpu_safe::Context::global()?;
/// # let stream = context.stream()?;
///
/// let totals = SharedBuffer::from(stream.zeros::<u32>(4)?);
/// let (middle, ones) = (totals.view(1..3)?, stream.upload(&[1, 1])?);
/// let add = || context.stream()?.reduce_into(ReduceOp::Sum, &middle, &ones);
/// std::thread::scope(|threads| {
///     let other = threads.spawn(add);
///     add().and(other.join().unwrap())
/// })?;
/// assert_eq!(stream.download(&totals)?, [0, 2, 2, 0]);
/// # Ok::<(), gpu_safe::Error>(())
/// ```
pub struct SharedBuffer<T> {
    memory: Arc<Memory>,
    /// In bytes.
    offset: usize,
    bytes: usize,
    element: PhantomData<T>,
}

impl<T: Pod> From<Buffer<T>> for SharedBuffer<T> {
    fn from(buffer: Buffer<T>) -> Self {
        let mut memory = buffer.into_memory();
        memory.is_shared = true;
        Self {
            offset: 0,
            bytes: memory.bytes(),
            memory: Arc::new(memory),
            element: PhantomData,
        }
    }
}

impl<T> SharedBuffer<T> {
    #[inline(always)]
    pub(crate) fn bytes(&self) -> Span<'_> {
        Span::whole(&self.memory).part(self.offset, self.bytes)
    }

    /// Another owner of `span`, which is of this buffer and holds whole, aligned `U`.
    fn owner_of<U>(&self, span: Span<'_>) -> SharedBuffer<U> {
        SharedBuffer {
            memory: self.memory.clone(),
            offset: span.offset(),
            bytes: span.bytes(),
            element: PhantomData,
        }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes / size_of::<T>()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// The size of all elements, in bytes.
    pub fn size_bytes(&self) -> usize {
        self.bytes
    }

    /// Where it starts in its buffer, in bytes.
    pub fn offset_bytes(&self) -> usize {
        self.offset
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.memory.context()
    }

    /// The identity of its buffer, which all its clones and views share.
    pub fn buffer_id(&self) -> BufferId {
        self.memory.id()
    }

    /// Another owner, of a range of its elements. It keeps the whole buffer alive.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `range` is reversed or ends past the
    /// last element.
    pub fn view(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(self.owner_of(self.slice(range)?.bytes()))
    }

    /// All of it, for reading. Other owners can still write it.
    #[inline]
    pub fn as_slice(&self) -> Slice<'_, T> {
        Slice::new(self.bytes())
    }

    /// All of it, for writing. Other owners can still read and write it.
    #[inline]
    pub fn as_mut_slice(&self) -> SliceMut<'_, T> {
        SliceMut::new(self.bytes())
    }

    /// A range of its elements, for reading.
    ///
    /// # Errors
    ///
    /// As for [`view`](Self::view).
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        self.as_slice().slice(range)
    }

    /// A range of its elements, for writing.
    ///
    /// # Errors
    ///
    /// As for [`view`](Self::view).
    #[inline]
    pub fn slice_mut(&self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_, T>> {
        self.as_mut_slice().into_slice_mut(range)
    }
}

impl<T: Pod> SharedBuffer<T> {
    /// Another owner of the same bytes, as elements of another type.
    ///
    /// # Errors
    ///
    /// As for [`Slice::cast`].
    pub fn cast<U: Pod>(&self) -> Result<SharedBuffer<U>> {
        Ok(self.owner_of(self.bytes().check_cast::<U>()?))
    }

    /// An ordinary buffer again.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if it has another owner, or is a view of only a
    /// part. The error gives `self` back.
    pub fn into_buffer(self) -> Result<Buffer<T>, Rejected<Self>> {
        if !self.bytes().is_whole() {
            let error = error!(
                InvalidInput,
                "this is a view of only a part of its buffer: copy it instead"
            );
            return Err(Rejected::new(error, self));
        }
        match Arc::try_unwrap(self.memory) {
            Ok(mut memory) => {
                memory.is_shared = false;
                Ok(Buffer::new(memory))
            }
            Err(memory) => {
                let error = error!(
                    InvalidInput,
                    "this buffer has other owners: drop its clones and views first"
                );
                Err(Rejected::new(error, Self { memory, ..self }))
            }
        }
    }
}

impl<T> Clone for SharedBuffer<T> {
    /// Another owner of the same memory.
    fn clone(&self) -> Self {
        self.owner_of(self.bytes())
    }
}

impl<'a, T> From<&'a SharedBuffer<T>> for Slice<'a, T> {
    fn from(shared: &'a SharedBuffer<T>) -> Self {
        shared.as_slice()
    }
}

impl<'a, T> From<&'a SharedBuffer<T>> for SliceMut<'a, T> {
    fn from(shared: &'a SharedBuffer<T>) -> Self {
        shared.as_mut_slice()
    }
}

impl<T> fmt::Debug for SharedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (element, device) = (std::any::type_name::<T>(), self.context().device());
        write!(
            f,
            "SharedBuffer<{element}>({} at byte {} on {device})",
            self.len(),
            self.offset
        )
    }
}
