//! darktable's kernels, unchanged. `ci/darktable` fetches them and runs these cases.

use std::ffi::c_void;
use std::fs;
use std::path::PathBuf;
use std::ptr::null_mut;

use gpu_safe::sys::opencl::*;
use gpu_safe::{
    AnyBuffer, Api, ArgList, CompileCache, ContextOptions, Feature, Function, Grid, Sampler,
    Shared, Source,
};
use gpu_test::{Outcome, Rig, cases, skip};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, ClMem, Image};

cases! {
    every_kernel_that_builds_can_be_given_its_arguments,
    a_raw_photo_is_developed_as_through_opencl3_and_on_other_drivers,
}

const WIDTH: usize = 320;
const HEIGHT: usize = 240;
/// darktable's code for a sensor whose rows are red and green, then green and blue.
const RGGB: u32 = 0x9494_9494;
const BLACK: f32 = 512.0;
const RANGE: f32 = 15000.0;
const GAINS: [f32; 4] = [2.0, 1.0, 1.5, 1.0];

fn folder(rig: &Rig) -> Outcome<PathBuf> {
    rig.needs_api(Api::OpenCl)?;
    rig.needs(Feature::Images)?;
    let folder = std::env::var_os("GPU_SAFE_TEST_DARKTABLE");
    skip(
        folder.is_none(),
        "needs darktable's kernels: run ci/darktable",
    )?;
    Ok(folder.unwrap_or_default().into())
}

/// The type, the address space and the access of a parameter, as the driver tells them.
fn declaration(kernel: &Function, index: usize) -> Outcome<(String, u32, u32)> {
    let (cl, handle) = (OpenCl::load()?, kernel.opencl_handle()?);
    let (mut name, mut space, mut access) = ([0u8; 256], 0u32, 0u32);
    let answers: [(_, usize, *mut c_void); 3] = [
        (CL_KERNEL_ARG_TYPE_NAME, 255, name.as_mut_ptr().cast()),
        (CL_KERNEL_ARG_ADDRESS_QUALIFIER, 4, (&raw mut space).cast()),
        (CL_KERNEL_ARG_ACCESS_QUALIFIER, 4, (&raw mut access).cast()),
    ];
    for (query, size, answer) in answers {
        // SAFETY: the kernel is alive, and each answer has so many bytes.
        unsafe { cl.clGetKernelArgInfo(handle, index as u32, query, size, answer, null_mut())? };
    }
    let name = String::from_utf8_lossy(&name).replace(['\0', '*'], "");
    Ok((name.trim().replace("unsigned ", "u"), space, access))
}

/// Launches no threads with arguments of the declared types, which are checked all the same.
fn give_arguments(Rig { stream, .. }: &Rig, kernel: &Function) -> Outcome<bool> {
    let count = kernel.parameter_count().unwrap_or_default();
    let declared = (0..count)
        .map(|at| declaration(kernel, at))
        .collect::<Outcome<Vec<_>>>()?;
    let mut images = (0..count)
        .map(|_| stream.zeroed_image::<f32>([1, 1]))
        .collect::<Result<Vec<_>, _>>()?;
    let mut buffers: Vec<Option<AnyBuffer>> = declared.iter().map(|_| None).collect();
    let mut args = ArgList::new();
    for (((name, space, access), image), buffer) in
        declared.iter().zip(&mut images).zip(&mut buffers)
    {
        macro_rules! by_type {
            ($($name:pat => $rust:ty,)*) => {
                match (name.as_str(), *space) {
                    ("image2d_t", _) if *access == CL_KERNEL_ARG_ACCESS_READ_ONLY => args.push(&*image),
                    ("image2d_t", _) => args.push(image),
                    ("sampler_t", _) => args.push(Sampler::new()),
                    $(
                        ($name, CL_KERNEL_ARG_ADDRESS_PRIVATE) => args.push(<$rust>::default()),
                        ($name, CL_KERNEL_ARG_ADDRESS_LOCAL) => args.push(Shared::<$rust>::new(1)),
                        ($name, _) => args.push(buffer.insert(stream.zeros::<$rust>(1)?.into())),
                    )*
                    // An enum, or a pointer to structs or arrays.
                    (_, CL_KERNEL_ARG_ADDRESS_PRIVATE) => args.push([0u8; 4]),
                    _ => args.push(buffer.insert(stream.zeros::<[u8; 1]>(1)?.into())),
                }
            };
        }
        by_type! {
            "float" => f32, "float2" => [f32; 2], "float3" | "float4" => [f32; 4],
            "int" => i32, "int2" => [i32; 2], "int4" => [i32; 4], "uint" => u32, "uchar" => u8,
            "char2" => [i8; 2], "uchar4" => [u8; 4], "ushort" => u16, "uint4" => [u32; 4],
        };
    }
    // SAFETY: an empty grid runs nothing.
    unsafe { kernel.launch(stream, 0, args)? };
    Ok(declared.iter().any(|(name, ..)| name.starts_with("image")))
}

fn every_kernel_that_builds_can_be_given_its_arguments(rig: &Rig) -> Outcome {
    let (folder, rig) = (
        folder(rig)?,
        rig.with(ContextOptions::new().compile_cache(CompileCache::Off))?,
    );
    let (mut files, mut kernels, mut with_images) = (0, 0, 0);
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == "cl") {
            let module = rig.context.compile(Source::file(&path)?)?;
            files += 1;
            for name in module.kernel_names().unwrap_or_default() {
                with_images += usize::from(give_arguments(&rig, &module.function(name)?)?);
                kernels += 1;
            }
        }
    }
    println!("all {kernels} kernels of {files} files, {with_images} of them with images");
    assert!(with_images > 100);
    Ok(())
}

/// Smooth gradients, and a disc with a sharp edge.
fn scene(x: usize, y: usize) -> [f32; 3] {
    let disc = if x.abs_diff(200).pow(2) + y.abs_diff(80).pow(2) < 900 {
        0.3
    } else {
        0.0
    };
    [
        x as f32 / 700.0,
        0.1 + y as f32 / 600.0,
        (x + y) as f32 / 1200.0,
    ]
    .map(|it| it + disc)
}

fn sensor() -> Vec<u16> {
    let read =
        |x: usize, y: usize| BLACK + RANGE * scene(x, y)[x % 2 + y % 2] / GAINS[x % 2 + y % 2];
    (0..WIDTH * HEIGHT)
        .map(|at| read(at % WIDTH, at / WIDTH) as u16)
        .collect()
}

const SIZE: [i32; 2] = [WIDTH as i32, HEIGHT as i32];
/// The local memory of the two demosaicing kernels, in pixels, for blocks of 16 × 8.
const TILES: [usize; 2] = [22 * 14, 18 * 10];

fn develop(
    Rig {
        context, stream, ..
    }: &Rig,
    folder: &std::path::Path,
) -> Outcome<Vec<[f32; 4]>> {
    let basic = context.compile(Source::file(folder.join("basic.cl"))?)?;
    let ppg = context.compile(Source::file(folder.join("demosaic_ppg.cl"))?)?;
    let (extent, [w, h]) = ([WIDTH, HEIGHT], SIZE);
    let (raw, grid) = (
        stream.upload_image(extent, &sensor())?,
        Grid::from(extent).block([16, 8]),
    );
    let (mut linear, mut balanced) = (
        stream.zeroed_image::<f32>(extent)?,
        stream.zeroed_image::<f32>(extent)?,
    );
    let (mut a, mut b) = (
        stream.zeroed_image::<[f32; 4]>(extent)?,
        stream.zeroed_image::<[f32; 4]>(extent)?,
    );
    let (black, range) = (stream.upload(&[BLACK; 4])?, stream.upload(&[RANGE; 4])?);
    let (mut gains, pattern) = (stream.upload(&GAINS)?, stream.zeros::<[u8; 6]>(6)?);
    let (green_tile, tile) = (
        Shared::<f32>::new(TILES[0]),
        Shared::<[f32; 4]>::new(TILES[1]),
    );
    // SAFETY: each kernel stays inside the size that it is given, and has the tables and the local
    // memory that darktable gives it.
    unsafe {
        basic.function("rawprepare_1f")?.launch(
            stream,
            extent,
            (&raw, &mut linear, w, h, 0, 0, &black, &range, 0, 0),
        )?;
        basic.function("whitebalance_1f")?.launch(
            stream,
            extent,
            (
                &linear,
                &mut balanced,
                w,
                h,
                &mut gains,
                RGGB,
                0,
                0,
                &pattern,
            ),
        )?;
        ppg.function("border_interpolate")?.launch(
            stream,
            extent,
            (&balanced, &mut a, w, h, RGGB, 3),
        )?;
        ppg.function("ppg_demosaic_green")?.launch(
            stream,
            grid,
            (&balanced, &mut a, w, h, RGGB, green_tile),
        )?;
        ppg.function("ppg_demosaic_redblue")?.launch(
            stream,
            grid,
            (&a, &mut b, w, h, RGGB, tile),
        )?;
        basic
            .function("exposure")?
            .launch(stream, extent, (&b, &mut a, w, h, 0.0f32, 2.0f32))?;
        basic
            .function("flip")?
            .launch(stream, extent, (&a, &mut b, w, h, 1))?;
    }
    Ok(stream.download_image(&b)?)
}

fn develop_with_opencl3(rig: &Rig, folder: &std::path::Path) -> Outcome<Vec<[f32; 4]>> {
    let context = opencl3::context::Context::from_device(
        &rig.device.opencl_handle()?.cast::<c_void>().into(),
    )?;
    let queue = opencl3::command_queue::CommandQueue::create_default(&context, 0)?;
    let build = |file: &str| -> Outcome<_> {
        let (text, options) = (
            fs::read_to_string(folder.join(file))?,
            format!("-I {}", folder.display()),
        );
        Ok(
            opencl3::program::Program::create_and_build_from_source(&context, &text, &options)
                .expect("it builds"),
        )
    };
    let (basic, ppg, [w, h]) = (build("basic.cl")?, build("demosaic_ppg.cl")?, SIZE);
    let (mut sensor, mut pixels) = (sensor(), vec![[0.0f32; 4]; WIDTH * HEIGHT]);
    let copied = CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR;
    // SAFETY: each memory object is made from host memory of at least its size. The launches are those
    // of `develop`.
    unsafe {
        let image = |image_channel_order, image_channel_data_type, host: *mut c_void| {
            let format = opencl3::types::cl_image_format {
                image_channel_order,
                image_channel_data_type,
            };
            let shape = opencl3::types::cl_image_desc {
                image_type: CL_MEM_OBJECT_IMAGE2D,
                image_width: WIDTH,
                image_height: HEIGHT,
                ..std::mem::zeroed()
            };
            Image::create(&context, copied, &format, &shape, host)
        };
        let (raw, zeros) = (
            image(CL_R, CL_UNSIGNED_INT16, sensor.as_mut_ptr().cast())?,
            pixels.as_mut_ptr().cast(),
        );
        let [linear, balanced, a, b] = [CL_R, CL_R, CL_RGBA, CL_RGBA]
            .map(|order| image(order, CL_FLOAT, zeros).expect("an image"));
        let [black, range, gains] = [[BLACK; 4], [RANGE; 4], GAINS].map(|mut table| {
            Buffer::<f32>::create(&context, copied, 4, table.as_mut_ptr().cast()).expect("a buffer")
        });
        let pattern = Buffer::<u8>::create(&context, copied, 36, zeros)?;
        macro_rules! launch {
            ($program:ident $name:literal: $from:ident $to:ident $(, $value:expr)* $(; $local:expr)?) => {
                ExecuteKernel::new(&Kernel::create(&$program, $name)?)
                    .set_arg(&$from.get()).set_arg(&$to.get()).set_arg(&w).set_arg(&h)
                    $(.set_arg(&$value))*
                    $(.set_arg_local_buffer($local))?
                    .set_global_work_sizes(&[WIDTH, HEIGHT])
                    .set_local_work_sizes(&[16, 8])
                    .enqueue_nd_range(&queue)?
            };
        }
        launch!(basic "rawprepare_1f": raw linear, 0, 0, black.get(), range.get(), 0, 0);
        launch!(basic "whitebalance_1f": linear balanced, gains.get(), RGGB, 0, 0, pattern.get());
        launch!(ppg "border_interpolate": balanced a, RGGB, 3);
        launch!(ppg "ppg_demosaic_green": balanced a, RGGB; 4 * TILES[0]);
        launch!(ppg "ppg_demosaic_redblue": a b, RGGB; 16 * TILES[1]);
        launch!(basic "exposure": b a, 0.0f32, 2.0f32);
        launch!(basic "flip": a b, 1);
        queue.enqueue_read_image(
            &b,
            CL_TRUE,
            [0; 3].as_ptr(),
            [WIDTH, HEIGHT, 1].as_ptr(),
            0,
            0,
            zeros,
            &[],
        )?;
    }
    Ok(pixels)
}

fn a_raw_photo_is_developed_as_through_opencl3_and_on_other_drivers(rig: &Rig) -> Outcome {
    let folder = folder(rig)?;
    let colours = |pixels: Vec<[f32; 4]>| {
        Vec::from_iter(pixels.into_iter().flat_map(|[r, g, b, _]| [r, g, b]))
    };
    let ours = colours(develop(rig, &folder)?);
    assert!(ours == colours(develop_with_opencl3(rig, &folder)?));

    // The photo is the scene, twice as bright and upside down, but for the edge of the disc.
    let expected = (0..WIDTH * HEIGHT).flat_map(|at| scene(at % WIDTH, HEIGHT - 1 - at / WIDTH));
    let errors = ours
        .iter()
        .zip(expected)
        .map(|(found, expected)| (found - 2.0 * expected).abs());
    assert!(errors.filter(|error| *error < 0.01).count() > ours.len() * 98 / 100);

    let results = folder.join("developed");
    fs::create_dir_all(&results)?;
    for entry in fs::read_dir(&results)? {
        let path = entry?.path();
        let theirs: Vec<f32> = bytemuck::pod_collect_to_vec(&fs::read(&path)?);
        let differences = ours.iter().zip(&theirs).map(|(a, b)| (a - b).abs());
        let largest = differences.clone().fold(0.0, f32::max);
        println!("at most {largest:e} from {}", path.display());
        // The demosaic chooses a direction by comparing gradients, so rounding can tip a tie.
        assert!(
            differences.filter(|it| *it < 1e-5).count() > ours.len() * 99 / 100,
            "{}",
            path.display()
        );
    }
    let name = rig
        .device
        .driver()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    Ok(fs::write(
        results.join(&name[..name.len().min(40)]),
        bytemuck::cast_slice(&ours),
    )?)
}
