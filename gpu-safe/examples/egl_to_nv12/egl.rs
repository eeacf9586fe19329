//! A stand-in for a compositor: an EGL image that OpenGL ES draws into, with no display.

use std::error::Error;
use std::ffi::c_void;
use std::ptr;

use khronos_egl as egl;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PLATFORM_DEVICE: egl::Enum = 0x313f;
const CUDA_DEVICE: egl::Int = 0x323a;
const GL_FRAMEBUFFER: u32 = 0x8d40;
const GL_RENDERBUFFER: u32 = 0x8d41;
const GL_RGBA8: u32 = 0x8058;
const GL_COLOR_ATTACHMENT0: u32 = 0x8ce0;
const GL_SCISSOR_TEST: u32 = 0x0c11;
const GL_COLOR_BUFFER_BIT: u32 = 0x4000;

/// Calls a function that EGL looks up. The caller vouches for its parameters' types.
macro_rules! call {
    ($egl:expr, $name:ident($($value:expr => $ty:ty),*) $(-> $result:ty)?) => {{
        let function = $egl.get_proc_address(stringify!($name)).ok_or(concat!("EGL has no ", stringify!($name)))?;
        std::mem::transmute::<extern "system" fn(), unsafe extern "system" fn($($ty),*) $(-> $result)?>(function)($($value),*)
    }};
}

#[allow(unused_imports, reason = "the test suite uses it")]
pub(crate) use call;

/// An RGBA image. It stays on the thread that made it, where its context is current.
pub(crate) struct Canvas {
    pub(crate) egl: egl::DynamicInstance<egl::EGL1_5>,
    display: egl::Display,
    context: egl::Context,
    image: egl::Image,
}

impl Canvas {
    /// `None` if this machine has no EGL, or none for that CUDA device.
    pub(crate) fn new(cuda_ordinal: usize, [width, height]: [usize; 2]) -> Result<Option<Self>> {
        // SAFETY: the types are those of EGL's and OpenGL ES's headers, and each pointer is to a
        // local that is as long as the count given with it.
        unsafe {
            let Ok(egl) = egl::DynamicInstance::<egl::EGL1_5>::load_required() else {
                return Ok(None);
            };
            let (mut devices, mut count, mut found) = ([ptr::null_mut::<c_void>(); 32], 0, None);
            call!(egl, eglQueryDevicesEXT(32 => i32, devices.as_mut_ptr() => *mut *mut c_void, &mut count => *mut i32) -> u32);
            for device in &devices[..count as usize] {
                let mut ordinal = -1;
                call!(egl, eglQueryDeviceAttribEXT(*device => *mut c_void, CUDA_DEVICE => i32, &mut ordinal => *mut isize) -> u32);
                found = found.or((ordinal == cuda_ordinal as isize).then_some(*device));
            }
            let Some(device) = found else { return Ok(None) };

            let display = egl.get_platform_display(PLATFORM_DEVICE, device, &[egl::ATTRIB_NONE])?;
            egl.initialize(display)?;
            egl.bind_api(egl::OPENGL_ES_API)?;
            let wanted = [
                egl::SURFACE_TYPE,
                egl::PBUFFER_BIT,
                egl::RENDERABLE_TYPE,
                egl::OPENGL_ES3_BIT,
                egl::NONE,
            ];
            let config = egl
                .choose_first_config(display, &wanted)?
                .ok_or("EGL has no OpenGL ES 3")?;
            let context = egl.create_context(
                display,
                config,
                None,
                &[egl::CONTEXT_MAJOR_VERSION, 3, egl::NONE],
            )?;
            egl.make_current(display, None, None, Some(context))?;

            let (mut pixels, mut target) = (0, 0);
            call!(egl, glGenRenderbuffers(1 => i32, &mut pixels => *mut u32));
            call!(egl, glBindRenderbuffer(GL_RENDERBUFFER => u32, pixels => u32));
            call!(egl, glRenderbufferStorage(GL_RENDERBUFFER => u32, GL_RGBA8 => u32, width as i32 => i32, height as i32 => i32));
            // Making the image may move the pixels, so it comes before any drawing.
            let name = egl::ClientBuffer::from_ptr(ptr::without_provenance_mut(pixels as usize));
            let image = egl.create_image(
                display,
                context,
                egl::GL_RENDERBUFFER as egl::Enum,
                name,
                &[egl::ATTRIB_NONE],
            )?;
            call!(egl, glGenFramebuffers(1 => i32, &mut target => *mut u32));
            call!(egl, glBindFramebuffer(GL_FRAMEBUFFER => u32, target => u32));
            call!(egl, glFramebufferRenderbuffer(GL_FRAMEBUFFER => u32, GL_COLOR_ATTACHMENT0 => u32, GL_RENDERBUFFER => u32, pixels => u32));
            call!(egl, glEnable(GL_SCISSOR_TEST => u32));
            Ok(Some(Self {
                egl,
                display,
                context,
                image,
            }))
        }
    }

    /// The `EGLImage`.
    pub(crate) fn image(&self) -> *mut c_void {
        self.image.as_ptr()
    }

    /// Draws tiles whose colours depend on `seed`, waits for that, and gives the pixels as they should be.
    pub(crate) fn draw(&self, [width, height]: [usize; 2], seed: usize) -> Result<Vec<[u8; 4]>> {
        const TILE: usize = 15;
        let colour = |x: usize, y: usize| {
            [
                x / TILE * 37 + seed * 90,
                y / TILE * 59,
                (x / TILE) * (y / TILE) * 11 + seed,
                255,
            ]
            .map(|c| c as u8)
        };
        // SAFETY: the types are those of OpenGL ES's header, and the context is current.
        unsafe {
            for (x, y) in (0..height)
                .step_by(TILE)
                .flat_map(|y| (0..width).step_by(TILE).map(move |x| (x, y)))
            {
                let [r, g, b, a] = colour(x, y).map(|channel| f32::from(channel) / 255.0);
                call!(self.egl, glScissor(x as i32 => i32, y as i32 => i32, TILE as i32 => i32, TILE as i32 => i32));
                call!(self.egl, glClearColor(r => f32, g => f32, b => f32, a => f32));
                call!(self.egl, glClear(GL_COLOR_BUFFER_BIT => u32));
            }
            call!(self.egl, glFinish());
        }
        Ok((0..width * height)
            .map(|at| colour(at % width, at / width))
            .collect())
    }
}

impl Drop for Canvas {
    fn drop(&mut self) {
        let _ = self.egl.destroy_image(self.display, self.image);
        let _ = self.egl.make_current(self.display, None, None, None);
        let _ = self.egl.destroy_context(self.display, self.context);
    }
}
