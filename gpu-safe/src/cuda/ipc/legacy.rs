//! The CUDA runtime's older handles for memory, which PyTorch and CuPy export.
#![allow(unsafe_code)]

use bytemuck::Pod;
use gpu_sys::cuda::{CUipcMem_flags, CUipcMemHandle_v1};

use crate::backend::cuda::{DriverObject, place_at};
use crate::error::{Result, ensure};
use crate::memory::{Release, byte_size, ensure_aligned};
use crate::{Buffer, BufferOptions, Context, Feature};

/// A buffer of `len` elements, from `offset_bytes` into an allocation that another process has exported with
/// `cudaIpcGetMemHandle`.
///
/// PyTorch's `tensor.untyped_storage()._share_cuda_()` gives a tuple. The handle is the last 64 bytes of its
/// item 1, and the storage's offset is its item 3. PyTorch's expandable segments must be off, as they are by
/// default.
///
/// # Errors
///
/// [`Unsupported`](crate::ErrorKind::Unsupported) without [`Feature::Ipc`];
/// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the elements are not inside the allocation, or are
/// misaligned; [`Driver`](crate::ErrorKind::Driver) if the driver refuses the handle, as it does one of this
/// process.
///
/// # Safety
///
/// Unlike an [`IpcMemory`](super::IpcMemory), such a handle keeps nothing alive. The exporter lives, and keeps
/// the allocation, until the buffer has been [released](Buffer::on_release). It has initialised the elements.
/// Work on the buffer does not overlap with other work on them, in any process, unless both only read.
#[doc(alias = "cuIpcOpenMemHandle", alias = "cudaIpcMemHandle_t")]
pub unsafe fn import_allocation<T: Pod>(
    context: &Context,
    handle: [u8; 64],
    offset_bytes: usize,
    len: usize,
) -> Result<Buffer<T>> {
    let (cuda, bytes) = (
        context.cuda_with_feature(Feature::Ipc)?,
        byte_size::<T>(len)?,
    );
    let handle = CUipcMemHandle_v1 {
        reserved: bytemuck::cast(handle),
    };
    let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS.0;
    let (mut start, mut base, mut total) = (0, 0, 0);
    // SAFETY: the caller vouches for the handle, the pointer is to a local, and `cuIpcCloseMemHandle` undoes
    // the opening.
    let opened = unsafe {
        DriverObject::new(
            &cuda,
            |cu| {
                cu.cuIpcOpenMemHandle_v2(&mut start, handle, flags as _)
                    .map(|()| start)
            },
            |cu, start| cu.cuIpcCloseMemHandle(start),
        )
    };
    let opened =
        opened.map_err(|error| error.during("could not import another process's allocation"))?;
    // SAFETY: both pointers are to locals.
    cuda.call(|cu| unsafe { cu.cuMemGetAddressRange_v2(&mut base, &mut total, start) })?;
    let available = total - (start - base) as usize;
    ensure!(
        offset_bytes
            .checked_add(bytes)
            .is_some_and(|end| end <= available),
        InvalidInput,
        "{bytes} bytes from byte {offset_bytes} are not inside an allocation of {available}"
    );
    let place = ensure_aligned::<T>(place_at(start + offset_bytes as u64))?;
    // SAFETY: the range is inside the allocation, which stays open until the release.
    Ok(unsafe {
        context.adopt(
            place,
            bytes,
            BufferOptions::new(),
            Release::With(Box::new(opened)),
        )
    })
}
