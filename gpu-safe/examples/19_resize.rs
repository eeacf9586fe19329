//! Resizes a PNG or JPEG with a sampler, on either driver.
//!
//! usage: 19_resize [INPUT OUTPUT.png WIDTH]
//!
//! With no arguments, it halves a picture of its own and checks the result.

// Reading and writing pictures is as in the blur example.
#[path = "blur/files.rs"]
mod files;
#[path = "blur/jpeg.rs"]
mod jpeg;
#[path = "blur/picture.rs"]
mod picture;

use std::path::Path;
use std::process::ExitCode;

use gpu_safe::{
    Context, Device, Feature, Filter, ImageLayout, InImage, Language, OutImage, Sampler, Source,
    bytemuck,
};
use picture::{Picture, Pixels};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

// A sample blends 2 × 2 texels, so a pixel that covers more takes the mean of several.
const RESIZE: &str = "
#include <gpu_std.h>

KERNEL void resize(write_only image2d_t to, read_only image2d_t from, sampler_t sampler) {
    int2 at = make_int2(global_id(0), global_id(1));
    float2 pixel = 1.0f / make_float2(get_image_width(to), get_image_height(to));
    float2 texels = pixel * make_float2(get_image_width(from), get_image_height(from));
    int2 samples = convert_int2_rtp(texels / 2.0f);
    float4 sum = make_float4(0, 0, 0, 0);
    for (int y = 0; y < samples.y; y++)
        for (int x = 0; x < samples.x; x++) {
            float2 inside = (make_float2(x, y) + 0.5f) / convert_float2(samples);
            sum += read_imagef(from, sampler, (convert_float2(at) + inside) * pixel);
        }
    write_imagef(to, at, sum / (float)(samples.x * samples.y));
}";

fn resize(context: &Context, pixels: &Pixels, width: u32) -> Result<Pixels> {
    let height = (f64::from(width) * f64::from(pixels.height()) / f64::from(pixels.width()))
        .round()
        .max(1.0) as u32;
    let layout = |width: u32, height: u32| {
        ImageLayout::from([width as usize, height as usize]).normalized(true)
    };
    let (stream, module) = (
        context.stream()?,
        context.compile(Source::portable(RESIZE))?,
    );
    // SAFETY: with `gpu_std.h`, a kernel can read and write an image at any coordinates.
    let resize = unsafe { module.kernel::<(OutImage<f32>, InImage<f32>, Sampler)>("resize")? };

    let texels: &[[u16; 4]] = bytemuck::cast_slice(pixels);
    let from = stream.upload_image(layout(pixels.width(), pixels.height()), texels)?;
    let mut to = stream.zeroed_image::<[u16; 4]>(layout(width, height))?;
    let sampler = Sampler::new()
        .normalized_coordinates(true)
        .filter(Filter::Linear);
    resize.launch(
        &stream,
        [width as usize, height as usize],
        (&mut to, &from, sampler),
    )?;
    let texels = stream.download_image(&to)?.into_flattened();
    Ok(Pixels::from_raw(width, height, texels).ok_or("the image has another size")?)
}

fn check_halving(context: &Context) -> Result<()> {
    let large = image::imageops::crop_imm(&Picture::render().pixels, 400, 60, 96, 64).to_image();
    for (x, y, pixel) in resize(context, &large, 48)?.enumerate_pixels() {
        let block = [(0, 0), (1, 0), (0, 1), (1, 1)]
            .map(|(dx, dy)| u32::from(large[(2 * x + dx, 2 * y + dy)][0]));
        assert!(u32::from(pixel[0]).abs_diff(block.iter().sum::<u32>() / 4) < 256);
    }
    println!("halved a picture on {}", context.device());
    Ok(())
}

fn run() -> Result<()> {
    let context = Context::new(&Device::best_for(Language::Portable)?)?;
    if !context.device().supports(Feature::Images) {
        println!("skipped: {} has no images", context.device());
        return Ok(());
    }
    match &Vec::from_iter(std::env::args_os().skip(1))[..] {
        [] => check_halving(&context),
        [input, output, width] => {
            let width = width
                .to_string_lossy()
                .parse()
                .map_err(|_| format!("{width:?} is not a width"))?;
            let output = files::choose_output(Some(Path::new(input)), Some(Path::new(output)))?;
            let picture = files::load(Path::new(input))?;
            let pixels = resize(&context, &picture.pixels, width)?;
            files::save(Picture { pixels, ..picture }, output)
        }
        _ => Err("usage: 19_resize [INPUT OUTPUT.png WIDTH]".into()),
    }
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
