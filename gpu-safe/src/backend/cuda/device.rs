//! Finding devices and reading their facts.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use gpu_sys::cuda::{CUdevice, CUdevice_attribute as Attribute, CUresult, CUuuid, Cuda};

use super::toolkit::{self, Target, Toolkit};
use super::{CudaContext, features};
use crate::backend::{
    Adapter, Api, Backend, DeviceInfo, DeviceKind, Discovery, Language, Limits, PciAddress,
    decode_text,
};
use crate::error::Result;

/// A stream's work can run out of order if `cuGraphLaunch` overlaps another call on that stream. Seen
/// on driver 580. No version is known to be free of it, so `Executable::launch` always forbids that.
const GRAPH_LAUNCH_QUIRK: &str = "reorders_around_graph_launches";

pub(crate) struct CudaDevice {
    pub(crate) cu: &'static Cuda,
    pub(crate) handle: CUdevice,
    info: DeviceInfo,
    driver_version: (u32, u32),
}

pub(in crate::backend) fn discover() -> Discovery {
    let mut found = Discovery::default();
    let cu = match Cuda::load() {
        Ok(cu) => cu,
        Err(error) => return found.note(error),
    };
    found = found.loaded(cu.path(), cu.attempts());
    let (mut version, mut count) = (0, 0);
    // SAFETY: both pointers are to local integers.
    let started = unsafe {
        cu.cuDriverGetVersion(&mut version)
            .and_then(|()| cu.cuInit(0))
            .and_then(|()| cu.cuDeviceGetCount(&mut count))
    };
    match started {
        Err(error) if error.status() != Some(CUresult::CUDA_ERROR_NO_DEVICE.0) => {
            return found.note(format_args!(
                "{error}: see whether `nvidia-smi` works, and restart after a driver update"
            ));
        }
        _ if count == 0 => {
            return found.note("the driver sees no device: check CUDA_VISIBLE_DEVICES");
        }
        _ => {}
    }
    let version = version.max(0) as u32;
    let driver_version = (version / 1000, version % 1000 / 10);
    for ordinal in 0..count {
        match describe(cu, ordinal, driver_version) {
            Ok(device) => found.adapters.push(Arc::new(device)),
            Err(error) => found = found.note(format_args!("left out device {ordinal}: {error}")),
        }
    }
    found
}

fn attribute(cu: &Cuda, device: CUdevice, id: Attribute) -> Result<c_int, gpu_sys::Error> {
    let mut value = 0;
    // SAFETY: `value` is a local integer, and the driver refuses an unknown device or attribute.
    unsafe { cu.cuDeviceGetAttribute(&mut value, id, device) }.map(|()| value)
}

fn describe(
    cu: &'static Cuda,
    ordinal: c_int,
    driver_version: (u32, u32),
) -> Result<CudaDevice, gpu_sys::Error> {
    let (mut handle, mut name, mut memory, mut uuid) = (0, [0u8; 256], 0, CUuuid::default());
    // SAFETY: each pointer is to a local of the type that the call writes, and the name's length
    // is that of its array.
    unsafe {
        cu.cuDeviceGet(&mut handle, ordinal)?;
        cu.cuDeviceGetName(
            name.as_mut_ptr().cast::<c_char>(),
            name.len() as c_int,
            handle,
        )?;
        cu.cuDeviceTotalMem_v2(&mut memory, handle)?;
        cu.cuDeviceGetUuid_v2(&mut uuid, handle)?;
    }
    let query = |id| attribute(cu, handle, id).map(|value| value.max(0) as usize);
    let query_xyz =
        |[x, y, z]: [Attribute; 3]| Ok::<_, gpu_sys::Error>([query(x)?, query(y)?, query(z)?]);
    // An older driver refuses newer attributes, which counts as not having the feature.
    let has = |id| query(id).is_ok_and(|value| value != 0);

    let limits = Limits {
        block_threads: query(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        block: query_xyz([
            Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X,
            Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y,
            Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z,
        ])?,
        all_blocks: usize::MAX,
        blocks: query_xyz([
            Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X,
            Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y,
            Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z,
        ])?,
        shared_bytes: query(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?.max(
            query(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
        ),
        allocation_bytes: memory,
        compute_units: query(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        axis_threads: usize::MAX,
        argument_alignment: 1,
        pitch_alignment: query(Attribute::CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT)?.max(1),
    };
    let info = DeviceInfo {
        api: Api::Cuda,
        kind: DeviceKind::Gpu,
        ordinal: ordinal as usize,
        name: decode_text(name.split(|byte| *byte == 0).next().unwrap_or(&[])),
        driver: format!("CUDA {}.{}", driver_version.0, driver_version.1),
        memory_bytes: memory as u64,
        shares_host_memory: has(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED),
        has_flat_addresses: true,
        has_image_handles: true,
        chooses_blocks: false,
        uuid: Some(bytemuck::cast(uuid.bytes)),
        pci: Some(PciAddress {
            domain: query(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)? as u32,
            bus: query(Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)? as u32,
            device: query(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)? as u32,
            function: 0,
        }),
        compute_capability: Some((
            query(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? as u32,
            query(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)? as u32,
        )),
        limits,
        features: features::of(cu, has),
        quirks: vec![GRAPH_LAUNCH_QUIRK],
    };
    Ok(CudaDevice {
        cu,
        handle,
        info,
        driver_version,
    })
}

impl CudaDevice {
    /// What code for this device must suit.
    pub(super) fn target(&self) -> Target {
        Target {
            capability: self.info.compute_capability.unwrap_or_default(),
            driver: Some(self.driver_version),
        }
    }

    pub(crate) fn attribute(&self, id: Attribute) -> Result<c_int, gpu_sys::Error> {
        attribute(self.cu, self.handle, id)
    }
}

impl Adapter for CudaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn accepts(&self, language: Language) -> bool {
        match language {
            Language::Portable | Language::Cuda => Toolkit::choose(self.target())
                .is_ok_and(|toolkit| toolkit.driver_conflict().is_none()),
            Language::Ptx | Language::Binary => true,
            Language::OpenCl | Language::SpirV => false,
        }
    }

    fn open(self: Arc<Self>) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(CudaContext::retain(self)?))
    }

    fn describe_compiler(&self) -> Vec<String> {
        toolkit::describe(self.target())
    }
}
