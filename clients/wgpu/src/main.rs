//! One buffer that CUDA and wgpu take turns on, with no copy: CUDA adds 1, and a shader doubles.
//!
//! Each side waits on the host for its own work before the other starts.

mod export;

use gpu_safe::cuda::ExternalMemory;
use gpu_safe::{Context, Device, Feature, ReduceOp};
use pollster::block_on;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const LEN: usize = 1 << 16;
const ROUNDS: u32 = 5;

const DOUBLE: &str = "
@group(0) @binding(0) var<storage, read_write> numbers: array<u32>;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) { numbers[id.x] *= 2u; }";

/// A card that both can use.
fn find_card() -> Option<(Device, wgpu::Adapter)> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapters = block_on(instance.enumerate_adapters(wgpu::Backends::VULKAN));
    adapters.into_iter().find_map(|adapter| {
        let uuid = export::uuid_of(&adapter)?;
        let is_it = |device: &Device| {
            device.uuid() == Some(uuid) && device.supports(Feature::ExternalMemory)
        };
        Some((Device::all().into_iter().find(is_it)?, adapter))
    })
}

/// A closure that doubles `buffer` with a shader, and waits for that.
fn doubler(
    device: &wgpu::Device,
    queue: &wgpu::Queue,
    buffer: &wgpu::Buffer,
) -> impl Fn() -> Result<()> {
    let source = wgpu::ShaderSource::Wgsl(DOUBLE.into());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source,
        }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &[wgpu::BindGroupEntry {
            binding: 0,
            resource: buffer.as_entire_binding(),
        }],
    });
    move || {
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &bindings, &[]);
        pass.dispatch_workgroups(LEN as u32 / 64, 1, 1);
        drop(pass);
        queue.submit([encoder.finish()]);
        device.poll(wgpu::PollType::wait_indefinitely())?;
        Ok(())
    }
}

fn main() -> Result<()> {
    let Some((card, adapter)) = find_card() else {
        println!("skipped: no card has both CUDA and Vulkan");
        return Ok(());
    };
    let (device, queue) = block_on(adapter.request_device(&Default::default()))?;
    let stream = Context::new(&card)?.stream()?;

    // SAFETY: CUDA writes the buffer first, and from then on the two take turns.
    let (exported, mut imported) = unsafe {
        let exported = export::storage_buffer(&device, (LEN * size_of::<u32>()) as u64)?;
        let memory = ExternalMemory::new(exported.allocation_bytes).dedicated(true);
        (
            exported.buffer,
            memory.import::<u32>(stream.context(), exported.fd)?,
        )
    };
    let (mut numbers, mut expected) = (
        imported.slice_mut(..LEN)?,
        (0..LEN as u32).collect::<Vec<_>>(),
    );
    stream.write(&mut numbers, &expected)?;

    let (double, ones) = (
        doubler(&device, &queue, &exported),
        stream.upload(&vec![1; LEN])?,
    );
    for _ in 0..ROUNDS {
        stream.reduce_into(ReduceOp::Sum, &mut numbers, &ones)?;
        stream.synchronize()?;
        double()?;
        expected
            .iter_mut()
            .for_each(|value| *value = (*value + 1) * 2);
    }
    assert!(stream.download(&numbers)? == expected);
    println!("CUDA and wgpu took {ROUNDS} turns each on one buffer of {card}");
    Ok(())
}
