//! Checked ranges of device memory, and the traits through which calls take them.
#![allow(
    unreachable_pub,
    missing_debug_implementations,
    reason = "sealed traits name these types"
)]

use std::mem::MaybeUninit;
use std::ops::{Bound, Range, RangeBounds};

use bytemuck::Pod;

use crate::backend::Place;
use crate::error::{Error, Result, ensure, error};
use crate::memory::{Buffer, Frozen, GrowableBuffer, Memory, SharedBuffer, Slice, SliceMut};
use crate::order::Use;

/// The one place where a count of elements becomes a count of bytes.
#[inline]
pub(crate) fn byte_size<T>(len: usize) -> Result<usize> {
    const {
        assert!(
            size_of::<T>() != 0,
            "device memory can't hold a zero-sized type"
        )
    };
    let bytes = len
        .checked_mul(size_of::<T>())
        .filter(|bytes| isize::try_from(*bytes).is_ok());
    bytes.ok_or_else(|| {
        error!(
            InvalidInput,
            "{len} elements of {} bytes are more than any memory holds",
            size_of::<T>()
        )
    })
}

/// Bytes of a buffer. They are always inside it.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    memory: &'a Memory,
    offset: usize,
    bytes: usize,
}

impl<'a> Span<'a> {
    #[inline]
    pub(crate) fn whole(memory: &'a Memory) -> Self {
        Self {
            memory,
            offset: 0,
            bytes: memory.bytes(),
        }
    }

    #[inline]
    pub(crate) fn memory(self) -> &'a Memory {
        self.memory
    }

    #[inline]
    pub(crate) fn offset(self) -> usize {
        self.offset
    }

    #[inline]
    pub(crate) fn bytes(self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn is_whole(self) -> bool {
        self.bytes == self.memory.bytes()
    }

    /// Null for an empty buffer.
    #[inline(always)]
    pub(crate) fn place(self) -> Place {
        self.memory.place().plus(self.offset)
    }

    /// The bytes from `offset` on, at most `bytes` of them.
    #[inline]
    pub(crate) fn part(self, offset: usize, bytes: usize) -> Self {
        let offset = offset.min(self.bytes);
        Self {
            memory: self.memory,
            offset: self.offset + offset,
            bytes: bytes.min(self.bytes - offset),
        }
    }

    /// Consecutive parts of at most `bytes`.
    pub(crate) fn chunks(self, bytes: usize) -> impl Iterator<Item = Self> {
        (0..self.bytes)
            .step_by(bytes)
            .map(move |offset| self.part(offset, bytes))
    }

    /// A range of elements of `size` bytes.
    #[inline]
    pub(in crate::memory) fn elements(
        self,
        range: impl RangeBounds<usize>,
        size: usize,
    ) -> Result<Self> {
        let len = self.bytes / size;
        // Wider than `usize`, so that `..=usize::MAX` is simply too long.
        let start = match range.start_bound() {
            Bound::Included(start) => *start as u128,
            Bound::Excluded(before) => *before as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => *last as u128 + 1,
            Bound::Excluded(end) => *end as u128,
            Bound::Unbounded => len as u128,
        };
        if start > end || end > len as u128 {
            return Err(out_of_range(start, end, len));
        }
        Ok(Self {
            offset: self.offset + start as usize * size,
            bytes: (end - start) as usize * size,
            ..self
        })
    }

    /// Checks that these bytes are a whole number of aligned `U`.
    pub(in crate::memory) fn check_cast<U>(self) -> Result<Self> {
        let (name, size, align) = (
            std::any::type_name::<U>(),
            byte_size::<U>(1)?,
            align_of::<U>(),
        );
        ensure!(
            self.bytes.is_multiple_of(size),
            InvalidInput,
            "{} bytes are not a whole number of `{name}`, which has {size}",
            self.bytes
        );
        ensure!(
            self.place().offset.is_multiple_of(align),
            InvalidInput,
            "a slice at byte {} is not aligned for `{name}`, which needs a multiple of {align}",
            self.place().offset
        );
        Ok(self)
    }

    #[inline]
    pub(crate) fn read(self) -> Access<'a> {
        Access {
            span: self,
            write: false,
        }
    }

    #[inline]
    pub(crate) fn write(self) -> Access<'a> {
        Access {
            span: self,
            write: true,
        }
    }
}

#[cold]
fn out_of_range(start: u128, end: u128, len: usize) -> Error {
    error!(
        InvalidInput,
        "the range {start}..{end} is not inside {len} elements"
    )
}

/// Refuses a copy between sides of different lengths, which are given in bytes.
pub(in crate::memory) fn ensure_same_length<T>(dst: usize, src: usize) -> Result<()> {
    let size = byte_size::<T>(1)?;
    ensure!(
        dst == src,
        InvalidInput,
        "the destination has {} elements and the source has {}: slice one to match",
        dst / size,
        src / size
    );
    Ok(())
}

/// A span that is read, or one that is written and perhaps read.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub(crate) span: Span<'a>,
    pub(crate) write: bool,
}

impl<'a> Access<'a> {
    /// The bytes of its block that it counts as using. A whole buffer covers its whole block, so
    /// that it is also ordered after what earlier buffers in that block did beyond this one's end.
    #[inline]
    pub(crate) fn block_range(self) -> Range<usize> {
        let span = self.span;
        span.offset..if span.is_whole() {
            usize::MAX
        } else {
            span.offset + span.bytes
        }
    }

    /// `None` if it is empty, or of a temporary that has no block.
    #[inline(always)]
    pub(crate) fn to_use(self) -> Option<Use<'a>> {
        self.to_use_and_place().map(|(used, _)| used)
    }

    /// As [`to_use`](Self::to_use), with its span's [place](Span::place).
    #[inline(always)]
    pub(crate) fn to_use_and_place(self) -> Option<(Use<'a>, Place)> {
        let Self { span, write } = self;
        let block = span.memory.block().filter(|_| span.bytes != 0)?;
        let Range { start, end } = self.block_range();
        let used = Use {
            history: block.history(),
            start,
            end,
            write,
        };
        Some((used, block.place().plus(span.offset)))
    }
}

pub trait Lends<'a> {
    fn span(self) -> Span<'a>;
}

pub trait Peeks {
    fn peek_span(&self) -> Span<'_>;
}

/// Device memory that a call reads: a borrowed [`Buffer`], [`Frozen`], [`SharedBuffer`] or
/// [`GrowableBuffer`], or a [`Slice`].
///
/// In generic code, `into` gives the `Slice`, for its length or a part of it.
///
/// ```
/// use gpu_safe::{Pod, Readable, Result, Slice, Stream};
///
/// fn last<'a, T: Pod>(stream: &Stream, x: impl Readable<'a, T>) -> Result<Option<T>> {
///     let x: Slice<T> = x.into();
///     x.len().checked_sub(1).map(|at| stream.get(x, at)).transpose()
/// }
/// # let stream = gpu_safe::Context::global()?.stream()?;
/// assert_eq!(last(&stream, &stream.upload(&[1, 2, 3])?)?, Some(3));
/// # Ok::<(), gpu_safe::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    note = "a source is `&Buffer<T>` or a `Slice<T>` whose elements are initialised and `Pod`"
)]
pub trait Readable<'a, T: Pod>: Copy + Into<Slice<'a, T>> + RectReadable<'a, T> + Peeks {}

/// Device memory that a call overwrites: `&mut Buffer<T>` or a [`SliceMut`], also of
/// `MaybeUninit<T>`; `&SharedBuffer<T>`; or `&mut GrowableBuffer<T>`.
///
/// Generic code can only pass it on. To ask its length, or to give it to a kernel, which may read
/// it, take `impl Into<SliceMut<T>>` instead.
#[diagnostic::on_unimplemented(note = "a destination is `&mut Buffer<T>` or a `SliceMut<T>`")]
pub trait Writable<'a, T: Pod>: RectWritable<'a, T> {}

/// What a rectangle is read from: anything [`Readable`], or a borrowed [`Image`](crate::Image) or
/// `cuda::Array`.
pub trait RectReadable<'a, T: Pod>: Lends<'a> + Elements<T> {}

/// What a rectangle is written to: anything [`Writable`], or a mutably borrowed
/// [`Image`](crate::Image) or `cuda::Array`.
pub trait RectWritable<'a, T: Pod>: Lends<'a> + Overwrites<T> {}

// These keep other crates from implementing the traits above for their own `T`.
pub trait Elements<T> {}
pub trait Overwrites<T> {}

macro_rules! impl_lends {
    ($($form:ty => |$this:ident| $span:expr;)*) => {$(
        impl<'a, T> Lends<'a> for $form {
            #[inline]
            fn span(self) -> Span<'a> {
                let $this = self;
                $span
            }
        }

        impl<'a, T> Peeks for $form {
            #[inline]
            fn peek_span(&self) -> Span<'_> {
                self.bytes()
            }
        }
    )*};
}

impl_lends! {
    &'a Buffer<T> => |buffer| Span::whole(&buffer.memory);
    &'a mut Buffer<T> => |buffer| Span::whole(&buffer.memory);
    &'a Frozen<T> => |frozen| Span::whole(&frozen.memory);
    &'a SharedBuffer<T> => |shared| shared.bytes();
    &'a GrowableBuffer<T> => |growable| growable.bytes();
    &'a mut GrowableBuffer<T> => |growable| GrowableBuffer::as_buffer(growable).bytes();
    Slice<'a, T> => |slice| slice.span;
    &'_ Slice<'a, T> => |slice| slice.span;
    SliceMut<'a, T> => |slice| slice.span;
    &'a SliceMut<'_, T> => |slice| slice.span;
    &'a mut SliceMut<'_, T> => |slice| slice.span;
}

macro_rules! impl_access {
    ($public:ident, $rect:ident, $sealed:ident: $($form:ty),*) => {$(
        impl<'a, T: Pod> $sealed<T> for $form {}
        impl<'a, T: Pod> $public<'a, T> for $form {}
        impl<'a, T: Pod> $rect<'a, T> for $form {}
    )*};
}

impl_access!(Readable, RectReadable, Elements: &'a Buffer<T>, &'a Frozen<T>, &'a SharedBuffer<T>, &'a GrowableBuffer<T>, Slice<'a, T>, &'_ Slice<'a, T>, &'a SliceMut<'_, T>);
impl_access!(Writable, RectWritable, Overwrites: &'a mut Buffer<T>, &'a SharedBuffer<T>, &'a mut GrowableBuffer<T>, SliceMut<'a, T>, &'a mut SliceMut<'_, T>);
impl_access!(Writable, RectWritable, Overwrites: &'a mut Buffer<MaybeUninit<T>>, SliceMut<'a, MaybeUninit<T>>, &'a mut SliceMut<'_, MaybeUninit<T>>);
