//! Writing an array from a kernel.

use std::fmt;
use std::marker::PhantomData;

use gpu_sys::cuda::CUsurfObject;

use super::{Array, Texel};
use crate::backend::cuda::CudaImage;
use crate::cuda::as_cuda;
use crate::error::Result;
use crate::kernel::{
    Bind, Declare, Declared, Lower, Lowered, Object, Sink, Value, holds_its_argument,
};

/// An [`Array`] as a kernel's `cudaSurfaceObject_t`, to write and read. See [`Array::surface`].
pub struct Surface<'a, T> {
    array: &'a mut Array<T>,
    handle: CUsurfObject,
}

/// In a [`Kernel`](crate::Kernel)'s signature, one `cudaSurfaceObject_t`, which takes a [`Surface`]
/// of `T` with so many axes: 2 for `surf2Dwrite`.
///
/// No size comes with it, so for the promise of [`Module::kernel`](crate::Module::kernel) to hold,
/// the kernel must use `cudaBoundaryModeZero` or `cudaBoundaryModeClamp`, and whole texels.
#[derive(Debug)]
pub struct OutSurface<T, const AXES: usize = 2>(PhantomData<fn() -> T>);

impl<T: Texel> Array<T> {
    /// The array as a kernel's argument, for `surf2Dwrite` and the like. Only the first call for an
    /// array goes to the driver.
    ///
    /// # Errors
    ///
    /// Only [those that any call can give](crate::ErrorKind#errors-that-any-call-can-give).
    #[doc(alias = "cuSurfObjectCreate")]
    pub fn surface(&mut self) -> Result<Surface<'_, T>> {
        self.context().parts().health.check()?;
        let handle = *as_cuda::<CudaImage>(self.0.driver())?.surface()?;
        Ok(Surface {
            array: self,
            handle,
        })
    }
}

impl<T> Surface<'_, T> {
    /// The driver's handle, which is valid as long as the array.
    pub fn handle(&self) -> CUsurfObject {
        self.handle
    }
}

macro_rules! arguments {
    ($($form:ty),*) => {$(
        impl<'a, 's, T: Texel> Lower for $form {
            fn lower(&self) -> Lowered<'_> {
                let value = Value::Object { object: Object::Handle(&self.handle), access: self.array.bytes().write(), owner: None };
                Lowered::object::<Surface<'_, T>>(value, true)
            }
        }

        impl<'a, 's, T: Texel, const AXES: usize> Bind<$form> for OutSurface<T, AXES> {
            holds_its_argument!($form);

            fn bind<'b>(argument: &'b $form, sink: &mut impl Sink<'b>) -> bool {
                let reason = "is a surface with another number of axes than its `OutSurface`";
                sink.push(if argument.array.axes() == AXES { argument.lower() } else { argument.lower().with_error(reason) })
            }
        }
    )*};
}

arguments!(Surface<'s, T>, &'a mut Surface<'s, T>);

impl<T: Texel, const AXES: usize> Declare for OutSurface<T, AXES> {
    fn declare(all: &mut Vec<Declared>) {
        all.push(Declared::object::<Self>());
    }
}

impl<T> fmt::Debug for Surface<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Surface").field(&self.array).finish()
    }
}
