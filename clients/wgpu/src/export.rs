//! A wgpu buffer whose memory another API can import.
//!
//! wgpu can't export the memory that it allocates. So the buffer is made with Vulkan, on wgpu's own device,
//! and handed to wgpu.

use std::os::fd::{FromRawFd, OwnedFd};

use ash::{khr, vk};
use wgpu::hal::api::Vulkan;

use crate::Result;

const AS_DESCRIPTOR: vk::ExternalMemoryHandleTypeFlags =
    vk::ExternalMemoryHandleTypeFlags::OPAQUE_FD;

/// A dedicated allocation that a buffer is at the start of.
pub(crate) struct Exported {
    pub(crate) buffer: wgpu::Buffer,
    pub(crate) fd: OwnedFd,
    pub(crate) allocation_bytes: usize,
}

/// The UUID of the adapter's card, which CUDA knows it by too.
pub(crate) fn uuid_of(adapter: &wgpu::Adapter) -> Option<[u8; 16]> {
    let mut ids = vk::PhysicalDeviceIDProperties::default();
    // SAFETY: the handles are only read, and the structures are locals.
    unsafe {
        let adapter = adapter.as_hal::<Vulkan>()?;
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut ids);
        (adapter.shared_instance().raw_instance())
            .get_physical_device_properties2(adapter.raw_physical_device(), &mut properties);
    }
    Some(ids.device_uuid)
}

/// A storage buffer that can be copied from.
///
/// # Safety
/// Its bytes are written before wgpu reads them.
pub(crate) unsafe fn storage_buffer(device: &wgpu::Device, bytes: u64) -> Result<Exported> {
    // SAFETY: nothing of wgpu's is destroyed. The buffer is made on wgpu's device as it is described to wgpu,
    // which then owns it and its memory. The descriptor is new.
    unsafe {
        let hal = device
            .as_hal::<Vulkan>()
            .ok_or("the device is not Vulkan's")?;
        if !hal
            .enabled_device_extensions()
            .contains(&khr::external_memory_fd::NAME)
        {
            return Err("this Vulkan device can't export memory".into());
        }
        let (instance, vulkan) = (hal.shared_instance().raw_instance(), hal.raw_device());
        let mut external =
            vk::ExternalMemoryBufferCreateInfo::default().handle_types(AS_DESCRIPTOR);
        let usage = vk::BufferUsageFlags::STORAGE_BUFFER | vk::BufferUsageFlags::TRANSFER_SRC;
        let raw = vulkan.create_buffer(
            &vk::BufferCreateInfo::default()
                .size(bytes)
                .usage(usage)
                .push_next(&mut external),
            None,
        )?;

        let needs = vulkan.get_buffer_memory_requirements(raw);
        let types = instance.get_physical_device_memory_properties(hal.raw_physical_device());
        let suits = |(index, kind): &(u32, &vk::MemoryType)| {
            needs.memory_type_bits >> index & 1 != 0
                && kind
                    .property_flags
                    .contains(vk::MemoryPropertyFlags::DEVICE_LOCAL)
        };
        let (index, _) = (0..)
            .zip(types.memory_types_as_slice())
            .find(suits)
            .ok_or("no device memory suits the buffer")?;
        let mut export = vk::ExportMemoryAllocateInfo::default().handle_types(AS_DESCRIPTOR);
        let mut dedicated = vk::MemoryDedicatedAllocateInfo::default().buffer(raw);
        let wanted = vk::MemoryAllocateInfo::default()
            .allocation_size(needs.size)
            .memory_type_index(index);
        let memory = vulkan.allocate_memory(
            &wanted.push_next(&mut export).push_next(&mut dedicated),
            None,
        )?;
        vulkan.bind_buffer_memory(raw, memory, 0)?;
        let request = vk::MemoryGetFdInfoKHR::default()
            .memory(memory)
            .handle_type(AS_DESCRIPTOR);
        let fd = OwnedFd::from_raw_fd(
            khr::external_memory_fd::Device::new(instance, vulkan).get_memory_fd(&request)?,
        );
        drop(hal);

        let description = wgpu::BufferDescriptor {
            label: Some("shared with CUDA"),
            size: bytes,
            usage: wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC,
            mapped_at_creation: false,
        };
        let owned = wgpu::hal::vulkan::Buffer::from_raw_managed(raw, memory, 0, needs.size);
        let buffer = device.create_buffer_from_hal::<Vulkan>(owned, &description);
        Ok(Exported {
            buffer,
            fd,
            allocation_bytes: needs.size as usize,
        })
    }
}
