//! Arguments for the tensor memory accelerator.

use gpu_safe::cuda::{Swizzle, TensorLayout, TensorMap};
use gpu_safe::{
    Buffer, Feature, Function, Graph, Grid, Result, SharedBuffer, SliceMut, Source, Stream,
};
use gpu_test::{Gate, Outcome, Rig, assert_fails, cases};

cases! {
    tiles_stay_inside_a_padded_tensor,
    a_launch_is_ordered_and_recorded_by_its_slices,
    a_layout_is_checked_against_its_slice,
}

fn kernel(rig: &Rig) -> Outcome<Function> {
    rig.needs(Feature::TensorMaps)?;
    let source = Source::cuda(include_str!("../../../gpu-safe/examples/21_tensor_maps.cu"));
    Ok(rig.context.compile(source)?.function("double_tiles")?)
}

/// The grid covers 96 by 96 elements, whatever the tensor has.
fn double(
    kernel: &Function,
    stream: &Stream,
    dst: SliceMut<'_, f32>,
    src: &Buffer<f32>,
    layout: TensorLayout<2>,
) -> Result<()> {
    let (mut dst, src) = (
        TensorMap::for_stores(dst, layout)?,
        TensorMap::for_loads(src, layout)?,
    );
    // SAFETY: these cases use the kernel's own tiles.
    unsafe { kernel.launch(stream, Grid::blocks([3, 3], [32, 32]), (&mut dst, &src)) }
}

fn tiles_stay_inside_a_padded_tensor(rig: &Rig) -> Outcome {
    let (kernel, stream) = (kernel(rig)?, &rig.stream);
    let src = stream.upload(&(0..4000).map(|at| at as f32).collect::<Vec<_>>())?;
    for (width, swizzle) in [
        (36, Swizzle::None),
        (4, Swizzle::None),
        (44, Swizzle::Bytes128),
    ] {
        let mut dst = stream.upload(&[-1.0f32; 4000])?;
        let layout = TensorLayout::new([width, 50], [32, 32])
            .strides([1, 48])
            .swizzle(swizzle);
        double(
            &kernel,
            stream,
            dst.slice_mut(4..4 + 49 * 48 + width)?,
            &src,
            layout,
        )?;
        for (at, found) in stream.download(&dst)?.into_iter().enumerate() {
            let inside = at
                .checked_sub(4)
                .filter(|at| at % 48 < width && at / 48 < 50);
            assert_eq!(
                found,
                inside.map_or(-1.0, |at| 2.0 * at as f32),
                "element {at} with a width of {width}"
            );
        }
    }
    Ok(())
}

fn a_launch_is_ordered_and_recorded_by_its_slices(rig: &Rig) -> Outcome {
    let (kernel, held, other) = (kernel(rig)?, &rig.stream, rig.context.stream()?);
    let (mut src, mut dst, layout) = (
        held.zeros::<f32>(4096)?,
        held.zeros::<f32>(4096)?,
        TensorLayout::new([64, 64], [32, 32]),
    );
    double(&kernel, &other, dst.as_mut_slice(), &src, layout)?;
    let gate = Gate::hold(held)?;
    held.fill(&mut src, 1.0)?;
    double(&kernel, &other, dst.as_mut_slice(), &src, layout)?;
    gate.open_soon();
    assert_eq!(rig.context.stream()?.download(&dst)?, [2.0; 4096]);

    let mut graph = Graph::new(&rig.context);
    for value in [3.0, 5.0] {
        let input = held.upload(&[value; 4096])?;
        graph.run(held, |stream| {
            let mut between = stream.zeros(4096)?;
            double(&kernel, stream, between.as_mut_slice(), &input, layout)?;
            double(&kernel, stream, dst.as_mut_slice(), &between, layout)
        })?;
        assert_eq!(other.download(&dst)?, [4.0 * value; 4096]);
    }
    Ok(())
}

fn a_layout_is_checked_against_its_slice(rig: &Rig) -> Outcome {
    let (all, square) = (
        SharedBuffer::from(rig.stream.zeros::<f32>(4100)?),
        TensorLayout::new([64, 64], [32, 32]),
    );
    if !rig.device.supports(Feature::TensorMaps) {
        assert_fails!(TensorMap::for_loads(&all, square), Unsupported);
        return Ok(());
    }
    assert_fails!(
        TensorMap::for_loads(all.slice(..4095)?, square),
        InvalidInput,
        "not inside 4095"
    );
    assert_fails!(
        TensorMap::for_loads(all.slice(1..)?, square),
        InvalidInput,
        "multiple of 16"
    );
    assert_fails!(
        TensorMap::for_loads(&all, square.strides([1, 63])),
        InvalidInput,
        "stride"
    );
    assert_fails!(
        TensorMap::for_loads(&all, square.swizzle(Swizzle::Bytes64)),
        InvalidInput,
        "64 bytes"
    );
    let ragged = TensorLayout::new([37, 50], [32, 32]).strides([1, 48]);
    TensorMap::for_loads(&all, ragged)?;
    assert_fails!(
        TensorMap::for_stores(&all, ragged),
        InvalidInput,
        "row of 148"
    );
    assert_eq!(
        TensorMap::for_loads(&all, TensorLayout::new([4100], [256]))?.tile_bytes(),
        1024
    );
    TensorMap::for_loads(
        &all.cast::<u8>()?,
        TensorLayout::new([16, 2, 3, 4, 5], [16, 1, 1, 2, 2]),
    )?;

    let (kernel, grid) = (kernel(rig)?, Grid::blocks([1, 1], [32, 32]));
    let (mut loads, mut stores) = (
        TensorMap::for_loads(&all, square)?,
        TensorMap::for_stores(&all, square)?,
    );
    let other = rig.stream.zeros::<f32>(4096)?;
    // SAFETY: each is refused.
    unsafe {
        assert_fails!(
            kernel.launch(
                &rig.stream,
                grid,
                (&mut loads, &TensorMap::for_loads(&other, square)?)
            ),
            InvalidInput,
            "for loads"
        );
        assert_fails!(
            kernel.launch(&rig.stream, grid, (&mut stores, &loads)),
            InvalidInput,
            "overlap"
        );
        assert_fails!(
            kernel.launch(&rig.stream, grid, (&mut stores, &other)),
            Signature
        );
    }
    Ok(())
}
