//! Images and samplers as the arguments of kernels in each language.

use gpu_safe::{
    Addressing, Api, Feature, Filter, Graph, Image, ImageLayout, In, InImage, Module, Out,
    OutImage, Sampler, Source,
};
use gpu_test::{Gate, Outcome, Rig, assert_fails, cases};

use crate::images::layouts;

cases! {
    images_and_samplers_pair_freely_also_in_a_graph,
    a_launch_is_ordered_by_its_images,
    existing_opencl_kernels_take_images,
    existing_cuda_kernels_take_textures_and_surfaces,
    wrong_image_arguments_are_refused,
}

const PAIRS: &str = "#include <gpu_std.h>
const sampler_t BORDER = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
DEVICE float at_one(read_only image2d_t image, sampler_t sampler) { return read_imagef(image, sampler, make_float2(1.25f, 0.5f)).x; }
KERNEL void pairs(OUT(float, out), read_only image2d_t a, sampler_t s, read_only image2d_t b, sampler_t t) {
    if (global_id(0) != 0 || out_len < 7) return;
    out[0] = at_one(a, s), out[1] = at_one(a, t), out[2] = at_one(b, s), out[3] = at_one(b, t);
    out[4] = read_imagef(a, BORDER, make_int2(0, 0)).x, out[5] = read_imagef(a, BORDER, make_int2(-1, 0)).x;
    out[6] = 10 * get_image_width(b) + get_image_height(b);
}
KERNEL void sizes(OUT(float, out), read_only image3d_t volume, read_only image1d_array_t rows) {
    if (global_id(0) == 0 && out_len) out[0] = 10 * get_image_depth(volume) + get_image_array_size(rows);
}
KERNEL void bump(write_only image2d_t to, read_only image2d_t from) {
    int2 at = make_int2(global_id(0), global_id(1));
    write_imagef(to, at, read_imagef(from, at) + 1.0f);
}
KERNEL void number(u64 unused) {}";

type Pairs = (Out<f32>, InImage<f32>, Sampler, InImage<f32>, Sampler);
type Bump = (OutImage<f32>, InImage<f32>);

fn pairs(rig: &Rig) -> Outcome<Module> {
    rig.needs(Feature::Images)?;
    Ok(rig.context.compile(Source::portable(PAIRS))?)
}

fn images_and_samplers_pair_freely_also_in_a_graph(rig: &Rig) -> Outcome {
    let (stream, module) = (&rig.stream, pairs(rig)?);
    // SAFETY: both kernels test their length, and only read the images.
    let (pairs, sizes) = unsafe {
        (
            module.kernel::<Pairs>("pairs")?,
            module.kernel::<(Out<f32>, InImage<f32, 3>, InImage<f32, 1, true>)>("sizes")?,
        )
    };
    let (a, b) = (
        stream.upload_image([2, 1], &[4.0f32, 8.0])?,
        stream.upload_image([3, 1], &[[16.0f32; 4], [32.0; 4], [0.0; 4]])?,
    );
    let (nearest, linear, mut out) = (
        Sampler::new(),
        Sampler::new().filter(Filter::Linear),
        stream.zeros(7)?,
    );
    let mut graph = Graph::record(stream, |stream| {
        pairs.launch(stream, 1, (&mut out, &a, nearest, &b, linear))
    })?;
    drop((a, b));
    graph.replay(stream, (&mut out,))?;
    assert_eq!(
        stream.download(&out)?,
        [8.0, 7.0, 32.0, 28.0, 4.0, 0.0, 31.0]
    );
    let (volume, rows) = (
        stream.zeroed_image::<f32>(layouts()[2])?,
        stream.zeroed_image::<f32>(layouts()[3])?,
    );
    sizes.launch(stream, 1, (&mut out, &volume, &rows))?;
    assert_eq!(stream.get(&out, 0)?, 34.0);
    Ok(())
}

fn a_launch_is_ordered_by_its_images(rig: &Rig) -> Outcome {
    // SAFETY: portable source can use an image at any coordinates.
    let (bump, other) = (
        unsafe { pairs(rig)?.kernel::<Bump>("bump")? },
        rig.context.stream()?,
    );
    let image = || rig.stream.zeroed_image::<f32>([9, 7]);
    let (mut a, mut b) = (image()?, image()?);
    // These make the objects through which kernels use the images.
    bump.launch(&rig.stream, [9, 7], (&mut b, &a))?;
    bump.launch(&other, [9, 7], (&mut a, &b))?;
    other.synchronize()?;
    let gate = Gate::hold(&rig.stream)?;
    bump.launch(&rig.stream, [9, 7], (&mut b, &a))?;
    bump.launch(&other, [9, 7], (&mut a, &b))?;
    drop(b);
    gate.open();
    assert_eq!(other.download_image(&a)?, [4.0; 63]);
    Ok(())
}

fn existing_opencl_kernels_take_images(rig: &Rig) -> Outcome {
    rig.needs_api(Api::OpenCl)?;
    rig.needs(Feature::Images)?;
    let text =
        "kernel void shift(read_only image2d_t from, write_only image2d_t to, sampler_t sampler) {
        int2 at = (int2)(get_global_id(0), get_global_id(1));
        write_imagef(to, at, read_imagef(from, sampler, (int2)(at.x - 1, at.y)));
    }";
    let (stream, shift) = (
        &rig.stream,
        rig.context
            .compile(Source::opencl(text))?
            .function("shift")?,
    );
    // No good block divides the second size.
    for extent @ [width, height] in [[4, 2], [263, 67]] {
        let texels = Vec::from_iter((0..width * height).map(|at| at as f32));
        let (from, mut to) = (
            stream.upload_image(extent, &texels)?,
            stream.zeroed_image::<f32>(extent)?,
        );
        let sampler = Sampler::new().addressing(Addressing::Border);
        // SAFETY: the grid is exactly the image.
        unsafe { shift.launch(stream, extent, (&from, &mut to, sampler))? };
        let expected = (0..width * height).map(|at| {
            if at % width == 0 {
                0.0
            } else {
                (at - 1) as f32
            }
        });
        assert!(stream.download_image(&to)?.into_iter().eq(expected));
    }
    Ok(())
}

fn existing_cuda_kernels_take_textures_and_surfaces(rig: &Rig) -> Outcome {
    rig.needs_api(Api::Cuda)?;
    let text = "__global__ void blend(cudaSurfaceObject_t to, cudaTextureObject_t from) {
        surf2Dwrite(tex2D<float>(from, threadIdx.x + 1.0f, 0.5f), to, 4 * threadIdx.x, 0, cudaBoundaryModeZero);
    }";
    let (stream, module) = (&rig.stream, rig.context.compile(Source::cuda(text))?);
    let from = stream.upload_image(ImageLayout::from([2, 1]).normalized(true), &[0u8, 255])?;
    let mut to: Image<f32> = gpu_safe::cuda::Array::zeros(stream, [2, 1])?.into();
    let linear = from.cuda_texture(Sampler::new().filter(Filter::Linear))?;
    for module in [
        rig.context
            // SAFETY: the driver has just made the binary.
            .compile(unsafe { Source::binary(module.binary()?) })?,
        module,
    ] {
        // SAFETY: the hardware keeps both accesses inside their images.
        let blend = unsafe { module.kernel::<Bump>("blend")? };
        blend.launch(stream, 2, (&mut to, &from))?;
        assert_eq!(stream.download_image(&to)?, [1.0, 1.0]);
        blend.launch(stream, 2, (&mut to, linear))?;
        assert!((stream.download_image(&to)?[0] - 0.5).abs() < 1e-3);
    }
    // SAFETY: as in `a_launch_is_ordered_by_its_images`.
    let bump = unsafe { pairs(rig)?.kernel::<Bump>("bump")? };
    assert_fails!(
        bump.launch(stream, 1, (&mut to, linear)),
        Signature,
        "apart"
    );
    let integers = stream.zeroed_image::<u8>([1, 1])?;
    assert_fails!(
        integers.cuda_texture(Sampler::new().filter(Filter::Linear)),
        InvalidInput,
        "normalised"
    );
    Ok(())
}

fn wrong_image_arguments_are_refused(rig: &Rig) -> Outcome {
    let (stream, module) = (&rig.stream, pairs(rig)?);
    let (mut to, from) = (
        stream.zeroed_image::<f32>([2, 2])?,
        stream.zeroed_image::<f32>([2, 2])?,
    );
    let (volume, integers) = (
        stream.zeroed_image::<f32>([2, 2, 2])?,
        stream.zeroed_image::<u32>([2, 2])?,
    );
    let foreign = rig
        .with(Default::default())?
        .stream
        .zeroed_image::<f32>([2, 2])?;
    let (function, mut out) = (module.function("bump")?, stream.zeros::<f32>(7)?);
    // SAFETY: the kernels are sound with any images, and each of these launches is refused.
    unsafe {
        assert_fails!(
            function.launch(stream, 1, (&from, &from)),
            Signature,
            "`write_only image2d_t`",
            "&Image<f32>"
        );
        assert_fails!(
            function.launch(stream, 1, (&mut to, &volume)),
            Signature,
            "image3d_t"
        );
        assert_fails!(
            function.launch(stream, 1, (&mut to, &out)),
            Signature,
            "&Buffer<f32>"
        );
        assert_fails!(
            function.launch(stream, 1, (&mut to, Sampler::new())),
            Signature,
            "a Sampler"
        );
        assert_fails!(
            function.launch(stream, 1, (&mut to, 0u64)),
            Signature,
            "u64"
        );
        assert_fails!(
            module.kernel::<(InImage<f32>, InImage<f32>)>("bump"),
            Signature,
            "write_only"
        );
        assert_fails!(
            module.kernel::<(OutImage<f32>, InImage<f32, 2, true>)>("bump"),
            Signature,
            "read_only"
        );
        assert_fails!(module.kernel::<(OutImage<f32>, In<f32>)>("bump"), Signature);
        // On CUDA a texture object is such a number.
        assert_eq!(
            module.kernel::<(InImage<f32>,)>("number").is_ok(),
            rig.device.api() == Api::Cuda
        );

        let (bump, pairs) = (
            module.kernel::<Bump>("bump")?,
            module.kernel::<Pairs>("pairs")?,
        );
        assert_fails!(
            bump.launch(stream, 1, (&mut to, &volume)),
            InvalidInput,
            "argument 2",
            "other axes"
        );
        assert_fails!(
            bump.launch(stream, 1, (&mut to, &integers)),
            InvalidInput,
            "floats or normalised"
        );
        assert_fails!(bump.launch(stream, 1, (&mut to, &foreign)), WrongContext);
        let wrap = Sampler::new().addressing(Addressing::Wrap);
        assert_fails!(
            pairs.launch(stream, 1, (&mut out, &from, wrap, &from, wrap)),
            InvalidInput,
            "normalised coordinates"
        );
    }
    assert_eq!(stream.download_image(&to)?, [0.0; 4]);
    Ok(())
}
