//! OpenCL C kernels on grids that no good block divides.

use gpu_safe::{Api, Graph, Grid, Source};
use gpu_test::{Outcome, Rig, cases};

cases! {
    each_thread_runs_once_and_sees_the_ids_and_sizes_that_were_asked_for,
    a_kernel_that_shares_memory_in_its_block_keeps_real_blocks,
    a_source_with_macros_of_the_ids_keeps_its_real_grid,
    a_binary_gets_exactly_its_threads_too,
    the_driver_can_choose_the_block,
}

/// Each thread adds one to its own element if all that it sees is consistent, and more if not.
/// It has no loop over the axes, which PoCL 7.1 can't run: see `group-id` in `driver_faults.c`.
const MARK: &str = "
size_t index(void) {
    return (get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) + get_global_id(0);
}
uint is_wrong(uint axis, uint size) {
    return get_global_size(axis) != size || get_global_offset(axis) != 0
        || get_num_groups(axis) * get_local_size(axis) != size
        || get_group_id(axis) * get_local_size(axis) + get_local_id(axis) != get_global_id(axis);
}
kernel void mark(global uint* marks, uint rank, uint width, uint height, uint depth) {
    uint wrong = get_work_dim() != rank || is_wrong(0, width) || is_wrong(1, height) || is_wrong(2, depth);
    barrier(CLK_GLOBAL_MEM_FENCE);
    atomic_add(marks + index(), 1 + 100 * wrong);
}";

fn check_marks(rig: &Rig, source: Source, sizes: &[&[usize]]) -> Outcome {
    let (stream, mark) = (&rig.stream, rig.context.compile(source)?.function("mark")?);
    for size in sizes {
        let (grid, [width, height, depth]) = match **size {
            [x] => (Grid::from(x), [x, 1, 1]),
            [x, y] => (Grid::from([x, y]), [x, y, 1]),
            _ => (
                Grid::from([size[0], size[1], size[2]]),
                [size[0], size[1], size[2]],
            ),
        };
        let (threads, [width, height, depth]) = (
            width * height * depth,
            [width, height, depth].map(|it| it as u32),
        );
        let mut marks = stream.zeros::<u32>(threads + 4096)?;
        let mut launch = |stream: &_, first: usize| {
            let args = (
                marks.slice_mut(first..)?,
                size.len() as u32,
                width,
                height,
                depth,
            );
            // SAFETY: each thread has an element of its own, and there is room after them.
            unsafe { mark.launch(stream, grid, args) }
        };
        launch(stream, 0)?;
        Graph::new(&rig.context).run(stream, |stream| launch(stream, 32))?;
        let expected =
            |at: usize| u32::from(at < threads) + u32::from((32..threads + 32).contains(&at));
        let marks = stream.download(&marks)?;
        let wrong = (0..marks.len()).find(|at| marks[*at] != expected(*at));
        assert_eq!(wrong.map(|at| (at, marks[at])), None, "{size:?}");
    }
    Ok(())
}

pub(crate) fn each_thread_runs_once_and_sees_the_ids_and_sizes_that_were_asked_for(
    rig: &Rig,
) -> Outcome {
    rig.needs_api(Api::OpenCl)?;
    check_marks(
        rig,
        Source::opencl(MARK),
        &[
            &[16411],
            &[263, 67],
            &[8209, 3],
            &[1, 16411],
            &[269, 7, 11],
            &[8209, 2, 2],
        ],
    )
}

fn a_kernel_that_shares_memory_in_its_block_keeps_real_blocks(
    rig @ Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    rig.needs_api(Api::OpenCl)?;
    let text = "kernel void count(global uint* total) {
        local uint members;
        if (get_local_id(0) == 0) members = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        atomic_inc(&members);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (members == get_local_size(0)) atomic_inc(total);
    }";
    let (count, mut total) = (
        context.compile(Source::opencl(text))?.function("count")?,
        stream.zeros::<u32>(1)?,
    );
    // SAFETY: the threads add atomically to one element.
    unsafe { count.launch(stream, 2 * 8209, (&mut total,))? };
    assert_eq!(stream.get(&total, 0)?, 2 * 8209);
    Ok(())
}

fn a_source_with_macros_of_the_ids_keeps_its_real_grid(rig: &Rig) -> Outcome {
    rig.needs_api(Api::OpenCl)?;
    let undefining = format!("#define get_global_id(axis) 0\n#undef get_global_id\n{MARK}");
    check_marks(rig, Source::opencl(undefining), &[&[16411]])?;
    check_marks(
        rig,
        Source::opencl(MARK).option("-Dget_global_offset=get_global_offset"),
        &[&[16411]],
    )
}

fn a_binary_gets_exactly_its_threads_too(rig: &Rig) -> Outcome {
    rig.needs_api(Api::OpenCl)?;
    // SAFETY: the driver has just made this binary.
    let binary = unsafe { Source::binary(rig.context.compile(Source::opencl(MARK))?.binary()?) };
    check_marks(rig, binary, &[&[263, 67]])
}

fn the_driver_can_choose_the_block(
    rig @ Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let text = "KERNEL void count(GLOBAL u32* total) { atomic_add(total, 1u); }";
    let count = context.compile(Source::portable(text))?.function("count")?;
    let streams = [stream.clone(), context.stream()?];
    let mut totals = [stream.zeros::<u32>(1)?, stream.zeros(1)?];
    let sizes = [[1000, 3], [263, 7], [4096, 1], [8192, 1]];
    for size in sizes {
        for (stream, total) in streams.iter().zip(&mut totals) {
            // SAFETY: the threads add atomically to one element.
            unsafe { count.launch(stream, Grid::from(size).driver_block(), (total,))? };
        }
    }
    let (found, asked) = (
        stream.get(&totals[1], 0)? as usize,
        sizes.map(|[x, y]| x * y).iter().sum(),
    );
    assert!(
        found == asked || found > asked && rig.device.api() == Api::Cuda,
        "{found} of {asked}"
    );
    stream.fill(&mut totals[0], 0)?;
    // SAFETY: as above.
    unsafe {
        count.launch(
            stream,
            Grid::from(5).block([4]).driver_block(),
            (&mut totals[0],),
        )?
    };
    assert_eq!(stream.get(&totals[0], 0)?, 8);
    Ok(())
}
