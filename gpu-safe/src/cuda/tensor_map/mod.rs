//! Kernel arguments for the tensor memory accelerator.

mod layout;

use std::fmt;

use gpu_sys::cuda::{
    CUtensorMap, CUtensorMapDataType as DataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave,
    CUtensorMapL2promotion, CUtensorMapSwizzle,
};
use layout::UNIT_BYTES;
pub use layout::{Swizzle, TensorLayout};

use crate::backend::cuda::address;
use crate::backend::{Passing, Scalar};
use crate::error::{Result, ensure};
use crate::kernel::{Lower, Lowered, Object, Value};
use crate::memory::{Access, Span};
use crate::{Feature, Number, Readable, SliceMut};

/// A borrowed slice, described so that a kernel can copy tiles of it to and from shared memory with
/// `cp.async.bulk.tensor`. It needs [`Feature::TensorMaps`].
///
/// [`Function::launch`](crate::Function::launch) takes `&map` if the kernel only loads, and `&mut map` if it
/// stores, for a parameter `const __grid_constant__ CUtensorMap`. The launch is ordered and recorded as one
/// with the slice is. No coordinate reaches outside the tensor: there, a load gives zeros and a store does
/// nothing. The example `21_tensor_maps` has a kernel.
///
/// ```
/// use gpu_safe::cuda::{TensorLayout, TensorMap};
/// # let stream = gpu_safe::Context::global()?.stream()?;
/// # if !stream.context().device().supports(gpu_safe::Feature::TensorMaps) { return Ok(()) }
///
/// let matrix = stream.zeros::<f32>(1000 * 600)?;
/// let map = TensorMap::for_loads(&matrix, TensorLayout::new([1000, 600], [32, 32]))?;
/// assert_eq!(map.tile_bytes(), 4096);
/// # Ok::<(), gpu_safe::Error>(())
/// ```
#[doc(alias = "CUtensorMap", alias = "cuTensorMapEncodeTiled", alias = "TMA")]
pub struct TensorMap<'a> {
    encoded: CUtensorMap,
    access: Access<'a>,
    tile_bytes: usize,
}

/// Integers of one size differ only in a kernel's reductions, which 8 and 16 bits don't have.
fn data_type(scalar: Scalar) -> DataType {
    match scalar {
        Scalar::I16 | Scalar::U16 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        Scalar::I32 => DataType::CU_TENSOR_MAP_DATA_TYPE_INT32,
        Scalar::U32 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT32,
        Scalar::I64 => DataType::CU_TENSOR_MAP_DATA_TYPE_INT64,
        Scalar::U64 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT64,
        Scalar::F16 => DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        Scalar::Bf16 => DataType::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        Scalar::F32 => DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        Scalar::F64 => DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
        _ => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT8,
    }
}

fn start_of(span: Span<'_>) -> Result<u64> {
    span.memory().fix_address()?;
    let start = address(span.place());
    ensure!(
        start.is_multiple_of(UNIT_BYTES as u64),
        InvalidInput,
        "a tensor map's slice starts at a multiple of {UNIT_BYTES} bytes, and this one is at {start:#x}"
    );
    Ok(start)
}

impl<'a> TensorMap<'a> {
    /// A map through which kernels load from `src`.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) without [`Feature::TensorMaps`];
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the tensor is not inside the slice, the slice does
    /// not start at a multiple of 16 bytes, a tile does not fit in shared memory, or `layout` breaks one of
    /// its own rules.
    pub fn for_loads<T: Number, const N: usize>(
        src: impl Readable<'a, T>,
        layout: TensorLayout<N>,
    ) -> Result<Self> {
        Self::new(src.span().read(), T::SEALED_KIND.0, layout)
    }

    /// A map through which kernels store to `dst`, and may load from it.
    ///
    /// # Errors
    ///
    /// As for [`for_loads`](Self::for_loads), and [`InvalidInput`](crate::ErrorKind::InvalidInput) unless the
    /// tensor's rows are a multiple of 16 bytes long. A store writes 16 bytes at a time, also past a row's end.
    pub fn for_stores<T: Number, const N: usize>(
        dst: impl Into<SliceMut<'a, T>>,
        layout: TensorLayout<N>,
    ) -> Result<Self> {
        Self::new(dst.into().bytes().write(), T::SEALED_KIND.0, layout)
    }

    #[allow(unsafe_code)]
    fn new<const N: usize>(
        access: Access<'a>,
        scalar: Scalar,
        layout: TensorLayout<N>,
    ) -> Result<Self> {
        let (context, size) = (access.span.memory().context(), scalar.size() as usize);
        let cuda = context.cuda_with_feature(Feature::TensorMaps)?;
        let strides = layout.check_tensor(size, access.span.bytes() / size)?;
        let tile_bytes = layout.check_tile(size, context.device().limits().max_shared_bytes())?;
        let row_bytes = layout.shape[0] * size;
        ensure!(
            !access.write || row_bytes.is_multiple_of(UNIT_BYTES),
            InvalidInput,
            "a store writes {UNIT_BYTES} bytes at a time, so it would pass the end of a row of {row_bytes}: make the \
             padding part of the shape"
        );
        let (start, mut encoded) = (start_of(access.span)?, CUtensorMap::default());
        let (shape, tile) = (
            layout.shape.map(|len| len as u64),
            layout.tile.map(|len| len as u32),
        );
        let swizzle = match layout.swizzle {
            Swizzle::None => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
            Swizzle::Bytes32 => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_32B,
            Swizzle::Bytes64 => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_64B,
            Swizzle::Bytes128 => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
        };
        // SAFETY: the lists are locals of `N` numbers, and of `N - 1` for the strides. The driver only
        // encodes the address.
        cuda.call(|cu| unsafe {
            cu.cuTensorMapEncodeTiled(
                &mut encoded,
                data_type(scalar),
                N as u32,
                start as _,
                shape.as_ptr(),
                strides[1..].as_ptr(),
                tile.as_ptr(),
                [1; N].as_ptr(),
                CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                swizzle,
                CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        })?;
        Ok(Self {
            encoded,
            access,
            tile_bytes,
        })
    }

    /// The bytes of one tile, which is what a kernel's barrier must expect of a load.
    pub fn tile_bytes(&self) -> usize {
        self.tile_bytes
    }

    fn lowered(&self, write: bool) -> Lowered<'_> {
        let object = match write && !self.access.write {
            true => Object::Refused("is a tensor map for loads, and is borrowed mutably"),
            false => Object::Descriptor(bytemuck::cast_slice(&self.encoded.opaque)),
        };
        let (access, owner) = (
            Access {
                write,
                ..self.access
            },
            None,
        );
        Lowered::new::<CUtensorMap>(
            Value::Object {
                object,
                access,
                owner,
            },
            Passing::Value,
        )
    }
}

impl Lower for &TensorMap<'_> {
    fn lower(&self) -> Lowered<'_> {
        self.lowered(false)
    }
}

impl Lower for &mut TensorMap<'_> {
    fn lower(&self) -> Lowered<'_> {
        self.lowered(true)
    }
}

impl fmt::Debug for TensorMap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Access { span, write } = self.access;
        let purpose = if write { "stores" } else { "loads" };
        write!(
            f,
            "TensorMap({} bytes for {purpose} on {})",
            span.bytes(),
            span.memory().context().device()
        )
    }
}
