//! Buffers and textures of OpenGL ES, through EGL with no display.

use std::ffi::c_void;
use std::slice;

use gpu_safe::cuda::{GlBuffer, GlTexture};
use gpu_safe::{Feature, Graph, Image, ImageLayout, OutImage, Rect, Source};
use gpu_test::{Gate, Outcome, Rig, Stop, assert_fails, cases};

use crate::egl::{Canvas, call};
use crate::kernels::{Kernels, count};

cases! {
    a_buffer_is_written_by_both_in_turn,
    a_texture_is_read_and_written_as_an_image,
    a_texture_may_have_layers,
    what_opengl_does_not_have_is_refused,
}

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const ARRAY_BUFFER: u32 = 0x8892;
const DYNAMIC_DRAW: u32 = 0x88e8;
const MAP_READ_BIT: u32 = 1;
const TEXTURE_2D: u32 = 0x0de1;
const TEXTURE_2D_ARRAY: u32 = 0x8c1a;
const FRAMEBUFFER: u32 = 0x8d40;
const COLOR_ATTACHMENT0: u32 = 0x8ce0;
const RGBA: u32 = 0x1908;
const RGBA8: u32 = 0x8058;
const R32F: u32 = 0x822e;
const UNSIGNED_BYTE: u32 = 0x1401;
const SIZE: [usize; 2] = [50, 20];

fn gl<T>(result: Result<T>) -> Outcome<T> {
    result.map_err(|error| Stop::Fail(error.to_string()))
}

fn canvas(rig: &Rig) -> Outcome<Canvas> {
    rig.needs(Feature::OpenGl)?;
    gl(Canvas::new(rig.device.ordinal(), SIZE))?.ok_or_else(|| Stop::Skip("needs EGL".to_owned()))
}

// In all of these, the types are those of OpenGL ES's header, the canvas's context is current, and each
// pointer is to as many bytes as the call uses.
impl Canvas {
    /// It stays bound.
    fn new_buffer(&self, values: &[u32]) -> Result<u32> {
        let mut name = 0;
        // SAFETY: see above.
        unsafe {
            call!(self.egl, glGenBuffers(1 => i32, &mut name => *mut u32));
            call!(self.egl, glBindBuffer(ARRAY_BUFFER => u32, name => u32));
            call!(self.egl, glBufferData(ARRAY_BUFFER => u32, size_of_val(values) => usize, values.as_ptr() => *const u32, DYNAMIC_DRAW => u32));
        }
        Ok(name)
    }

    fn write_first(&self, value: u32) -> Result<()> {
        // SAFETY: see above.
        unsafe {
            call!(self.egl, glBufferSubData(ARRAY_BUFFER => u32, 0 => usize, 4 => usize, &value => *const u32))
        };
        Ok(())
    }

    fn read_buffer(&self, len: usize) -> Result<Vec<u32>> {
        // SAFETY: see above.
        unsafe {
            let start = call!(self.egl, glMapBufferRange(ARRAY_BUFFER => u32, 0 => usize, 4 * len => usize, MAP_READ_BIT => u32) -> *const c_void);
            assert!(!start.is_null());
            let values = slice::from_raw_parts(start.cast(), len).to_vec();
            call!(self.egl, glUnmapBuffer(ARRAY_BUFFER => u32) -> u8);
            Ok(values)
        }
    }

    /// With no layers, the canvas draws to it from now on.
    fn new_texture(&self, layers: Option<usize>) -> Result<u32> {
        let (mut name, [width, height]) = (0, SIZE.map(|len| len as i32));
        // SAFETY: see above.
        unsafe {
            call!(self.egl, glGenTextures(1 => i32, &mut name => *mut u32));
            if let Some(layers) = layers {
                call!(self.egl, glBindTexture(TEXTURE_2D_ARRAY => u32, name => u32));
                call!(self.egl, glTexStorage3D(TEXTURE_2D_ARRAY => u32, 1 => i32, R32F => u32, width => i32, height => i32, layers as i32 => i32));
                return Ok(name);
            }
            call!(self.egl, glBindTexture(TEXTURE_2D => u32, name => u32));
            call!(self.egl, glTexStorage2D(TEXTURE_2D => u32, 1 => i32, RGBA8 => u32, width => i32, height => i32));
            call!(self.egl, glFramebufferTexture2D(FRAMEBUFFER => u32, COLOR_ATTACHMENT0 => u32, TEXTURE_2D => u32, name => u32, 0 => i32));
        }
        Ok(name)
    }

    fn read_pixels(&self) -> Result<Vec<[u8; 4]>> {
        let (mut pixels, [width, height]) =
            (vec![[0; 4]; SIZE[0] * SIZE[1]], SIZE.map(|len| len as i32));
        // SAFETY: see above.
        unsafe {
            call!(self.egl, glReadPixels(0 => i32, 0 => i32, width => i32, height => i32, RGBA => u32, UNSIGNED_BYTE => u32, pixels.as_mut_ptr() => *mut [u8; 4]));
        }
        Ok(pixels)
    }
}

fn a_buffer_is_written_by_both_in_turn(rig: &Rig) -> Outcome {
    let (canvas, affine, held) = (
        canvas(rig)?,
        Kernels::new(&rig.context)?.affine,
        rig.context.stream()?,
    );
    let mut expected = count(1000);
    // SAFETY: the canvas stays current, and outlives it.
    let mut buffer =
        unsafe { GlBuffer::register(&rig.context, gl(canvas.new_buffer(&expected))?)? };
    for round in 0..3 {
        gl(canvas.write_first(round))?;
        expected[0] = round;
        // The first launch of a kernel may wait for the whole device.
        let gate = (round != 0).then(|| Gate::hold(&held)).transpose()?;
        gate.iter().for_each(Gate::open_soon);
        buffer.map(&rig.stream, |all| affine.launch(&held, 1000, (all, 2, 1)))?;
        expected
            .iter_mut()
            .for_each(|value| *value = *value * 2 + 1);
        assert_eq!(gl(canvas.read_buffer(1000))?, expected);
    }
    let recorded = buffer.map::<u32, _>(&rig.stream, |all| {
        Graph::record(&held, |stream| stream.fill(all, 0u32))
    });
    assert_fails!(recorded, Unsupported, "on loan");
    assert_eq!(buffer.map::<[u32; 3], _>(&held, |all| Ok(all.len()))?, 333);
    Ok(())
}

const PAINT: &str = "#include <gpu_std.h>
KERNEL void paint(write_only image2d_t image) {
    write_imagef(image, make_int2(global_id(0), global_id(1)), make_float4(1.0f, 0.0f, 0.2f, 1.0f));
}";

fn a_texture_is_read_and_written_as_an_image(rig: &Rig) -> Outcome {
    let (canvas, stream) = (canvas(rig)?, &rig.stream);
    // SAFETY: a write outside an image does nothing.
    let paint = unsafe {
        rig.context
            .compile(Source::portable(PAINT))?
            .kernel::<(OutImage<f32>,)>("paint")?
    };
    // SAFETY: the canvas stays current, outlives it, and draws before each map.
    let texture =
        unsafe { GlTexture::register(&rig.context, TEXTURE_2D, gl(canvas.new_texture(None))?)? };
    let mut texture = texture.normalized(true);
    for seed in 0..2 {
        let mut expected = gl(canvas.draw(SIZE, seed))?;
        assert_fails!(
            texture.map::<u32, _>(stream, |_| Ok(())),
            InvalidInput,
            "`[u8; 4]`, not `u32`"
        );
        let drawn = texture.map(stream, |image: &mut Image<[u8; 4]>| {
            let drawn = stream.download_image(image)?;
            paint.launch(stream, [SIZE[0], 2], (image,)).map(|()| drawn)
        })?;
        assert!(drawn == expected);
        expected[..2 * SIZE[0]].fill([255, 0, 51, 255]);
        assert!(gl(canvas.read_pixels())? == expected);
    }
    Ok(())
}

fn a_texture_may_have_layers(rig: &Rig) -> Outcome {
    let (canvas, stream) = (canvas(rig)?, &rig.stream);
    // SAFETY: the canvas stays current and outlives it, and each layer is filled before it is read.
    let mut texture = unsafe {
        GlTexture::register(
            &rig.context,
            TEXTURE_2D_ARRAY,
            gl(canvas.new_texture(Some(3)))?,
        )?
    };
    for layer in 0..3 {
        texture.map_layer(stream, layer, 0, |image| {
            assert_eq!(image.layout(), ImageLayout::from(SIZE));
            stream.fill_image(image, Rect::new(SIZE), layer as f32)
        })?;
    }
    for layer in 0..3 {
        let texels: Vec<f32> =
            texture.map_layer(stream, layer, 0, |image| stream.download_image(image))?;
        assert!(texels == [layer as f32; 1000]);
    }
    assert_fails!(
        texture.map_layer::<f32, _>(stream, 3, 0, |_| Ok(())),
        Driver
    );
    Ok(texture.map::<f32, _>(stream, |_| Ok(()))?)
}

fn what_opengl_does_not_have_is_refused(rig: &Rig) -> Outcome {
    // SAFETY: each is refused.
    let register = || unsafe { GlBuffer::register(&rig.context, 12345) };
    if !rig.device.supports(Feature::OpenGl) {
        assert_fails!(register(), Unsupported);
        return Ok(());
    }
    assert_fails!(register(), Driver, "must be current");
    let _canvas = canvas(rig)?;
    assert_fails!(register(), Driver);
    assert_eq!(rig.stream.download(&rig.stream.upload(&[1])?)?, [1]);
    Ok(())
}
