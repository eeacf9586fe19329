//! Copies and fills.
#![allow(unsafe_code)]

use std::ptr::null_mut;

use gpu_sys::cuda::{CUDA_MEMCPY3D, CUarray, CUdeviceptr, CUmemorytype};

use super::CudaContext;
use crate::backend::{
    Address, Attach, ImageKind, ImagePosition, Pattern, Place, StreamHandle, Strided, Transfer,
    Transfers,
};
use crate::error::Result;

pub(crate) fn address(place: Place) -> CUdeviceptr {
    place.memory.0 + place.offset as u64
}

/// A pattern of one, two or four bytes, as the number that the driver stores.
pub(super) fn fill_value(pattern: &Pattern) -> u32 {
    match *pattern.bytes() {
        [a, b] => u16::from_ne_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]),
        ref one => one[0].into(),
    }
}

pub(super) fn describe_rect(dst: Strided, src: Strided, extent: [usize; 3]) -> CUDA_MEMCPY3D {
    let end = |side: Strided| match side.start {
        Address::Host(start) => (CUmemorytype::CU_MEMORYTYPE_HOST, start, 0, null_mut()),
        Address::Device(place) if side.in_image.is_some() => (
            CUmemorytype::CU_MEMORYTYPE_ARRAY,
            null_mut(),
            0,
            place.memory.0 as CUarray,
        ),
        Address::Device(place) => (
            CUmemorytype::CU_MEMORYTYPE_DEVICE,
            null_mut(),
            address(place),
            null_mut(),
        ),
    };
    let ((dst_type, dst_host, dst_device, dst_array), (src_type, src_host, src_device, src_array)) =
        (end(dst), end(src));
    // The layers of an array with one axis are its planes, each of one row.
    let are_rows_layers = [dst, src].iter().any(|side| {
        side.in_image
            .is_some_and(|at| at.kind == ImageKind::LayeredD1)
    });
    let axes = |[x, y, z]: [usize; 3]| {
        if are_rows_layers {
            [x, z, y]
        } else {
            [x, y, z]
        }
    };
    let origin = |side: Strided| {
        side.in_image.map_or(
            [0; 3],
            |ImagePosition {
                 format,
                 origin: [x, y, z],
                 ..
             }| { axes([x * format.bytes(), y, z]) },
        )
    };
    let plane_rows = |side: Strided| {
        if are_rows_layers {
            1
        } else {
            side.plane / side.row
        }
    };
    let (to, from, [width, height, depth]) = (origin(dst), origin(src), axes(extent));
    CUDA_MEMCPY3D {
        srcArray: src_array,
        srcXInBytes: from[0],
        srcY: from[1],
        srcZ: from[2],
        dstArray: dst_array,
        dstXInBytes: to[0],
        dstY: to[1],
        dstZ: to[2],
        srcMemoryType: src_type,
        srcHost: src_host.cast(),
        srcDevice: src_device,
        srcPitch: src.row,
        srcHeight: plane_rows(src),
        dstMemoryType: dst_type,
        dstHost: dst_host.cast(),
        dstDevice: dst_device,
        dstPitch: dst.row,
        dstHeight: plane_rows(dst),
        WidthInBytes: width,
        Height: height,
        Depth: depth,
        ..Default::default()
    }
}

impl Transfers for CudaContext {
    fn can_fill(&self, pattern_bytes: usize, _end: usize) -> bool {
        matches!(pattern_bytes, 1 | 2 | 4)
    }

    unsafe fn transfer(
        &self,
        stream: StreamHandle,
        transfer: &Transfer,
        _: Attach<'_>,
    ) -> Result<()> {
        use Address::{Device, Host};
        let stream = stream.0 as _;
        // SAFETY: the core checked each range, and the caller keeps the memory and the stream
        // alive. The driver has read the description of a rectangle when the call returns.
        self.call(|cu| unsafe {
            match *transfer {
                Transfer::Copy { dst, src, bytes } => match (dst, src) {
                    (Device(dst), Host(src)) => {
                        cu.cuMemcpyHtoDAsync_v2(address(dst), src.cast(), bytes, stream)
                    }
                    (Host(dst), Device(src)) => {
                        cu.cuMemcpyDtoHAsync_v2(dst.cast(), address(src), bytes, stream)
                    }
                    (Device(dst), Device(src)) => {
                        cu.cuMemcpyDtoDAsync_v2(address(dst), address(src), bytes, stream)
                    }
                    (Host(_), Host(_)) => unreachable!("a transfer has an end on the device"),
                },
                Transfer::Rect { dst, src, extent } => {
                    cu.cuMemcpy3DAsync_v2(&describe_rect(dst, src, extent), stream)
                }
                Transfer::Fill {
                    dst,
                    ref pattern,
                    bytes,
                } => match (pattern.bytes().len(), fill_value(pattern)) {
                    (1, value) => cu.cuMemsetD8Async(address(dst), value as u8, bytes, stream),
                    (2, value) => {
                        cu.cuMemsetD16Async(address(dst), value as u16, bytes / 2, stream)
                    }
                    (_, value) => cu.cuMemsetD32Async(address(dst), value, bytes / 4, stream),
                },
            }
        })
    }
}
