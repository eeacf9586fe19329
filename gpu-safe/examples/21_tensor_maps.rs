//! Tiles through shared memory with Hopper's tensor memory accelerator. The matrix is no whole number
//! of tiles, yet the kernel checks no index: the tensor maps keep it inside.

use gpu_safe::cuda::{TensorLayout, TensorMap};
use gpu_safe::{Context, Device, Feature, Grid, Result, Source};

const SHAPE: [usize; 2] = [1000, 600];
const TILE: usize = 32;

fn main() -> Result<()> {
    let device = Device::best()?;
    if !device.supports(Feature::TensorMaps) {
        println!("skipped: {device} has no tensor memory accelerator");
        return Ok(());
    }
    let context = Context::new(&device)?;
    let stream = context.stream()?;
    let kernel = context
        .compile(Source::cuda(include_str!("21_tensor_maps.cu")))?
        .function("double_tiles")?;

    let values: Vec<f32> = (0..SHAPE[0] * SHAPE[1]).map(|at| at as f32).collect();
    let (matrix, mut doubled) = (stream.upload(&values)?, stream.zeros::<f32>(values.len())?);
    let layout = TensorLayout::new(SHAPE, [TILE, TILE]);
    let (src, mut dst) = (
        TensorMap::for_loads(&matrix, layout)?,
        TensorMap::for_stores(&mut doubled, layout)?,
    );
    let grid = Grid::blocks(SHAPE.map(|len| len.div_ceil(TILE)), [TILE, TILE]);
    // SAFETY: the kernel was written for these tiles and blocks, and stores only through `dst`.
    unsafe { kernel.launch(&stream, grid, (&mut dst, &src))? };

    assert!(
        stream
            .download(&doubled)?
            .into_iter()
            .eq(values.iter().map(|value| 2.0 * value))
    );
    println!(
        "doubled {SHAPE:?} floats in tiles of {} bytes",
        src.tile_bytes()
    );
    Ok(())
}
