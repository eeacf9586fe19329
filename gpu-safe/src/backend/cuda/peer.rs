//! Copies from other contexts, and access to their memory.
//!
//! Each kind of memory has its own switch: `cuMemSetAccess` for each mapping of virtual memory,
//! `cuMemPoolSetAccess` for the driver's pool, and `cuCtxEnablePeerAccess` for plain allocations.
#![allow(unsafe_code)]

use std::any::Any;
use std::collections::BTreeMap;
use std::ptr;
use std::sync::{Arc, Weak};

use gpu_sys::cuda::{CUdevice, CUresult};

use super::context::has_status;
use super::virtual_memory::access_for;
use super::{CudaContext, address};
use crate::backend::{Backend, Peers, Place, StreamHandle};
use crate::error::{Result, error};
use crate::sync::lock;

/// What a context shares with others, and they with it.
#[derive(Default)]
pub(super) struct PeerState {
    /// The other devices that may use its memory.
    pub(super) readers: Vec<CUdevice>,
    /// The start and the size of each of its mappings of virtual memory.
    pub(super) mappings: BTreeMap<usize, usize>,
    /// The contexts whose memory it may use.
    enabled: Vec<Weak<dyn Backend>>,
}

fn as_cuda(backend: &dyn Backend) -> Option<&CudaContext> {
    (backend as &dyn Any).downcast_ref()
}

impl CudaContext {
    /// Lets `reader` use this context's mappings and pool, now and later.
    fn open_to(&self, reader: CUdevice) -> Result<()> {
        let (mut state, access) = (lock(&self.peers), access_for(reader));
        if state.readers.contains(&reader) {
            return Ok(());
        }
        let mut pool = ptr::null_mut();
        // SAFETY: each range stays mapped while the lock is held, and the pointers are to locals.
        self.call(|cu| unsafe {
            for (start, bytes) in &state.mappings {
                cu.cuMemSetAccess(*start as u64, *bytes, &access, 1)?;
            }
            if self.has_pools {
                cu.cuDeviceGetMemPool(&mut pool, self.device.handle)?;
                cu.cuMemPoolSetAccess(pool, &access, 1)?;
            }
            Ok(())
        })?;
        state.readers.push(reader);
        Ok(())
    }
}

impl Peers for CudaContext {
    fn can_access_peer(&self, other: &dyn Backend) -> Result<bool> {
        let Some(other) = as_cuda(other) else {
            return Ok(false);
        };
        if self.device.handle == other.device.handle {
            return Ok(self.handle() == other.handle());
        }
        let mut can_access = 0;
        // SAFETY: the pointer is to a local, and both devices came from the driver.
        self.call(|cu| unsafe {
            cu.cuDeviceCanAccessPeer(&mut can_access, self.device.handle, other.device.handle)
        })?;
        Ok(can_access != 0)
    }

    fn enable_peer_access(&self, other: &Arc<dyn Backend>) -> Result<()> {
        if self.has_peer_access(&**other) {
            return Ok(());
        }
        if let Some(peer) = as_cuda(&**other).filter(|peer| peer.handle() != self.handle()) {
            self.call(
                // SAFETY: `peer` keeps its context alive.
                |cu| match unsafe { cu.cuCtxEnablePeerAccess(peer.handle(), 0) } {
                    Err(error)
                        if has_status(error, CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) =>
                    {
                        Ok(())
                    }
                    enabled => enabled,
                },
            )?;
            peer.open_to(self.device.handle)?;
        }
        let enabled = &mut lock(&self.peers).enabled;
        enabled.retain(|peer| peer.strong_count() != 0);
        enabled.push(Arc::downgrade(other));
        Ok(())
    }

    fn has_peer_access(&self, other: &dyn Backend) -> bool {
        // A `Weak` keeps its allocation, so no later context can have that address.
        (lock(&self.peers).enabled.iter()).any(|peer| ptr::addr_eq(peer.as_ptr(), other))
    }

    fn is_peer(&self, other: &dyn Backend) -> bool {
        as_cuda(other).is_some()
    }

    unsafe fn copy_from_peer(
        &self,
        stream: StreamHandle,
        dst: Place,
        other: &dyn Backend,
        src: Place,
        bytes: usize,
    ) -> Result<()> {
        let other = as_cuda(other)
            .ok_or_else(|| error!(Unsupported, "the source is not a CUDA context"))?;
        // SAFETY: the core checked both ranges, each in the context given with it.
        self.call(|cu| unsafe {
            cu.cuMemcpyPeerAsync(
                address(dst),
                self.handle(),
                address(src),
                other.handle(),
                bytes,
                stream.0 as _,
            )
        })
    }
}
