//! Users' own types, and buffers of any element, as arguments.

use gpu_safe::{AnyBuffer, ArgList, Args, Buffer, Compound, Graph, In, IntoArgs, Out, Source};
use gpu_test::{Gate, Outcome, Rig, assert_fails, cases};

use crate::kernels::count;

cases! {
    a_tensor_stands_for_its_memory_and_its_layout,
    more_arguments_than_a_tuple_has_can_come_from_ones_own_types,
    buffers_of_several_types_launch_from_one_collection,
}

struct Matrix {
    values: Buffer<u32>,
    shape: [u32; 2],
    strides: [u32; 2],
}

impl<'a> IntoArgs for &'a Matrix {
    type Args = (&'a Buffer<u32>, [u32; 2]);

    fn into_args(self) -> Self::Args {
        (&self.values, self.strides)
    }
}

impl<'a> IntoArgs for &'a mut Matrix {
    type Args = (&'a mut Buffer<u32>, [u32; 2]);

    fn into_args(self) -> Self::Args {
        (&mut self.values, self.shape)
    }
}

const PACK: &str = "
KERNEL void pack(OUT(u32, y), uint2 shape, IN(u32, x), uint2 strides) {
    u64 i = global_id(0);
    if (shape.y == 0) return;
    u64 from = i / shape.y * strides.x + i % shape.y * strides.y;
    if (i < y_len && from < x_len) y[i] = x[from];
}
KERNEL void second(GLOBAL u32* y, uint2 shape, GLOBAL const u32* x, uint2 strides) { y[0] = x[strides.y] + shape.x; }";

fn a_tensor_stands_for_its_memory_and_its_layout(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    type Pack = (
        Compound<(Out<u32>, [u32; 2])>,
        Compound<(In<u32>, [u32; 2])>,
    );
    let module = context.compile(Source::portable(PACK))?;
    // SAFETY: the kernel tests both indices.
    let (pack, second) = (
        unsafe { module.kernel::<Pack>("pack")? },
        module.function("second")?,
    );
    let matrix = |values, strides| Matrix {
        values,
        shape: [3, 2],
        strides,
    };
    let (transposed, mut packed) = (
        matrix(stream.upload(&count(6))?, [1, 3]),
        matrix(stream.zeros(6)?, [2, 1]),
    );
    let mut graph = Graph::record(stream, |stream| {
        pack.launch(stream, 6, (&mut packed, &transposed))
    })?;
    graph.replay(stream, (&mut packed.values, &transposed.values))?;
    assert_eq!(stream.download(&packed.values)?, [0, 3, 1, 4, 2, 5]);

    let (other, mut again) = (context.stream()?, matrix(stream.zeros(6)?, [2, 1]));
    // SAFETY: each launch has the element that it reads and the one that it writes, or is refused.
    unsafe {
        assert_fails!(
            second.launch(stream, 1, (&packed, &transposed)),
            Signature,
            "argument 1"
        );
        let mut list = ArgList::new();
        list.push_all((&mut packed,)).push_all((&transposed,));
        second.launch(stream, 1, list)?;
    }
    let gate = Gate::hold(stream)?;
    stream.fill(packed.values.slice_mut(5..)?, 9)?;
    pack.launch(&other, 6, (&mut again, &packed))?;
    gate.open();
    assert_eq!(other.download(&again.values)?, [6, 3, 1, 4, 2, 9]);
    Ok(())
}

struct Nested<A>(A);

impl<A: Args> IntoArgs for Nested<A> {
    type Args = A;

    fn into_args(self) -> A {
        self.0
    }
}

fn more_arguments_than_a_tuple_has_can_come_from_ones_own_types(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let parameters: String = (0..30)
        .map(|at| format!(", GLOBAL const u32* x{at}, u32 n{at}"))
        .collect();
    let terms: String = (0..30).map(|at| format!(" + *x{at} * n{at}")).collect();
    let text = format!("KERNEL void sum(GLOBAL u32* y{parameters}) {{ *y = 0{terms}; }}");
    let sum = context.compile(Source::portable(text))?.function("sum")?;
    let (x, mut y) = (stream.upload(&[2u32])?, stream.zeros::<u32>(1)?);
    // The second launch has been checked before, and so tries the fast path.
    for n in [1u32, 2] {
        let five = || Nested((&x, n, &x, n, &x, n, &x, n, &x, n));
        let fifteen = || Nested((five(), five(), five()));
        // SAFETY: each buffer has the one element that is used.
        unsafe { sum.launch(stream, 1, (&mut y, fifteen(), fifteen()))? };
        assert_eq!(stream.get(&y, 0)?, 60 * n);
    }
    Ok(())
}

fn buffers_of_several_types_launch_from_one_collection(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let text = "KERNEL void add(GLOBAL float* y, GLOBAL const u8* a, GLOBAL const i64* b) { *y = *a + *b; }";
    let add = context.compile(Source::portable(text))?.function("add")?;
    let mut all: Vec<AnyBuffer> = vec![
        stream.zeros::<f32>(1)?.into(),
        stream.upload(&[7u8, 0, 0])?.into(),
        stream.upload(&[-9i64])?.into(),
    ];
    let launch = |all: &mut [AnyBuffer]| {
        let (mut args, (output, inputs)) = (ArgList::new(), all.split_at_mut(1));
        inputs
            .iter()
            .fold(args.push(&mut output[0]), |args, input| args.push(input));
        // SAFETY: each buffer has the one element that is used.
        unsafe { add.launch(stream, 1, args) }
    };
    launch(&mut all)?;
    assert_eq!(stream.download(all[0].as_slice::<f32>()?)?, [-2.0]);
    assert_eq!(
        (all[1].len(), all[2].len(), all[2].as_bytes().len()),
        (3, 1, 8)
    );
    all.swap(1, 2);
    assert_fails!(launch(&mut all), Signature, "&Buffer<i64>");
    assert_fails!(
        all[0].as_mut_slice::<u32>(),
        InvalidInput,
        "`f32`, not `u32`"
    );
    stream.fill(all[0].as_mut_slice::<f32>()?, 1.0f32)?;
    let refused = all.remove(0).downcast::<i32>().unwrap_err().into_inner();
    assert_eq!(stream.download(&refused.downcast::<f32>()?)?, [1.0]);
    Ok(())
}
