//! The work of one token, command for command as in `gpt2::Model`.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{
    CudaFunction, CudaModule, CudaSlice, CudaStream, DevicePtr, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::{CompileOptions, compile_ptx_with_opts};
use gpt2::{
    ARGMAX_BLOCKS, Affine, BLOCK, Checkpoint, Config, Element, KERNELS, Weights, kernel_defines,
};

use super::products::{Kind, Products};

/// What gpu-safe puts before portable source, and the parts of `gpu_std.h` that the kernels use.
const PRELUDE: &str = concat!(
    include_str!("../../../../../../gpu-safe/src/backend/cuda/prelude.cuh"),
    include_str!("../../../../../../gpu-safe/src/backend/gpu_std/cuda_vectors.h"),
    include_str!("../../../../../../gpu-safe/src/backend/gpu_std/cuda_conversions.h"),
    include_str!("../../../../../../gpu-safe/src/backend/gpu_std/halves.h"),
    include_str!("../../../../../../gpu-safe/src/backend/gpu_std/block.h"),
    "#define IN(T, name) const T* name, u64 name##_len\n",
    "#define OUT(T, name) T* name, u64 name##_len\n",
);

/// The bytes of elements of the model's type.
pub(super) type Tensor = CudaSlice<u8>;

pub(super) struct Step<T> {
    pub(super) token: CudaSlice<u32>,
    pub(super) counter: CudaSlice<u32>,
    pub(super) logits: Tensor,
    caches: Vec<Tensor>,
    activations: [Tensor; 4],
    ranks: CudaSlice<u64>,
    weights: Weights<Tensor>,
    module: Arc<CudaModule>,
    products: Products<T>,
    config: Config,
    stream: Arc<CudaStream>,
}

enum Argument {
    /// An address and a number of elements.
    Array(u64, u64),
    Word(u32),
}

impl<T: Element> Step<T> {
    pub(super) fn load(stream: &Arc<CudaStream>, checkpoint: &Checkpoint) -> Result<Self> {
        let config = checkpoint.config;
        // SAFETY: nothing writes a model's file while it is being measured.
        let file = unsafe { memmap2::Mmap::map(&checkpoint.file)? };
        let weights = Weights::load(&config, |name, shape| {
            let start = checkpoint.offset::<T>(name, shape)? as usize;
            let bytes = shape.iter().product::<usize>() * size_of::<T>();
            Ok(stream.clone_htod(&file[start..start + bytes])?)
        })?;
        stream.synchronize()?;

        let (major, minor) = stream.context().compute_capability()?;
        let mut options = vec![format!("--gpu-architecture=compute_{major}{minor}")];
        options
            .extend(kernel_defines::<T>(&config).map(|(name, value)| format!("-D{name}={value}")));
        let options = CompileOptions {
            options,
            ..Default::default()
        };
        let kernels = KERNELS.replace("#include <gpu_std.h>", "");
        let ptx = compile_ptx_with_opts(format!("{PRELUDE}{kernels}"), options)?;

        let zeros = |count: usize| stream.alloc_zeros::<u8>(count * size_of::<T>());
        let width = config.width;
        Ok(Self {
            token: stream.alloc_zeros(1)?,
            counter: stream.alloc_zeros(1)?,
            logits: zeros(config.vocabulary)?,
            caches: (0..config.layers)
                .map(|_| zeros(2 * config.positions * width))
                .collect::<Result<_, _>>()?,
            activations: [
                zeros(width)?,
                zeros(width)?,
                zeros(3 * width)?,
                zeros(4 * width)?,
            ],
            ranks: stream.alloc_zeros(ARGMAX_BLOCKS)?,
            weights,
            module: stream.context().load_module(ptx)?,
            products: Products::new(stream)?,
            config,
            stream: stream.clone(),
        })
    }

    pub(super) fn enqueue(&mut self) -> Result<()> {
        let Self {
            config,
            weights,
            products,
            stream,
            module,
            ..
        } = self;
        let [x, y, qkv, hidden] = &self.activations;
        let tensor = |tensor: &Tensor| array(stream, tensor, tensor.len() / size_of::<T>());
        let token = || array(stream, &self.token, 1);
        let counter = || array(stream, &self.counter, 1);
        let ranks = || array(stream, &self.ranks, ARGMAX_BLOCKS);
        let position = || Argument::Word(0);
        let launch = |name, blocks, arguments: &[Argument]| {
            launch(stream, &module.load_function(name)?, blocks, arguments)
        };
        let norm = |by: &Affine<Tensor>| {
            let epsilon = Argument::Word(config.epsilon.to_bits());
            launch(
                "layer_norm",
                1,
                &[
                    tensor(y),
                    tensor(x),
                    tensor(&by.weight),
                    tensor(&by.bias),
                    epsilon,
                ],
            )
        };
        let mut linear = |kind, dst, input, layer: &Affine<Tensor>| {
            products.enqueue(kind, dst, input, &layer.weight, Some(&layer.bias))
        };

        let arguments = [
            tensor(x),
            tensor(&weights.tokens),
            tensor(&weights.positions),
            token(),
            position(),
            counter(),
        ];
        launch("embed", config.width.div_ceil(BLOCK), &arguments)?;
        for (layer, cache) in weights.layers.iter().zip(&self.caches) {
            norm(&layer.attention_norm)?;
            linear(Kind::Linear, qkv, y, &layer.qkv)?;
            launch(
                "attention",
                config.heads,
                &[tensor(y), tensor(cache), tensor(qkv), position(), counter()],
            )?;
            linear(Kind::Residual, x, y, &layer.attention_out)?;
            norm(&layer.mlp_norm)?;
            linear(Kind::Gelu, hidden, y, &layer.mlp_in)?;
            linear(Kind::Residual, x, hidden, &layer.mlp_out)?;
        }
        norm(&weights.final_norm)?;
        products.enqueue(Kind::Unembed, &self.logits, y, &weights.tokens, None)?;
        launch("argmax", ARGMAX_BLOCKS, &[ranks(), tensor(&self.logits)])?;
        launch("choose", 1, &[token(), counter(), ranks()])
    }
}

fn array<E>(stream: &CudaStream, slice: &CudaSlice<E>, len: usize) -> Argument {
    Argument::Array(slice.device_ptr(stream).0, len as u64)
}

fn launch(
    stream: &CudaStream,
    kernel: &CudaFunction,
    blocks: usize,
    arguments: &[Argument],
) -> Result<()> {
    let mut builder = stream.launch_builder(kernel);
    for argument in arguments {
        match argument {
            Argument::Array(address, len) => builder.arg(address).arg(len),
            Argument::Word(word) => builder.arg(word),
        };
    }
    let grid = LaunchConfig {
        grid_dim: (blocks as u32, 1, 1),
        block_dim: (BLOCK as u32, 1, 1),
        shared_mem_bytes: 0,
    };
    // SAFETY: `Step::enqueue` passes each kernel its parameters, with the true lengths of buffers
    // that `Step` owns, and the kernels stay inside those.
    unsafe { builder.launch(grid)? };
    Ok(())
}
