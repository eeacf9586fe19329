//! Making images, and moving texels in and out of them.

use gpu_safe::{ChannelType, Context, ErrorKind, Feature, Graph, Image, ImageLayout, Rect, Texel};
use gpu_test::{Gate, Outcome, Rig, assert_fails, cases, scaled};

use crate::kernels::{count, noise};

cases! {
    a_new_image_is_zero_and_keeps_what_is_written,
    every_listed_format_keeps_its_bits_and_no_other_can_be_made,
    regions_go_between_every_kind_of_image_and_memory_of_any_pitch,
    a_fill_reaches_only_its_rectangle,
    work_on_an_image_is_ordered_and_outlives_it,
    a_graph_records_making_filling_and_copying_images,
    a_graph_that_is_run_again_uses_each_frames_new_image,
    wrong_images_are_refused,
}

/// One of each kind, all with room for `[4, 3, 1]` or `[4, 1, 1]`.
pub(crate) fn layouts() -> [ImageLayout; 5] {
    let (row, picture) = (ImageLayout::from([5]), ImageLayout::from([5, 4]));
    [
        row,
        picture,
        [5, 4, 3].into(),
        row.layers(4),
        picture.layers(3),
    ]
}

fn a_new_image_is_zero_and_keeps_what_is_written(rig: &Rig) -> Outcome {
    rig.needs(Feature::Images)?;
    let (stream, large) = (&rig.stream, ImageLayout::from([scaled(3000, 30), 1500]));
    // The second round is likely to get the first one's memory.
    for layout in [layouts().as_slice(), &[large]].concat().repeat(2) {
        let mut image = stream.zeroed_image::<u32>(layout)?;
        let (all, zeros) = (image.rect(), stream.download_image(&image)?);
        assert_eq!(image.layout(), layout);
        assert!(zeros.iter().all(|texel| *texel == 0), "{image:?}");
        let texels = count(zeros.len() as u32);
        stream.write_rect(&mut image, all, &texels, all)?;
        assert!(stream.download_image(&image)? == texels, "{image:?}");
    }
    rig.context.trim()?;
    assert_eq!(rig.context.cache_stats().reserved_bytes(), 0);
    Ok(())
}

fn every_listed_format_keeps_its_bits_and_no_other_can_be_made(rig: &Rig) -> Outcome {
    fn check<T: Texel>(rig: &Rig, channel_type: ChannelType, channels: usize) -> Outcome<usize> {
        let layout =
            ImageLayout::from([7, 3]).normalized(format!("{channel_type:?}").contains("norm"));
        let bytes = noise(21 * size_of::<T>());
        let made = (rig.stream).upload_image::<T>(layout, &bytemuck::pod_collect_to_vec(&bytes));
        let formats = rig.context.image_formats(layout)?;
        let listed = formats
            .iter()
            .find(|it| (it.channel_type(), it.channels()) == (channel_type, channels));
        let Some(format) = listed else {
            assert_eq!(made.err().map(|it| it.kind()), Some(ErrorKind::Unsupported));
            return Ok(0);
        };
        let image = made?;
        assert_eq!(image.format(), *format);
        assert_eq!(
            bytemuck::cast_slice::<T, u8>(&rig.stream.download_image(&image)?),
            bytes,
            "{format}"
        );
        Ok(1)
    }
    let mut made = 0;
    macro_rules! formats {
        ($($rust:ty: $($channel:ident)*;)*) => {$($(
            made += check::<$rust>(rig, ChannelType::$channel, 1)?;
            made += check::<[$rust; 2]>(rig, ChannelType::$channel, 2)?;
            made += check::<[$rust; 4]>(rig, ChannelType::$channel, 4)?;
        )*)*};
    }
    formats!(u8: U8 Unorm8; u16: U16 Unorm16; u32: U32; i8: I8 Snorm8; i16: I16 Snorm16; i32: I32; half::f16: F16; f32: F32;);
    assert_eq!(made, rig.context.image_formats([1, 1])?.len());
    assert_eq!(made != 0, rig.device.supports(Feature::Images));
    Ok(())
}

/// The texels of an image of `whole` that has `texels` at `origin` and zeros elsewhere.
fn placed<T: Texel>(
    whole: [usize; 3],
    origin: [usize; 3],
    extent: [usize; 3],
    texels: &[T],
) -> Vec<T> {
    let mut all = vec![T::zeroed(); whole.iter().product()];
    for (at, texel) in texels.iter().enumerate() {
        let [x, y, z] = [
            at % extent[0],
            at / extent[0] % extent[1],
            at / extent[0] / extent[1],
        ];
        all[((origin[2] + z) * whole[1] + origin[1] + y) * whole[0] + origin[0] + x] = *texel;
    }
    all
}

pub(crate) fn regions_go_between_every_kind_of_image_and_memory_of_any_pitch(rig: &Rig) -> Outcome {
    rig.needs(Feature::Images)?;
    let stream = &rig.stream;
    for (from, to) in layouts()
        .into_iter()
        .flat_map(|from| layouts().map(|to| (from, to)))
    {
        let (mut first, mut second) = (
            stream.zeroed_image::<[u8; 4]>(from)?,
            stream.zeroed_image::<[u8; 4]>(to.normalized(from != to))?,
        );
        let extent =
            [0, 1, 2].map(|axis| (first.extent()[axis].min(second.extent()[axis]) - 1).max(1));
        let corner = |image: &Image<_>| [0, 1, 2].map(|axis| image.extent()[axis] - extent[axis]);
        let (part, origins) = (Rect::new(extent), [corner(&first), corner(&second)]);
        let padded = part.at([1, 1, 1]).row_pitch(7).plane_rows(5);
        let texels: Vec<[u8; 4]> =
            bytemuck::pod_collect_to_vec(&noise(4 * extent.iter().product::<usize>()));
        let spread = placed([7, 5, 3], [1, 1, 1], extent, &texels);

        stream.write_rect(&mut first, part.at(origins[0]), &spread, padded)?;
        stream.copy_rect(
            &mut second,
            part.at(origins[1]),
            &first,
            part.at(origins[0]),
        )?;
        let expected = placed(second.extent(), origins[1], extent, &texels);
        assert_eq!(
            stream.download_image(&second)?,
            expected,
            "{first:?} to {second:?}"
        );

        let mut buffer = stream.zeros(spread.len())?;
        stream.copy_rect(&mut buffer, padded, &second, part.at(origins[1]))?;
        assert_eq!(stream.download(&buffer)?, spread, "{second:?}");
        stream.copy_rect(&mut first, part, &buffer, padded)?;
        let mut host = vec![[0; 4]; spread.len()];
        stream.read_rect(&mut host, padded, &first, part)?;
        assert_eq!(host, spread, "{first:?}");
    }
    Ok(())
}

fn a_fill_reaches_only_its_rectangle(rig: &Rig) -> Outcome {
    rig.needs(Feature::Images)?;
    for layout in layouts() {
        let mut image = rig.stream.zeroed_image::<[f32; 4]>(layout)?;
        let (whole, value) = (image.extent(), [1.5, -2.0, 1e-30, 4.0]);
        let origin = whole.map(|len| usize::from(len > 1));
        let extent = whole.map(|len| (len - 1).clamp(1, 2));
        rig.stream
            .fill_image(&mut image, Rect::new(extent).at(origin), value)?;
        rig.stream
            .fill_image(&mut image, Rect::new([0, 1]), [9.0; 4])?;
        assert_fails!(
            rig.stream
                .fill_image(&mut image, Rect::new(whole).at([1]), value),
            InvalidInput,
            "not inside"
        );
        let expected = placed(whole, origin, extent, &vec![value; extent.iter().product()]);
        assert_eq!(rig.stream.download_image(&image)?, expected, "{image:?}");
    }
    Ok(())
}

fn work_on_an_image_is_ordered_and_outlives_it(rig: &Rig) -> Outcome {
    rig.needs(Feature::Images)?;
    let (stream, other, all) = (&rig.stream, rig.context.stream()?, Rect::new([10, 10]));
    let (mut image, input) = (
        stream.zeroed_image::<u32>([10, 10])?,
        stream.upload(&count(100))?,
    );
    let mut output = other.zeros::<u32>(100)?;
    let gate = Gate::hold(stream)?;
    stream.copy_rect(&mut image, all, &input, all)?;
    other.copy_rect(&mut output, all, &image, all)?;
    drop(image);
    assert!(!other.record()?.is_complete()?);
    gate.open();
    assert_eq!(other.download(&output)?, count(100));
    Ok(())
}

fn a_graph_records_making_filling_and_copying_images(rig: &Rig) -> Outcome {
    rig.needs(Feature::Images)?;
    let (stream, all, row) = (&rig.stream, Rect::new([3, 2]), Rect::new([3, 1]));
    let (mut kept, mut output) = (stream.zeroed_image::<u32>([3, 2])?, stream.zeros::<u32>(8)?);
    let mut graph = Graph::record(stream, |stream| {
        let (source, mut scratch) = (
            stream.upload_image([3], &[1u32, 2, 3])?,
            stream.zeroed_image([3, 2])?,
        );
        stream.copy_rect(&mut scratch, row, &source, row)?;
        stream.copy_rect(&mut output, all.row_pitch(4), &scratch, all)?;
        stream.fill_image(&mut scratch, all, 7)?;
        stream.copy_rect(&mut kept, all, &scratch, all)
    })?;
    assert_eq!(stream.download_image(&kept)?, [0; 6]);
    assert_fails!(
        graph.replay(stream, (&kept, &mut output)),
        InvalidInput,
        "mutably"
    );
    for _ in 0..2 {
        graph.replay(stream, (&mut kept, &mut output))?;
        assert_eq!(stream.download(&output)?, [1, 2, 3, 0, 0, 0, 0, 0]);
        assert_eq!(stream.download_image(&kept)?, [7; 6]);
    }
    Ok(())
}

/// The driver may give a new image the handle of the last one.
fn a_graph_that_is_run_again_uses_each_frames_new_image(rig: &Rig) -> Outcome {
    rig.needs(Feature::Images)?;
    let (stream, all, mut graph) = (&rig.stream, Rect::new([64, 64]), Graph::new(&rig.context));
    let (mut input, mut others) = (stream.zeros::<u32>(64 * 64)?, Vec::new());
    for frame in 1..8 {
        let mut image = stream.zeroed_image::<u32>([64, 64])?;
        stream.fill(&mut input, frame)?;
        graph.run(stream, |stream| {
            stream.copy_rect(&mut image, all, &input, all)
        })?;
        assert!(stream.download_image(&image)? == [frame; 64 * 64]);
        drop(image);
        others.extend(
            (frame % 2 == 0)
                .then(|| stream.zeroed_image::<u32>([64, 64]))
                .transpose()?,
        );
    }
    for other in others {
        assert!(stream.download_image(&other)? == [0; 64 * 64]);
    }
    Ok(())
}

fn wrong_images_are_refused(rig: &Rig) -> Outcome {
    rig.needs(Feature::Images)?;
    let (stream, square) = (&rig.stream, ImageLayout::from([4, 4]));
    for (layout, why) in [
        ([4, 0].into(), "empty axis"),
        (square.layers(0), "empty axis"),
        (ImageLayout::from([2, 2, 2]).layers(2), "can't have layers"),
        (square.normalized(true), "8 or 16 bits"),
        ([1 << 24, 2].into(), "longer than"),
        (square.layers(1 << 20), "longer than"),
        ([usize::MAX, 2].into(), "more than any memory"),
    ] {
        assert_fails!(stream.zeroed_image::<f32>(layout), InvalidInput, why);
    }
    assert_fails!(
        stream.upload_image(square, &[0.0f32; 15]),
        InvalidInput,
        "16 texels"
    );
    let (mut image, other) = (
        stream.zeroed_image::<f32>(square)?,
        Context::new(&rig.device)?.stream()?,
    );
    assert_fails!(other.download_image(&image), WrongContext);
    assert_fails!(
        other.fill_image(&mut image, Rect::new([1]), 1.0),
        WrongContext
    );
    assert_eq!(stream.download_image(&image)?, [0.0; 16]);
    Ok(())
}
