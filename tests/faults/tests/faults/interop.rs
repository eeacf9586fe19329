//! Foreign handles and CUDA's graphics types.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::ptr::{dangling_mut, null_mut};

use gpu_faults::{CUDA, Lab, OPENCL, Setup, cases, eventually};
use gpu_safe::cuda::{
    Array, BinarySemaphore, EglImage, ExternalMemory, Plane, Sampling, Texture, TimelineSemaphore,
};
use gpu_safe::sys::cuda::Cuda;
use gpu_safe::sys::opencl::{CL_CONTEXT_PLATFORM, OpenCl};
use gpu_safe::{Context, ContextOptions, Feature, Ownership, Rect, Result};
use gpu_test::{Outcome, assert_fails};

use crate::sweeps::sweep;

cases! {
    [CUDA, OPENCL] => { a_loan_on_one_stream_makes_no_call_of_ours }
    [CUDA] => {
        owned_handles_are_released_and_borrowed_ones_are_not,
        a_pitched_frame_has_planes_that_keep_it_registered,
        any_call_may_fail_in_arrays_and_textures,
        any_call_may_fail_in_images,
        any_call_may_fail_in_imports,
        any_call_may_fail_in_buffer_textures_and_timeline_semaphores,
    }
    [OPENCL] => { a_module_gives_its_binary_in_a_context_of_several_devices }
    [Setup::named("cuda-11.4").cuda(11040, "gpu")] => { a_driver_without_imports_says_so_and_does_the_rest }
}

/// Gives `import` a descriptor, and sees that it has been closed afterwards.
fn with_descriptor<R>(import: impl FnOnce(OwnedFd) -> Result<R>) -> Result<R> {
    let (given, mut kept) = UnixStream::pair().unwrap();
    let imported = import(given.into());
    assert!(kept.write(&[0]).is_err(), "the descriptor is still open");
    imported
}

fn a_loan_on_one_stream_makes_no_call_of_ours(lab: &Lab) -> Outcome {
    let stream = lab.stream()?;
    let (mut a, b) = (stream.zeros::<u32>(4)?, stream.zeros::<u32>(4)?);
    let mut lend = || match lab.pick(true, false) {
        true => stream.cuda_lend((&mut a, &b), drop),
        false => stream.opencl_lend((&mut a, &b), drop),
    };
    let calls = lab.fake().calls_of(|| (0..1000).try_for_each(|_| lend()))?;
    assert_eq!(
        calls.tally(),
        lab.pick(vec![("cuCtxGetCurrent", 1000)], vec![])
    );
    Ok(())
}

fn owned_handles_are_released_and_borrowed_ones_are_not(lab: &Lab) -> Outcome {
    let (cu, device) = (Cuda::load()?, lab.device()?.cuda_handle()?);
    for is_primary in [true, false] {
        let (mut raw_context, mut raw_stream, mut raw_event, mut start) =
            (null_mut(), null_mut(), null_mut(), 0);
        // SAFETY: each handle is made here, borrowed once, and then given away.
        unsafe {
            if is_primary {
                cu.cuDevicePrimaryCtxRetain(&mut raw_context, device)?;
                cu.cuCtxPushCurrent_v2(raw_context)?;
            } else {
                cu.cuCtxCreate_v2(&mut raw_context, 0, device)?;
            }
            cu.cuStreamCreateWithPriority(&mut raw_stream, 1, 0)?;
            cu.cuEventCreate(&mut raw_event, 0)?;
            cu.cuEventRecord(raw_event, raw_stream)?;
            cu.cuMemAlloc_v2(&mut start, 16)?;
            cu.cuCtxPopCurrent_v2(&mut null_mut())?;
            for (ownership, left) in [
                ((|| Ownership::Borrowed) as fn() -> _, 4),
                (|| Ownership::Owned, 0),
            ] {
                let context = Context::cuda_wrap(raw_context, ownership(), ContextOptions::new())?;
                let stream = context.cuda_wrap_stream(raw_stream, ownership())?;
                stream.wait_for([&context.cuda_wrap_event(raw_event, ownership())?])?;
                stream.fill(
                    &mut stream.cuda_wrap_memory::<u32>(start, 4, ownership())?,
                    1u32,
                )?;
                drop((stream, context));
                assert!(
                    eventually(|| lab.fake().alive().len() == left),
                    "{:?}",
                    lab.fake().alive()
                );
            }
        }
    }
    Ok(())
}

fn a_module_gives_its_binary_in_a_context_of_several_devices(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (id, properties) = (
        device.opencl_handle()?,
        [CL_CONTEXT_PLATFORM, device.opencl_platform()? as isize, 0],
    );
    // SAFETY: the fake takes one device twice, and the context is made here and given away.
    let context = unsafe {
        let raw = OpenCl::load()?.clCreateContext(
            properties.as_ptr(),
            2,
            [id, id].as_ptr(),
            None,
            null_mut(),
        )?;
        Context::opencl_wrap(raw, id, Ownership::Owned, ContextOptions::new())?
    };
    // The fake's binary is the source.
    assert!(String::from_utf8(context.compile(lab.source())?.binary()?)?.contains("void add("));
    assert!(context.compile(lab.source())?.is_from_cache());
    Ok(())
}

fn a_pitched_frame_has_planes_that_keep_it_registered(lab: &Lab) -> Outcome {
    let stream = lab.stream()?;
    // SAFETY: the fake takes any pointer for an image.
    let mut image = unsafe { EglImage::register(stream.context(), dangling_mut())? };
    assert_fails!(
        image.take_plane::<u8>(1),
        InvalidInput,
        "`[u8; 2]`, not `u8`"
    );
    let (
        Plane::Pitched {
            buffer: luma,
            extent: [6, 4],
            pitch: 512,
            ..
        },
        Plane::Pitched {
            buffer: chroma,
            extent: [3, 2],
            pitch: 256,
            ..
        },
    ) = (image.take_plane::<u8>(0)?, image.take_plane::<[u8; 2]>(1)?)
    else {
        panic!("the planes have other layouts")
    };
    drop(image);
    let (column, mut found) = (Rect::new([1, 2]), [[0; 2]; 2]);
    stream.read_rect(
        &mut found,
        column,
        &chroma,
        column.at([2, 0]).row_pitch(256),
    )?;
    assert_eq!(
        (found, stream.get(&luma, luma.len() - 1)?),
        ([[4, 4], [5, 5]], 3)
    );
    let last_drops = lab.fake().calls_of(|| {
        drop((luma, chroma));
        Ok(())
    })?;
    assert_eq!(last_drops.count("cuGraphicsUnregisterResource"), 1);
    Ok(())
}

fn any_call_may_fail_in_arrays_and_textures(lab: &Lab) -> Outcome {
    sweep(lab, |stream| {
        let (mut array, row) = (Array::<u8>::zeros(stream, [3, 2])?, Rect::new([2, 1]));
        array.surface()?;
        stream.write_rect_async(&mut array, row.at([1, 1]), vec![7, 8], row)?;
        let texture = Texture::new(array, Sampling::new())?;
        let all = texture.memory().rect();
        let read =
            stream
                .context()
                .stream()?
                .read_rect_async(vec![9; 6], all, texture.memory(), all)?;
        drop(texture);
        read.wait()
            .map(|texels| assert_eq!(texels, [0, 0, 0, 0, 7, 8]))
    })
}

fn any_call_may_fail_in_images(lab: &Lab) -> Outcome {
    sweep(lab, |stream| {
        let (first, row) = (stream.upload_image([2], &[7u8, 8])?, Rect::new([2, 1]));
        let mut second = stream.zeroed_image::<u8>([3, 2])?;
        stream.copy_rect(&mut second, row.at([1, 1]), &first, row)?;
        stream.fill_image(&mut second, row, 1)?;
        drop(first);
        (stream.download_image(&second)).map(|texels| assert_eq!(texels, [1, 1, 0, 0, 7, 8]))
    })
}

fn any_call_may_fail_in_imports(lab: &Lab) -> Outcome {
    sweep(lab, |stream| {
        let context = stream.context();
        // SAFETY: the fake takes any descriptor, and any pointer for an image.
        let (semaphore, mut buffer, mut image) = unsafe {
            (
                with_descriptor(|fd| BinarySemaphore::import(context, fd))?,
                with_descriptor(|fd| ExternalMemory::new(18).import::<u32>(context, fd))?,
                EglImage::register(context, dangling_mut())?,
            )
        };
        image.take_plane::<u8>(0)?;
        stream.fill(&mut buffer, 3)?;
        semaphore.signal(stream, (&buffer,))?;
        drop(semaphore);
        stream
            .download(&buffer)
            .map(|values| assert_eq!(values, [3; 4]))
    })
}

fn any_call_may_fail_in_buffer_textures_and_timeline_semaphores(lab: &Lab) -> Outcome {
    sweep(lab, |stream| {
        let (mut buffer, pitch) = stream.pitched::<u8>(3, 2)?;
        // SAFETY: the fake takes any descriptor.
        let semaphore =
            with_descriptor(|fd| unsafe { TimelineSemaphore::import(stream.context(), fd) })?;
        semaphore.wait(stream, 1, (&mut buffer,))?;
        let linear = Texture::new(&buffer, Sampling::new())?;
        let pitched = Texture::pitched(&buffer, [3, 2], pitch, Sampling::new())?;
        semaphore.signal(stream, 2, (&buffer,))?;
        drop((semaphore, linear, pitched));
        stream.get(&buffer, pitch).map(|texel| assert_eq!(texel, 0))
    })
}

fn a_driver_without_imports_says_so_and_does_the_rest(lab: &Lab) -> Outcome {
    let (stream, device) = (lab.stream()?, lab.device()?);
    let asked = [
        Feature::BinarySemaphores,
        Feature::TimelineSemaphores,
        Feature::ExternalMemory,
        Feature::Textures,
    ];
    assert_eq!(
        asked.map(|feature| device.supports(feature)),
        [false, false, false, true]
    );
    // SAFETY: neither reaches the driver.
    unsafe {
        assert_fails!(
            with_descriptor(|fd| BinarySemaphore::import(stream.context(), fd)),
            Unsupported,
            "BinarySemaphores"
        );
        assert_fails!(
            with_descriptor(|fd| ExternalMemory::new(4).import::<u8>(stream.context(), fd)),
            Unsupported
        );
    }
    assert_eq!(Array::<u8>::zeros(&stream, [4, 4])?.extent(), [4, 4, 1]);
    Ok(())
}
