use gpu_safe::{Feature, Grid, Module, Pod, Source};
use gpu_test::{Outcome, Rig, cases};

cases! {
    a_block_of_any_shape_has_its_sum_extremes_and_scans,
    each_type_has_the_block_functions,
    atomics_work_on_global_and_local_memory,
}

fn compile(rig: &Rig) -> Outcome<Module> {
    Ok((rig.context).compile(Source::portable(include_str!("threads.gpu")))?)
}

/// `of` gives values whose sums are exact.
fn check_blocks<T>(rig: &Rig, module: &Module, block: [usize; 3], of: fn(i16) -> T) -> Outcome
where
    T: Pod + PartialOrd + std::iter::Sum + std::fmt::Debug,
{
    let (stream, threads) = (&rig.stream, block.iter().product());
    let kernel = module.function(&format!("block_{}", std::any::type_name::<T>()))?;
    let mut random = fastrand::Rng::with_seed(threads as u64);
    let values: Vec<T> = (0..2 * threads)
        .map(|_| of(random.i16(-999..999)))
        .collect();
    let (input, mut out) = (
        stream.upload(&values)?,
        stream.zeros::<T>(5 * values.len())?,
    );
    let (grid, len) = (Grid::blocks([2, 1, 1], block), values.len() as u64);
    // SAFETY: each thread has one value, and five results.
    unsafe { kernel.launch(stream, grid, (&mut out, 5 * len, &input, len))? };
    let found = stream.download(&out)?;
    for (values, found) in values.chunks(threads).zip(found.chunks(5 * threads)) {
        let sum = |len: usize| {
            values[..len]
                .iter()
                .fold(of(0), |a, b| [a, *b].into_iter().sum())
        };
        let best = |wins: fn(&T, &T) -> bool| {
            values
                .iter()
                .fold(values[0], |a, b| if wins(b, &a) { *b } else { a })
        };
        let whole = [sum(threads), best(T::lt), best(T::gt)];
        for (thread, found) in found.chunks(5).enumerate() {
            let expected = [&whole[..], &[sum(thread), sum(thread + 1)]].concat();
            assert_eq!(
                found,
                expected,
                "thread {thread} of {block:?} in {}",
                kernel.name()
            );
        }
    }
    Ok(())
}

fn a_block_of_any_shape_has_its_sum_extremes_and_scans(rig: &Rig) -> Outcome {
    let module = compile(rig)?;
    let max = module.function("block_i32")?.max_block_threads();
    let shapes = [
        [1, 1, 1],
        [7, 5, 3],
        [16, 6, 1],
        [max.min(1024) - 1, 1, 1],
        [max.min(1024), 1, 1],
    ];
    (shapes.into_iter()).try_for_each(|block| check_blocks(rig, &module, block, i32::from))
}

fn each_type_has_the_block_functions(rig: &Rig) -> Outcome {
    let module = compile(rig)?;
    // On a GPU, whole warps take another route.
    let sizes = if rig.needs_gpu().is_ok() {
        &[64, 45][..]
    } else {
        &[45]
    };
    for block in sizes.iter().map(|threads| [*threads, 1, 1]) {
        check_blocks(rig, &module, block, |it| u32::from(it.unsigned_abs()) << 15)?;
        check_blocks(rig, &module, block, |it| i64::from(it) * 0x1_2345_6789)?;
        check_blocks(rig, &module, block, |it| {
            u64::from(it.unsigned_abs()) * 0x1_2345_6789
        })?;
        check_blocks(rig, &module, block, |it| f32::from(it) / 8.0)?;
        if rig.device.supports(Feature::F64) {
            check_blocks(rig, &module, block, |it| f64::from(it) * 1234.5)?;
        }
    }
    Ok(())
}

fn atomics_work_on_global_and_local_memory(rig: &Rig) -> Outcome {
    let (stream, module, values) = (&rig.stream, compile(rig)?, -20..44);
    for name in ["global_i32", "local_i32", "global_u32", "local_u32"] {
        let mut cells = stream.upload(&[1000i32; 14])?;
        let (mut sum, kernel) = (stream.zeros::<f32>(1)?, module.function(name)?);
        let args = (gpu_safe::Unchecked(&mut cells), &mut sum);
        // SAFETY: the kernel takes one such block, 14 cells and a sum.
        unsafe { kernel.launch(stream, Grid::blocks([1], [64]), args)? };
        let (total, xor) = (
            values.clone().sum::<i32>(),
            values.clone().fold(1000, |all, v| all ^ (v * v)),
        );
        let (min, max) = if name.ends_with("i32") {
            (-20, 1000)
        } else {
            (0, -1)
        };
        let (counts, evens) = ((1000..1064).sum::<i32>(), 64 * 63);
        let expected = [
            1000 + total,
            1000 - total,
            1064,
            936,
            min,
            max,
            1000 & !0xff,
            0xffff,
            xor,
            7,
            9,
            1001,
            1000 + counts,
            1000 + evens,
        ];
        assert_eq!(
            (stream.download(&cells)?, stream.get(&sum, 0)?),
            (expected.to_vec(), 128.0),
            "{name}"
        );
    }
    Ok(())
}
