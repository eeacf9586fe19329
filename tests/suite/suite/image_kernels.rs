//! Images and samplers as the arguments of kernels in each language.

use gpu_safe::{
    Addressing, Api, Feature, Filter, Graph, Image, ImageLayout, ImageValue, In, InImage, Module,
    Out, OutImage, Pod, Sampler, Source, Texel,
};
use gpu_test::{Gate, Outcome, Rig, assert_fails, cases};
use half::f16;

use crate::images::layouts;

cases! {
    each_kind_of_image_drops_writes_outside_it_and_clamps_reads,
    each_format_converts_as_opencl_defines,
    each_sampler_gives_what_opencl_defines,
    a_layer_is_given_by_its_number_with_any_sampler,
    any_coordinate_is_safe_to_sample,
    images_and_samplers_pair_freely_also_in_a_graph,
    a_launch_is_ordered_by_its_images,
    existing_opencl_kernels_take_images,
    existing_cuda_kernels_take_textures_and_surfaces,
    wrong_image_arguments_are_refused,
}

const KINDS: [(&str, usize); 5] = [
    ("image1d_t", 1),
    ("image2d_t", 2),
    ("image3d_t", 4),
    ("image1d_array_t", 2),
    ("image2d_array_t", 4),
];

/// The kernels of `images.gpu` for one of [`KINDS`].
struct Kernels<'a, V>(&'a Rig, Module, std::marker::PhantomData<V>);

impl<'a, V: ImageValue + Pod> Kernels<'a, V> {
    fn new(rig: &'a Rig, (image, lanes): (&str, usize)) -> Outcome<Self> {
        rig.needs(Feature::Images)?;
        let (value, suffix) = match std::any::type_name::<V>() {
            "f32" => ("float", "f"),
            "i32" => ("int", "i"),
            _ => ("uint", "ui"),
        };
        let source = Source::portable(include_str!("std_header/images.gpu"))
            .define("IMAGE", image)
            .define("LANES", lanes)
            .define("VALUE", value)
            .define("SUFFIX", suffix);
        Ok(Self(rig, rig.context.compile(source)?, Default::default()))
    }

    fn gather<T: Texel>(&self, image: &Image<T>, points: &[[i32; 4]]) -> Outcome<Vec<[V; 4]>> {
        let (stream, len) = (&self.0.stream, points.len());
        let (mut out, points) = (stream.zeros::<[V; 4]>(len)?, stream.upload(points)?);
        let args = (&mut out, len as u64, image, &points, len as u64);
        // SAFETY: the kernel tests its lengths, and the image is read as `V`.
        unsafe { self.1.function("gather")?.launch(stream, len, args)? };
        Ok(stream.download(&out)?)
    }

    fn scatter<T: Texel>(
        &self,
        image: &mut Image<T>,
        points: &[[i32; 4]],
        values: &[[V; 4]],
    ) -> Outcome {
        let (stream, len) = (&self.0.stream, points.len());
        let (points, values) = (stream.upload(points)?, stream.upload(values)?);
        let args = (image, &points, len as u64, &values, len as u64);
        // SAFETY: as in `gather`.
        unsafe { self.1.function("scatter")?.launch(stream, len, args)? };
        Ok(())
    }

    fn sample<T: Texel>(
        &self,
        image: &Image<T>,
        sampler: Sampler,
        points: &[[f32; 4]],
    ) -> Outcome<Vec<[V; 4]>> {
        let (stream, len) = (&self.0.stream, points.len());
        let (mut out, points) = (stream.zeros::<[V; 4]>(len)?, stream.upload(points)?);
        let args = (&mut out, len as u64, image, sampler, &points, len as u64);
        // SAFETY: as in `gather`.
        unsafe { self.1.function("sample")?.launch(stream, len, args)? };
        Ok(stream.download(&out)?)
    }
}

fn each_kind_of_image_drops_writes_outside_it_and_clamps_reads(rig: &Rig) -> Outcome {
    for (kind, layout) in KINDS.into_iter().zip(layouts()) {
        let kernels = Kernels::<i32>::new(rig, kind)?;
        let mut image = rig.stream.zeroed_image::<[i32; 4]>(layout)?;
        let extent = image.extent().map(|len| len as i32);
        let along = |axis: usize| match extent[axis] {
            1 => vec![0],
            len => (-1..=len).chain([i32::MIN, 1 << 28, i32::MAX]).collect(),
        };
        let mut points = Vec::new();
        for z in along(2) {
            for y in along(1) {
                points.extend(along(0).into_iter().map(|x| [x, y, z, 0]));
            }
        }
        kernels.scatter(&mut image, &points, &points)?;
        let nearest = |point: &[i32; 4]| {
            std::array::from_fn(|axis| point[axis].clamp(0, extent.get(axis).unwrap_or(&1) - 1))
        };
        let inside: Vec<_> = points
            .iter()
            .copied()
            .filter(|it| nearest(it) == *it)
            .collect();
        assert_eq!(rig.stream.download_image(&image)?, inside, "{image:?}");
        assert_eq!(
            kernels.gather(&image, &points)?,
            Vec::from_iter(points.iter().map(nearest)),
            "{image:?}"
        );
    }
    Ok(())
}

/// Writes `value` to an image of each number of channels that the device has, and expects `stored` in
/// memory and `read` from a kernel.
fn check_format<V, T>(
    kernels: &Kernels<V>,
    normalized: bool,
    value: [V; 4],
    stored: [T; 4],
    read: [f64; 4],
) -> Outcome
where
    V: ImageValue + Pod + Into<f64>,
    T: Texel + PartialEq + std::fmt::Debug,
    [T; 2]: Texel,
    [T; 4]: Texel,
{
    let stream = &kernels.0.stream;
    macro_rules! check {
        ($($texel:ty, $channels:literal;)*) => {$(
            match stream.zeroed_image::<$texel>(ImageLayout::from([3, 2]).normalized(normalized)) {
                Err(error) if error.kind() == gpu_safe::ErrorKind::Unsupported => {}
                made => {
                    let (mut image, mut expected) = (made?, vec![T::zeroed(); 6 * $channels]);
                    kernels.scatter(&mut image, &[[1, 1, 0, 0]], &[value])?;
                    expected[4 * $channels..5 * $channels].copy_from_slice(&stored[..$channels]);
                    assert_eq!(bytemuck::cast_slice::<_, T>(&stream.download_image(&image)?), expected, "{image:?}");
                    let found = kernels.gather(&image, &[[1, 1, 0, 0]])?[0].map(Into::into);
                    for (at, found) in found.into_iter().enumerate() {
                        let expected = if at < $channels { read[at] } else { f64::from(at == 3) };
                        assert!((found - expected).abs() < 1e-6, "channel {at} of {image:?}: {found}, not {expected}");
                    }
                }
            }
        )*};
    }
    check!(T, 1; [T; 2], 2; [T; 4], 4;);
    Ok(())
}

fn each_format_converts_as_opencl_defines(rig: &Rig) -> Outcome {
    let (floats, value) = (Kernels::<f32>::new(rig, KINDS[1])?, [0.75, -0.25, 3.0, 1.0]);
    let exact = value.map(f64::from);
    check_format(&floats, false, value, value, exact)?;
    check_format(&floats, false, value, value.map(f16::from_f32), exact)?;
    macro_rules! normalized {
        ($($rust:ty),*) => {$(
            let max = f64::from(<$rust>::MAX);
            let stored = exact.map(|it| (it * max).round() as $rust);
            check_format(&floats, true, value, stored, stored.map(|it| f64::from(it) / max))?;
        )*};
    }
    normalized!(u8, u16, i8, i16);
    macro_rules! integers {
        ($value:ty = $values:expr; $($rust:ty),*) => {
            let (kernels, value): (_, [$value; 4]) = (Kernels::<$value>::new(rig, KINDS[1])?, $values);
            $(
                let stored = value.map(|it| f64::from(it) as $rust);
                check_format(&kernels, false, value, stored, stored.map(f64::from))?;
            )*
        };
    }
    integers!(i32 = [-5, 100_000, -100_000, 200]; i8, i16, i32);
    integers!(u32 = [200, 100_000, 0, 300]; u8, u16, u32);
    Ok(())
}

/// The texels along one axis that a sample takes, with their weights. `None` is the border.
fn taps(
    at: f32,
    len: usize,
    (addressing, filter, normalized): (Addressing, Filter, bool),
) -> Vec<(Option<usize>, f32)> {
    let (len, at) = (len as i32, if normalized { at * len as f32 } else { at });
    let texel = |i: i32| {
        match addressing {
            Addressing::Border => (0..len).contains(&i).then_some(i),
            Addressing::Wrap => Some(i.rem_euclid(len)),
            Addressing::Mirror => Some(
                i.rem_euclid(2 * len)
                    .min(2 * len - 1 - i.rem_euclid(2 * len)),
            ),
            _ => Some(i.clamp(0, len - 1)),
        }
        .map(|i| i as usize)
    };
    if filter == Filter::Nearest {
        return vec![(texel(at.floor() as i32), 1.0)];
    }
    let (first, share) = ((at - 0.5).floor() as i32, (at - 0.5).rem_euclid(1.0));
    vec![(texel(first), 1.0 - share), (texel(first + 1), share)]
}

fn each_sampler_gives_what_opencl_defines(rig: &Rig) -> Outcome {
    use Addressing::{Border, Clamp, Mirror, Wrap};
    let mut random = fastrand::Rng::with_seed(2);
    for (at, (kind, layout)) in KINDS.into_iter().zip(layouts()).enumerate() {
        let (kernels, axes) = (Kernels::<f32>::new(rig, kind)?, at % 3 + 1);
        let extent = rig.stream.zeroed_image::<[f32; 4]>(layout)?.extent();
        let texels =
            Vec::from_iter((0..extent.iter().product()).map(|_| [(); 4].map(|()| random.f32())));
        let image = rig.stream.upload_image(layout, &texels)?;
        let modes = [
            (Clamp, false),
            (Border, false),
            (Clamp, true),
            (Border, true),
            (Wrap, true),
            (Mirror, true),
        ];
        for (addressing, normalized) in modes {
            for filter in [Filter::Nearest, Filter::Linear] {
                // Odd eighths of a texel are on no edge, and are weights that a GPU has exactly.
                let mut coordinate = |axis: usize| {
                    let len = *extent.get(axis).unwrap_or(&1) as i32;
                    let texels = (2 * random.i32(-5 * len..9 * len) + 1) as f32 / 8.0;
                    if normalized && axis < axes {
                        texels / len as f32
                    } else {
                        texels
                    }
                };
                let points = Vec::from_iter((0..64).map(|_| std::array::from_fn(&mut coordinate)));
                let sampler = Sampler::new()
                    .addressing(addressing)
                    .filter(filter)
                    .normalized_coordinates(normalized);
                for (point, found) in points.iter().zip(kernels.sample(&image, sampler, &points)?) {
                    let [xs, ys, zs] = [0, 1, 2].map(|axis| match axis < axes {
                        true => taps(point[axis], extent[axis], (addressing, filter, normalized)),
                        false => taps(
                            point[axis] + 0.5,
                            extent[axis],
                            (Clamp, Filter::Nearest, false),
                        ),
                    });
                    let mut expected = 0.0;
                    for ((x, a), (y, b)) in xs.iter().flat_map(|x| ys.iter().map(move |y| (x, y))) {
                        for (z, c) in &zs {
                            let texel =
                                || Some(texels[((*z)? * extent[1] + (*y)?) * extent[0] + (*x)?][1]);
                            expected += a * b * c * texel().unwrap_or(0.0);
                        }
                    }
                    assert!(
                        (found[1] - expected).abs() < 0.02,
                        "{image:?}, {sampler:?} at {point:?}: {}, not {expected}",
                        found[1]
                    );
                }
            }
        }
    }
    Ok(())
}

fn a_layer_is_given_by_its_number_with_any_sampler(rig: &Rig) -> Outcome {
    let texels = Vec::from_iter((0..7).map(|layer| [layer as f32; 4]));
    let layouts = [ImageLayout::from([1]), ImageLayout::from([1, 1])];
    for (axes, (kind, layout)) in (1..).zip(KINDS[3..].iter().zip(layouts)) {
        let kernels = Kernels::<f32>::new(rig, *kind)?;
        let image = rig.stream.upload_image(layout.layers(7), &texels)?;
        let points = [-1.0, 0.3, 1.1, 2.8, 5.0, 9.0]
            .map(|layer| std::array::from_fn(|axis| if axis == axes { layer } else { 0.5 }));
        for normalized in [false, true] {
            let found = kernels.sample(
                &image,
                Sampler::new().normalized_coordinates(normalized),
                &points,
            )?;
            assert_eq!(
                Vec::from_iter(found.iter().map(|texel| texel[1])),
                [0.0, 0.0, 1.0, 3.0, 5.0, 6.0]
            );
        }
    }
    Ok(())
}

fn any_coordinate_is_safe_to_sample(rig: &Rig) -> Outcome {
    let kernels = Kernels::<f32>::new(rig, KINDS[1])?;
    let image = rig.stream.upload_image([5, 4], &[[2.0f32; 4]; 20])?;
    let wild = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e30, -3e9, 0.5];
    let points = Vec::from_iter(wild.iter().flat_map(|x| wild.map(|y| [*x, y, 0.0, 0.0])));
    for addressing in [Addressing::Clamp, Addressing::Wrap, Addressing::Mirror] {
        for filter in [Filter::Nearest, Filter::Linear] {
            let sampler = Sampler::new()
                .normalized_coordinates(true)
                .addressing(addressing)
                .filter(filter);
            for found in kernels.sample(&image, sampler, &points)? {
                assert!((found[0] - 2.0).abs() < 1e-3, "{sampler:?}: {found:?}");
            }
        }
    }
    Ok(())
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
