//! Copies that have an image at one end or both.
#![allow(unsafe_code)]

use std::ptr;

use gpu_sys::opencl::*;

use crate::backend::{Address, ImageKind, ImagePosition, Place, Strided};

/// # Safety
/// As for `Transfers::transfer`, and `Images::can_copy_image` holds. `at` is the position of `dst`
/// if that is an image, and otherwise of `src`.
pub(super) unsafe fn copy_image(
    cl: &OpenCl,
    queue: cl_command_queue,
    (dst, src): (Strided, Strided),
    (at, [bytes, height, depth]): (ImagePosition, [usize; 3]),
    event: *mut cl_event,
) -> Result<(), gpu_sys::Error> {
    use Address::{Device, Host};
    let region = [bytes / at.format.bytes(), height, depth];
    let (origin, region, no_waits) = (at.origin.as_ptr(), region.as_ptr(), ptr::null());
    let memory = |place: Place| place.memory.0 as cl_mem;
    let slice_pitch = |host: Strided| match at.kind {
        ImageKind::D1 | ImageKind::D2 => 0,
        ImageKind::LayeredD1 => host.row,
        ImageKind::D3 | ImageKind::LayeredD2 => host.plane,
    };
    // SAFETY: the caller vouches for the memory, and the arrays outlive the call.
    unsafe {
        match (dst.start, src.start, src.in_image) {
            (Device(to), Host(from), _) => cl.clEnqueueWriteImage(
                queue,
                memory(to),
                CL_FALSE,
                origin,
                region,
                src.row,
                slice_pitch(src),
                from.cast(),
                0,
                no_waits,
                event,
            ),
            (Host(to), Device(from), _) => cl.clEnqueueReadImage(
                queue,
                memory(from),
                CL_FALSE,
                origin,
                region,
                dst.row,
                slice_pitch(dst),
                to.cast(),
                0,
                no_waits,
                event,
            ),
            (Device(to), Device(from), None) => cl.clEnqueueCopyBufferToImage(
                queue,
                memory(from),
                memory(to),
                from.offset,
                origin,
                region,
                0,
                no_waits,
                event,
            ),
            (Device(to), Device(from), Some(_)) if dst.in_image.is_none() => cl
                .clEnqueueCopyImageToBuffer(
                    queue,
                    memory(from),
                    memory(to),
                    origin,
                    region,
                    to.offset,
                    0,
                    no_waits,
                    event,
                ),
            (Device(to), Device(from), Some(source)) => cl.clEnqueueCopyImage(
                queue,
                memory(from),
                memory(to),
                source.origin.as_ptr(),
                origin,
                region,
                0,
                no_waits,
                event,
            ),
            (Host(_), Host(_), _) => unreachable!("a transfer has an end on the device"),
        }
    }
}
