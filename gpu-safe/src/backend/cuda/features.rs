//! What a device and its driver can do.

use gpu_sys::cuda::{CUdevice_attribute as Attribute, Cuda};

use crate::backend::Feature;

/// `has` tells whether an attribute of the device is set.
pub(super) fn of(cu: &Cuda, has: impl Fn(Attribute) -> bool) -> Vec<Feature> {
    let mut features = vec![
        Feature::ConcurrentSlices,
        Feature::F64,
        Feature::DynamicSharedMemory,
        Feature::ModuleGlobals,
    ];
    let raw = cu.raw();
    let has_semaphores = [
        raw.cuImportExternalSemaphore.is_some(),
        raw.cuWaitExternalSemaphoresAsync.is_some(),
        raw.cuSignalExternalSemaphoresAsync.is_some(),
        raw.cuDestroyExternalSemaphore.is_some(),
    ] == [true; 4];
    let has_arrays = raw.cuArray3DCreate_v2.is_some() && raw.cuTexObjectCreate.is_some();
    let has_virtual_memory = usize::BITS == u64::BITS
        && has(Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)
        && [
            raw.cuMemAddressReserve.is_some(),
            raw.cuMemAddressFree.is_some(),
            raw.cuMemCreate.is_some(),
            raw.cuMemRelease.is_some(),
            raw.cuMemMap.is_some(),
            raw.cuMemUnmap.is_some(),
            raw.cuMemSetAccess.is_some(),
        ] == [true; 7];
    let has_managed_memory = has(Attribute::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY);
    let optional = [
        (Feature::GrowInPlace, has_virtual_memory),
        (Feature::UnifiedMemory, has_managed_memory),
        (
            Feature::ConcurrentUnifiedMemory,
            has_managed_memory && has(Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS),
        ),
        (
            Feature::PeerAccess,
            has(Attribute::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING),
        ),
        (
            Feature::Ipc,
            cfg!(target_os = "linux")
                && has_virtual_memory
                && has(Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)
                && has(Attribute::CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS)
                && raw.cuStreamWriteValue64_v2.is_some(),
        ),
        (
            Feature::TensorMaps,
            raw.cuTensorMapEncodeTiled.is_some()
                && has(Attribute::CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED),
        ),
        (
            Feature::Partitions,
            usize::BITS == u64::BITS && raw.cuGreenCtxStreamCreate.is_some(),
        ),
        (Feature::OpenGl, raw.cuGraphicsGLRegisterBuffer.is_some()),
        (
            Feature::StreamPriority,
            has(Attribute::CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED),
        ),
        (
            Feature::CooperativeLaunch,
            has(Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH),
        ),
        (
            Feature::ClusterLaunch,
            raw.cuLaunchKernelEx.is_some() && has(Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH),
        ),
        (Feature::Images, has_arrays),
        (Feature::Textures, has_arrays),
        (Feature::EglImages, raw.cuGraphicsEGLRegisterImage.is_some()),
        (
            Feature::ExternalMemory,
            raw.cuImportExternalMemory.is_some(),
        ),
        (Feature::BinarySemaphores, has_semaphores),
        (
            Feature::TimelineSemaphores,
            has_semaphores
                && has(Attribute::CU_DEVICE_ATTRIBUTE_TIMELINE_SEMAPHORE_INTEROP_SUPPORTED),
        ),
    ];
    features.extend(
        optional
            .into_iter()
            .filter(|(_, present)| *present)
            .map(|(feature, _)| feature),
    );
    features
}
