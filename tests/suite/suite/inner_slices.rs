//! Slices that start inside their buffers, as kernels' arguments.

use std::fs;

use bytemuck::{Pod, Zeroable};
use gpu_safe::{Api, Graph, Grid, In, Out, Shared, Source, Unchecked};
use gpu_test::{Outcome, Rig, cases, scaled};

use crate::kernels::{Kernels, count};

cases! {
    a_portable_kernel_takes_any_offset_with_no_copy,
    each_slice_of_the_longest_tuple_keeps_its_own_offset,
    values_of_every_kind_pass_beside_an_unaligned_slice,
    a_raw_pointer_passes_beside_unaligned_slices,
    macros_with_the_names_of_types_change_no_argument,
    a_kernel_with_shared_variables_takes_an_unaligned_slice,
    opencl_c_still_gets_pointers_that_are_aligned_for_any_type,
    a_header_that_has_changed_since_the_build_is_not_used,
    a_programs_variables_are_shared_by_all_its_launches,
}

/// A temporary copy of a slice would count as a miss or a hit of the cache.
fn allocations(rig: &Rig) -> u64 {
    let stats = rig.context.cache_stats();
    stats.hits() + stats.misses()
}

pub(crate) fn a_portable_kernel_takes_any_offset_with_no_copy(
    rig @ Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let add = Kernels::new(context)?.add;
    let (mut expected, mut all) = (count(4096), stream.upload(&count(4096))?);
    let before = allocations(rig);
    for (to, from) in [(0, 1), (1, 0), (3, 31), (32, 128), (129, 1000)] {
        let (mut first, second) = all.split_at_mut(2048)?;
        add.launch(
            stream,
            100,
            (first.slice_mut(to..to + 100)?, second.slice(from..)?),
        )?;
        (0..100).for_each(|at| expected[to + at] += expected[2048 + from + at]);
    }
    assert_eq!(allocations(rig), before);
    let mut graph = Graph::new(context);
    for to in [0, 7, 64] {
        graph.run(stream, |stream| {
            let (mut first, second) = all.split_at_mut(2049)?;
            add.launch(stream, 9, (first.slice_mut(to..to + 9)?, &second))
        })?;
        (0..9).for_each(|at| expected[to + at] += expected[2049 + at]);
    }
    assert_eq!(stream.download(&all)?, expected);
    Ok(())
}

fn each_slice_of_the_longest_tuple_keeps_its_own_offset(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let inputs: String = (1..24).map(|at| format!(", IN(u32, x{at})")).collect();
    let copies: String = (1..24)
        .map(|at| format!("y[{at}] = x{at}[0] + 1000 * x{at}_len;"))
        .collect();
    let text = format!("KERNEL void gather(OUT(u32, y){inputs}) {{ {copies} }}");
    let module = context.compile(Source::portable(text))?;
    let (x, mut y) = (stream.upload(&count(100))?, stream.zeros::<u32>(30)?);
    macro_rules! check {
        ($($at:literal)*) => {
            type Gather = (Out<u32>, $(In<check!(@element $at)>),*);
            // SAFETY: each launch below has one thread, 24 elements of `y` and some of each input.
            let gather = unsafe { module.kernel::<Gather>("gather")? };
            for start in [1, 0, 4] {
                let arguments = (y.slice_mut(start..)?, $(x.slice($at * start..=$at * start)?),*);
                gather.launch(stream, Grid::blocks([1], [1]), arguments)?;
                let expected = [$(count(100)[$at * start] + 1000),*];
                assert_eq!(stream.download(y.slice(start + 1..start + 24)?)?, expected);
            }
        };
        (@element $at:literal) => { u32 };
    }
    check!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23);
    Ok(())
}

fn values_of_every_kind_pass_beside_an_unaligned_slice(
    rig @ Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct Pair(u32, u32);
    let text = "typedef struct { u32 a, b; } pair; struct tagged { u32 a, b; };
        KERNEL void step(u8 small, OUT(u32, y), pair p, IN(u8, none), struct tagged t, SCRATCH(u32, room), uint2 v, IN(u8, x)) {
            if (global_id(0) != 0 || y_len < 1 || x_len < 1 || room_len < 1) return;
            room[0] = small + p.b + t.a + v.y + x[0];
            y[0] = room[0] + (none == 0);
        }
        #define y is_no_name_of_the_entry_point
        KERNEL void unused(u32 x) {}";
    type Step = (
        u8,
        Out<u32>,
        Pair,
        In<u8>,
        Pair,
        Shared<u32>,
        [u32; 2],
        In<u8>,
    );
    // SAFETY: the kernel tests each length.
    let step = unsafe {
        context
            .compile(Source::portable(text))?
            .kernel::<Step>("step")?
    };
    let (mut y, x) = (stream.zeros::<u32>(3)?, stream.upload(&[0u8, 0, 0, 20])?);
    let before = allocations(rig);
    let (none, pairs) = (x.slice(..0)?, [Pair(0, 300), Pair(4000, 0)]);
    step.launch(
        stream,
        1,
        (
            2,
            y.slice_mut(1..)?,
            pairs[0],
            none,
            pairs[1],
            Shared::new(1),
            [0, 50000],
            x.slice(3..)?,
        ),
    )?;
    assert_eq!(allocations(rig), before);
    assert_eq!(stream.download(&y)?, [0, 54323, 0]);
    Ok(())
}

fn a_raw_pointer_passes_beside_unaligned_slices(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let text = "KERNEL void pick(GLOBAL const u32* unused, GLOBAL u32* y, GLOBAL const u32* x) {
        y[0] = x[0] + (unused == 0 ? 100 : 0);
    }";
    let pick = context.compile(Source::portable(text))?.function("pick")?;
    let (mut y, x) = (stream.zeros::<u32>(4)?, stream.upload(&count(4))?);
    let args = (Unchecked(0u64), y.slice_mut(1..2)?, x.slice(3..)?);
    // SAFETY: the one thread uses one element of each slice, and only compares the null pointer.
    unsafe { pick.launch(stream, Grid::blocks([1], [1]), args)? };
    assert_eq!(stream.download(&y)?, [0, count(4)[3] + 100, 0, 0]);
    Ok(())
}

fn macros_with_the_names_of_types_change_no_argument(
    rig @ Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let text = "KERNEL void pick(GLOBAL u32* y, GLOBAL const u32* x, float more) {
        y[0] = x[0] + (u32)more;
    }
    #define ulong u32
    #define float i32";
    let pick = context.compile(Source::portable(text))?.function("pick")?;
    let (mut y, x) = (stream.zeros::<u32>(4)?, stream.upload(&count(4))?);
    let (before, args) = (
        allocations(rig),
        (y.slice_mut(1..2)?, x.slice(3..)?, 100f32),
    );
    // SAFETY: the one thread uses one element of each slice.
    unsafe { pick.launch(stream, Grid::blocks([1], [1]), args)? };
    assert_eq!(allocations(rig), before);
    assert_eq!(stream.download(&y)?, [0, 103, 0, 0]);
    Ok(())
}

pub(crate) fn a_kernel_with_shared_variables_takes_an_unaligned_slice(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    // Many blocks and many rounds, so that variables that blocks share by mistake show.
    let text = "KERNEL void reverse(GLOBAL u32* y) {
        SHARED u32 all[64];
        u32 value = y[global_id(0)];
        for (u32 round = 0; round < ROUNDS; round++) {
            all[local_id(0)] = value;
            sync_block();
            value = all[63 - local_id(0)];
            sync_block();
        }
        y[global_id(0)] = value;
    }";
    let source = Source::portable(text).define("ROUNDS", scaled(51, 1));
    let (reverse, blocks) = (
        context.compile(source)?.function("reverse")?,
        scaled(2048, 4),
    );
    for start in [3, 32] {
        let mut expected = count(64 * blocks as u32 + 40);
        let (mut y, part) = (stream.upload(&expected)?, start..start + 64 * blocks);
        // SAFETY: each thread has an element of its own.
        unsafe {
            reverse.launch(
                stream,
                Grid::blocks([blocks], [64]),
                (y.slice_mut(part.clone())?,),
            )?
        };
        expected[part].chunks_mut(64).for_each(<[u32]>::reverse);
        assert!(stream.download(&y)? == expected, "from {start}");
    }
    Ok(())
}

pub(crate) fn opencl_c_still_gets_pointers_that_are_aligned_for_any_type(
    rig @ Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    rig.needs_api(Api::OpenCl)?;
    let text = "kernel void k(global uint* y) { *y += 1000 + (size_t)y % 64; }
        kernel void c(global uint* y, constant uint* x) { *y += *x; }";
    let module = context.compile(Source::opencl(text))?;
    let (mut expected, mut y, x) = (
        count(200),
        stream.upload(&count(200))?,
        stream.upload(&count(200))?,
    );
    for at in [1, 32, 33, 128] {
        // SAFETY: one thread uses the first element of each.
        unsafe {
            module
                .function("k")?
                .launch(stream, 1, (y.slice_mut(at..)?,))?;
            module
                .function("c")?
                .launch(stream, 1, (y.slice_mut(at..)?, x.slice(at..)?))?;
        }
        expected[at] += 1000 + at as u32;
    }
    assert_eq!(stream.download(&y)?, expected);
    Ok(())
}

fn a_header_that_has_changed_since_the_build_is_not_used(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let text = "#include \"value.h\"\nKERNEL void k(OUT(u32, y)) { if (y_len && !global_id(0)) *y = VALUE; }";
    for is_deleted in [false, true] {
        let folder = tempfile::tempdir()?;
        let header = folder.path().join("value.h");
        fs::write(&header, "#define VALUE 1")?;
        let module = context.compile(Source::portable(text).include_dir(folder.path()))?;
        if is_deleted {
            fs::remove_file(&header)?
        } else {
            fs::write(&header, "#define VALUE 2")?
        }
        let mut y = stream.zeros::<u32>(2)?;
        // SAFETY: the kernel tests the length.
        unsafe { module.kernel::<(Out<u32>,)>("k")? }.launch(stream, 1, (y.slice_mut(1..)?,))?;
        assert_eq!(stream.download(&y)?, [0, 1]);
    }
    Ok(())
}

fn a_programs_variables_are_shared_by_all_its_launches(
    rig @ Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    rig.needs_api(Api::OpenCl)?;
    let text = "global u32 calls = 7; KERNEL void k(GLOBAL u32* y) { *y = ++calls; }";
    let most = (rig.device)
        .opencl_attribute::<usize>(gpu_safe::sys::opencl::CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE);
    gpu_test::skip(
        !most.is_ok_and(|most| most != [0]) || !rig.device.driver().contains("OpenCL 3"),
        "needs OpenCL 3 with program-scope variables",
    )?;
    // The second module may come from the compile cache.
    for _ in 0..2 {
        let module = context.compile(Source::portable(text).option("-cl-std=CL3.0"))?;
        let (k, mut y) = (module.function("k")?, stream.zeros::<u32>(3)?);
        for at in 0..3 {
            // SAFETY: one thread writes one element.
            unsafe { k.launch(stream, Grid::blocks([1], [1]), (y.slice_mut(at..)?,))? };
        }
        assert_eq!(stream.download(&y)?, [8, 9, 10]);
    }
    Ok(())
}
