//! Copies, fills and maps.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use gpu_sys::opencl::*;

use super::ClContext;
use super::image_copy::copy_image;
use crate::backend::{
    Address, Attach, MAX_PATTERN, MapMode, MemHandle, Place, StreamHandle, Streams, Strided,
    Transfer, Transfers,
};
use crate::error::{Result, error, log_failure};

/// Queues are in order, so no command has a wait list.
const NO_WAITS: *const cl_event = ptr::null();

fn memory(place: Place) -> cl_mem {
    place.memory.0 as cl_mem
}

/// # Safety
/// As for [`Transfers::transfer`].
unsafe fn copy_rect(
    cl: &OpenCl,
    queue: cl_command_queue,
    dst: Strided,
    src: Strided,
    extent: [usize; 3],
    event: *mut cl_event,
) -> Result<(), gpu_sys::Error> {
    use Address::{Device, Host};
    let origin = |side: Strided| match side.start {
        Host(_) => [0; 3],
        Device(place) => [place.offset, 0, 0],
    };
    let (to, from) = (origin(dst), origin(src));
    let (to, from, extent) = (to.as_ptr(), from.as_ptr(), extent.as_ptr());
    // SAFETY: the caller vouches for the memory, and the three arrays outlive the call.
    unsafe {
        match (dst.start, src.start) {
            (Device(place), Host(host)) => cl.clEnqueueWriteBufferRect(
                queue,
                memory(place),
                CL_FALSE,
                to,
                from,
                extent,
                dst.row,
                dst.plane,
                src.row,
                src.plane,
                host.cast(),
                0,
                NO_WAITS,
                event,
            ),
            (Host(host), Device(place)) => cl.clEnqueueReadBufferRect(
                queue,
                memory(place),
                CL_FALSE,
                from,
                to,
                extent,
                src.row,
                src.plane,
                dst.row,
                dst.plane,
                host.cast(),
                0,
                NO_WAITS,
                event,
            ),
            (Device(target), Device(source)) => cl.clEnqueueCopyBufferRect(
                queue,
                memory(source),
                memory(target),
                from,
                to,
                extent,
                src.row,
                src.plane,
                dst.row,
                dst.plane,
                0,
                NO_WAITS,
                event,
            ),
            (Host(_), Host(_)) => unreachable!("a transfer has an end on the device"),
        }
    }
}

/// The same copy as all rows but the last, and then that one, if a driver with
/// `Quirks::mistakes_height_for_width` could get it wrong whole.
fn split_last_row(transfer: &Transfer) -> Option<[Transfer; 2]> {
    let Transfer::Rect {
        dst,
        src,
        extent: [width, height, depth],
    } = *transfer
    else {
        return None;
    };
    let texel = dst
        .in_image
        .or(src.in_image)
        .map_or(1, |at| at.format.bytes());
    let is_mistaken =
        |side: Strided| side.in_image.is_none() && side.row != width && side.row == height * texel;
    let last = height
        .checked_sub(1)
        .filter(|last| *last > 0 && (is_mistaken(dst) || is_mistaken(src)))?;
    let at_last_row = |mut side: Strided| {
        match (&mut side.in_image, &mut side.start) {
            (Some(at), _) => at.origin[1] += last,
            (None, Address::Device(place)) => place.offset += last * side.row,
            (None, Address::Host(start)) => *start = start.wrapping_add(last * side.row),
        }
        side
    };
    Some([
        Transfer::Rect {
            dst,
            src,
            extent: [width, last, depth],
        },
        Transfer::Rect {
            dst: at_last_row(dst),
            src: at_last_row(src),
            extent: [width, 1, depth],
        },
    ])
}

impl Transfers for ClContext {
    fn can_fill(&self, pattern_bytes: usize, end: usize) -> bool {
        // A pattern longer than a word may well be stored, and counted, in words.
        let fits_in_int = i32::try_from(end / pattern_bytes.clamp(1, 4)).is_ok();
        (fits_in_int || !self.device.quirks.counts_fills_in_an_int)
            && self.has_version(1, 2)
            && pattern_bytes.is_power_of_two()
            && pattern_bytes <= MAX_PATTERN
    }

    unsafe fn transfer(
        &self,
        stream: StreamHandle,
        transfer: &Transfer,
        event: Attach<'_>,
    ) -> Result<()> {
        use Address::{Device, Host};
        let queue = stream.0 as _;
        if self.device.quirks.mistakes_height_for_width
            && let Some([most, last]) = split_last_row(transfer)
        {
            // SAFETY: both are parts of `transfer`. If the second fails, the first is waited for.
            return unsafe {
                self.transfer(stream, &most, None)?;
                self.transfer(stream, &last, event)
                    .inspect_err(|_| log_failure("wait for a copy", self.synchronize(stream)))
            };
        }
        // SAFETY: the core checked each range, and the caller keeps the memory and the queue
        // alive. The driver has copied a pattern when the call returns.
        self.enqueue(queue, event, |cl, event| unsafe {
            match *transfer {
                Transfer::Copy { dst, src, bytes } => match (dst, src) {
                    (Device(dst), Host(src)) => cl.clEnqueueWriteBuffer(
                        queue,
                        memory(dst),
                        CL_FALSE,
                        dst.offset,
                        bytes,
                        src.cast(),
                        0,
                        NO_WAITS,
                        event,
                    ),
                    (Host(dst), Device(src)) => cl.clEnqueueReadBuffer(
                        queue,
                        memory(src),
                        CL_FALSE,
                        src.offset,
                        bytes,
                        dst.cast(),
                        0,
                        NO_WAITS,
                        event,
                    ),
                    (Device(dst), Device(src)) => cl.clEnqueueCopyBuffer(
                        queue,
                        memory(src),
                        memory(dst),
                        src.offset,
                        dst.offset,
                        bytes,
                        0,
                        NO_WAITS,
                        event,
                    ),
                    (Host(_), Host(_)) => unreachable!("a transfer has an end on the device"),
                },
                Transfer::Rect { dst, src, extent } => match dst.in_image.or(src.in_image) {
                    Some(at) => copy_image(cl, queue, (dst, src), (at, extent), event),
                    None => copy_rect(cl, queue, dst, src, extent, event),
                },
                Transfer::Fill {
                    dst,
                    ref pattern,
                    bytes,
                } => {
                    let pattern = pattern.bytes();
                    cl.clEnqueueFillBuffer(
                        queue,
                        memory(dst),
                        pattern.as_ptr().cast(),
                        pattern.len(),
                        dst.offset,
                        bytes,
                        0,
                        NO_WAITS,
                        event,
                    )
                }
            }
        })
    }

    // NVIDIA's driver takes a much slower way for ordinary memory when a call is not blocking.
    unsafe fn transfer_and_wait(
        &self,
        stream: StreamHandle,
        transfer: &Transfer,
        attach: Attach<'_>,
    ) -> Result<()> {
        use Address::{Device, Host};
        let queue = stream.0 as _;
        // SAFETY: as in `transfer`.
        unsafe {
            match *transfer {
                Transfer::Copy {
                    dst: Host(dst),
                    src: Device(src),
                    bytes,
                } => {
                    let read = self.enqueue(queue, attach, |cl, event| {
                        cl.clEnqueueReadBuffer(
                            queue,
                            memory(src),
                            CL_TRUE,
                            src.offset,
                            bytes,
                            dst.cast(),
                            0,
                            NO_WAITS,
                            event,
                        )
                    });
                    // Only `clFinish` tells a fault of earlier work from a failure of this call.
                    return match read {
                        Ok(()) if self.device.quirks.finishes_early => self.synchronize(stream),
                        Ok(()) => self.in_flight.settle(self, stream.0),
                        Err(error) => self.synchronize(stream).and(Err(error)),
                    };
                }
                // A blocking write promises only that the source has been read.
                Transfer::Copy {
                    dst: Device(dst),
                    src: Host(src),
                    bytes,
                } => {
                    let written = self.enqueue(queue, attach, |cl, event| {
                        cl.clEnqueueWriteBuffer(
                            queue,
                            memory(dst),
                            CL_TRUE,
                            dst.offset,
                            bytes,
                            src.cast(),
                            0,
                            NO_WAITS,
                            event,
                        )
                    });
                    return self.synchronize(stream).and(written);
                }
                _ => self.transfer(stream, transfer, attach)?,
            }
            self.synchronize(stream)
        }
    }

    fn has_maps(&self) -> bool {
        true
    }

    unsafe fn map(
        &self,
        stream: StreamHandle,
        place: Place,
        bytes: usize,
        mode: MapMode,
    ) -> Result<NonNull<u8>> {
        let flags = match mode {
            MapMode::Read => CL_MAP_READ,
            MapMode::Overwrite if self.has_version(1, 2) => CL_MAP_WRITE_INVALIDATE_REGION,
            MapMode::ReadWrite | MapMode::Overwrite => CL_MAP_READ | CL_MAP_WRITE,
        };
        let mut start = ptr::null_mut();
        // SAFETY: the core checked the range, and the caller keeps the memory and the queue alive.
        self.enqueue(stream.0 as _, None, |cl, event| unsafe {
            start = cl.clEnqueueMapBuffer(
                stream.0 as _,
                memory(place),
                CL_FALSE,
                flags,
                place.offset,
                bytes,
                0,
                NO_WAITS,
                event,
            )?;
            Ok(())
        })?;
        NonNull::new(start.cast())
            .ok_or_else(|| error!(Driver, "clEnqueueMapBuffer gave a null pointer"))
    }

    unsafe fn unmap(
        &self,
        stream: StreamHandle,
        memory: MemHandle,
        start: NonNull<u8>,
    ) -> Result<()> {
        // SAFETY: `map` gave this address for this memory, and the caller no longer uses it.
        self.enqueue(stream.0 as _, None, |cl, event| unsafe {
            cl.clEnqueueUnmapMemObject(
                stream.0 as _,
                memory.0 as _,
                start.as_ptr().cast(),
                0,
                NO_WAITS,
                event,
            )
        })
    }
}
