//! Copies of rectangles, and allocating pitched buffers.
#![allow(unsafe_code)]

use bytemuck::Pod;

use super::layout::{Plan, Side, plan};
use crate::backend::{Address, Transfer};
use crate::error::{Result, error};
use crate::memory::transfer::host_side::HostSide;
use crate::memory::transfer::in_flight::InFlightTransfer;
use crate::memory::transfer::job::Job;
use crate::memory::transfer::plan::Wait;
use crate::memory::{
    Access, Buffer, BufferOptions, Rect, RectReadable, RectWritable, Span, byte_size,
};
use crate::stream::Stream;

/// A checked copy to or from the host.
pub(in crate::memory) struct HostRect<'a> {
    /// The device memory from the rectangle's first byte to its last.
    access: Access<'a>,
    /// Empty for an empty copy.
    transfers: Vec<Transfer>,
    is_contiguous: bool,
}

impl HostRect<'_> {
    /// `None` for an empty copy.
    fn job(&self, wait: Wait) -> Option<Job<'_>> {
        let ends = match *self.transfers.first()? {
            Transfer::Copy { dst, src, .. } => (dst, src),
            Transfer::Rect { dst, src, .. } => (dst.start, src.start),
            Transfer::Fill { .. } => unreachable!("a rectangle's transfers are copies"),
        };
        let host = match ends {
            (Address::Host(start), _) => HostSide::Destination(start),
            (_, Address::Host(start)) => HostSide::Source(start),
            _ => unreachable!("one end of the rectangle is on the host"),
        };
        Some(Job {
            access: self.access,
            host,
            strided: (!self.is_contiguous).then_some(&self.transfers),
            wait,
        })
    }
}

impl Stream {
    /// A zeroed buffer of `rows` rows of `width` elements, each padded to the device's
    /// [`pitch_alignment`](crate::Limits::pitch_alignment), and its row pitch in elements. For a
    /// box, give the rows of all its planes.
    ///
    /// # Errors
    ///
    /// As for [`uninit`](Self::uninit).
    #[doc(alias = "cuMemAllocPitch")]
    pub fn pitched<T: Pod>(&self, width: usize, rows: usize) -> Result<(Buffer<T>, usize)> {
        let alignment = self.context().device().limits().pitch_alignment();
        // The smallest number of elements that make a multiple of the alignment, which is a power
        // of two.
        let step = alignment
            >> byte_size::<T>(1)?
                .trailing_zeros()
                .min(alignment.trailing_zeros());
        let sizes = width
            .checked_next_multiple_of(step)
            .and_then(|pitch| Some((pitch.checked_mul(rows)?, pitch)));
        let (len, pitch) = sizes.ok_or_else(|| {
            error!(
                InvalidInput,
                "{rows} rows of {width} elements are more than any memory holds"
            )
        })?;
        Ok((self.zeros(len)?, pitch))
    }

    /// Copies a rectangle of `host` to one of `dst` with the same extent. Blocks until that is
    /// done.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the extents differ, a rectangle is not
    /// inside its memory, or `dst` is mapped; [`WrongContext`](crate::ErrorKind::WrongContext) for
    /// a buffer of another context; [`Unsupported`](crate::ErrorKind::Unsupported) on a stream that
    /// is recording a graph.
    #[doc(alias = "cuMemcpy2D", alias = "clEnqueueWriteBufferRect")]
    pub fn write_rect<'a, T: Pod>(
        &self,
        dst: impl RectWritable<'a, T>,
        dst_rect: Rect,
        host: &[T],
        host_rect: Rect,
    ) -> Result<()> {
        // SAFETY: `host` is borrowed for the call.
        unsafe { self.run_rect(self.check_rect_write(dst.span(), dst_rect, host, host_rect)?) }
    }

    /// Copies a rectangle of `src` to one of `host` with the same extent. Blocks until that is
    /// done.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the extents differ, a rectangle is not
    /// inside its memory, or `src` is mapped for writing;
    /// [`WrongContext`](crate::ErrorKind::WrongContext) for a buffer of another context;
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on a stream that is recording a graph.
    #[doc(alias = "clEnqueueReadBufferRect")]
    pub fn read_rect<'a, T: Pod>(
        &self,
        host: &mut [T],
        host_rect: Rect,
        src: impl RectReadable<'a, T>,
        src_rect: Rect,
    ) -> Result<()> {
        let copy = self.check_rect_read(host, host_rect, src.span(), src_rect)?;
        // SAFETY: `host` is borrowed mutably for the call.
        let read = |copy| unsafe { self.run_rect(copy) };
        if copy.transfers.is_empty() {
            Ok(())
        } else {
            self.timeline()
                .health()
                .abort_flag
                .check_after(|| read(copy))
        }
    }

    pub(in crate::memory) fn check_rect_write<'a, T: Pod>(
        &self,
        dst: Span<'a>,
        to: Rect,
        host: &[T],
        from: Rect,
    ) -> Result<HostRect<'a>> {
        let host = Side::Host(host.as_ptr().cast_mut().cast(), size_of_val(host));
        self.check_host_rect(
            dst.write(),
            size_of::<T>(),
            (Side::Device(dst), to),
            (host, from),
        )
    }

    pub(in crate::memory) fn check_rect_read<'a, T: Pod>(
        &self,
        host: &mut [T],
        to: Rect,
        src: Span<'a>,
        from: Rect,
    ) -> Result<HostRect<'a>> {
        let host = Side::Host(host.as_mut_ptr().cast(), size_of_val(host));
        self.check_host_rect(
            src.read(),
            size_of::<T>(),
            (host, to),
            (Side::Device(src), from),
        )
    }

    fn check_host_rect<'a>(
        &self,
        all: Access<'a>,
        size: usize,
        dst: (Side<'a>, Rect),
        src: (Side<'a>, Rect),
    ) -> Result<HostRect<'a>> {
        self.ensure_not_recording("a rectangle to or from the host")?;
        self.validate_span(all.span)?;
        let Some(plan) = plan(size, dst, src)? else {
            return Ok(HostRect {
                access: all,
                transfers: Vec::new(),
                is_contiguous: false,
            });
        };
        Ok(HostRect {
            access: Access {
                span: plan.dst.or(plan.src).unwrap_or(all.span),
                ..all
            },
            transfers: plan.transfers,
            is_contiguous: plan.is_contiguous,
        })
    }

    /// # Safety
    /// The host memory that the copy was checked with is still borrowed as it was then.
    unsafe fn run_rect(&self, copy: HostRect<'_>) -> Result<()> {
        // SAFETY: the job is inside that memory, and has ended when the call returns.
        copy.job(Wait::ForCompletion)
            .map_or(Ok(()), |job| unsafe { self.run_job(job) }.map(drop))
    }

    /// After an error, nothing uses the host memory.
    ///
    /// # Safety
    /// The host memory that the copy was checked with stays reserved for it until the returned
    /// transfer's event is complete and, if it is to be used again, the transfer is finished.
    pub(in crate::memory) unsafe fn begin_rect(
        &self,
        copy: HostRect<'_>,
    ) -> Result<InFlightTransfer> {
        match copy.job(Wait::No) {
            // SAFETY: the job is inside that memory, which the caller reserves.
            Some(job) => unsafe { self.begin_job(job) },
            None => Ok(InFlightTransfer::new(self.completed_event())),
        }
    }

    /// Copies a rectangle of `src` to one of `dst` with the same extent. Returns at once.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the extents differ, a rectangle is not
    /// inside its memory, `dst` is mapped, or `src` is mapped for writing;
    /// [`WrongContext`](crate::ErrorKind::WrongContext) for a buffer of another context;
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if there is no room for the temporary that a
    /// copy within one buffer needs, and one between an image and memory that is laid out unlike it.
    #[doc(alias = "cuMemcpy3D", alias = "clEnqueueCopyBufferRect")]
    pub fn copy_rect<'d, 's, T: Pod>(
        &self,
        dst: impl RectWritable<'d, T>,
        dst_rect: Rect,
        src: impl RectReadable<'s, T>,
        src_rect: Rect,
    ) -> Result<()> {
        self.copy_rect_bytes(
            size_of::<T>(),
            (dst.span(), dst_rect),
            (src.span(), src_rect),
        )
    }

    pub(crate) fn copy_rect_bytes(
        &self,
        size: usize,
        (dst, to): (Span<'_>, Rect),
        (src, from): (Span<'_>, Rect),
    ) -> Result<()> {
        self.validate_span(dst)?;
        self.validate_span(src)?;
        let Some(Plan {
            dst: Some(written),
            src: Some(read),
            transfers,
            ..
        }) = plan(size, (Side::Device(dst), to), (Side::Device(src), from))?
        else {
            return Ok(());
        };
        if self.copy_layer_by_layer(size, (dst, to), (src, from))? {
            return Ok(());
        }
        let is_beyond_driver = |transfer: &Transfer| match transfer {
            Transfer::Rect { dst, src, extent } if dst.in_image.or(src.in_image).is_some() => {
                !self.timeline().backend().can_copy_image(dst, src, *extent)
            }
            _ => false,
        };
        // Within one buffer, OpenCL takes only equal pitches, and may report an overlap where there
        // is none. So that copy too goes through a packed temporary.
        if dst.place().memory == src.place().memory || transfers.iter().any(is_beyond_driver) {
            let packed = self.allocate(to.len() * size, BufferOptions::new())?;
            let packed = (Span::whole(&packed), to.packed());
            self.copy_rect_bytes(size, packed, (src, from))?;
            return self.copy_rect_bytes(size, (dst, to), packed);
        }
        transfers.into_iter().try_for_each(|transfer| {
            self.transfer_on_device(&[written.write(), read.read()], transfer)
        })
    }
}
