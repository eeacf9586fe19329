//! Other libraries' work in a graph.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use gpu_safe::sys::cuda::Cuda;
use gpu_safe::{Api, Buffer, Graph, Source, Stream};
use gpu_test::{Outcome, Rig, assert_fails, cases};

use crate::kernels::Kernels;

cases! {
    foreign_work_runs_eagerly_and_in_graphs,
    a_capture_that_fails_or_panics_leaves_the_recording_usable,
    other_threads_neither_break_a_capture_nor_land_in_it,
}

/// Sets the first `len` elements by the driver's own call.
fn raw_fill(
    stream: &Stream,
    data: &mut Buffer<u32>,
    value: u32,
    len: usize,
) -> gpu_safe::Result<()> {
    let cu = Cuda::load().unwrap();
    assert!(len <= data.len());
    // SAFETY: the fill is inside the loan.
    unsafe {
        stream.cuda_enqueue((data,), |raw, [data]| {
            cu.cuMemsetD32Async(data, value, len, raw).unwrap()
        })
    }
}

fn foreign_work_runs_eagerly_and_in_graphs(
    rig @ Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    rig.needs_api(Api::Cuda)?;
    let (kernels, mut total) = (Kernels::new(context)?, stream.zeros::<u32>(4)?);
    let work = |stream: &Stream, total: &mut Buffer<u32>, value, len| {
        let mut addend = stream.upload(&[1000; 4])?;
        raw_fill(stream, &mut addend, value, len)?;
        // SAFETY: it enqueues nothing.
        unsafe { stream.cuda_enqueue((), |_, []| ())? };
        kernels.add.launch(stream, 4, (total, &addend))
    };
    let mut graph = Graph::new(context);
    work(stream, &mut total, 1, 4)?;
    graph.run(stream, |stream| work(stream, &mut total, 10, 4))?;
    graph.run(stream, |stream| work(stream, &mut total, 20, 3))?;
    graph.update(stream, |stream| work(stream, &mut total, 100, 4))?;
    graph.replay(stream, (&mut total,))?;
    // Inside a loan, the graph can't be launched on the stream itself.
    stream.cuda_lend((), |[]| graph.replay(stream, (&mut total,)))??;
    assert_eq!(stream.download(&total)?, [231, 231, 231, 1211]);
    Ok(())
}

fn a_capture_that_fails_or_panics_leaves_the_recording_usable(
    rig @ Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    rig.needs_api(Api::Cuda)?;
    let (cu, mut data) = (Cuda::load()?, stream.zeros::<u32>(2)?);
    // SAFETY: each fill is inside the loan, and the failed captures are never run.
    Graph::new(context).run(stream, |stream| unsafe {
        let waits = stream.cuda_enqueue((&mut data,), |raw, [data]| {
            cu.cuMemsetD32Async(data, 1, 2, raw)
                .and_then(|()| cu.cuStreamSynchronize(raw))
        });
        assert_fails!(waits, Driver, "capture");
        let allocates = stream.cuda_enqueue((), |raw, []| {
            let mut address = 0;
            cu.cuMemAllocAsync(&mut address, 4, raw)
                .and_then(|()| cu.cuMemFreeAsync(address, raw))
        });
        assert_fails!(allocates, Unsupported, "workspace");
        let panics = catch_unwind(AssertUnwindSafe(|| {
            stream.cuda_enqueue((&mut data,), |raw, [data]| {
                cu.cuMemsetD32Async(data, 2, 2, raw).unwrap();
                resume_unwind(Box::new(()))
            })
        }));
        assert!(panics.is_err());
        raw_fill(stream, &mut data, 3, 1)
    })?;
    assert_eq!(stream.download(&data)?, [3, 0]);
    Ok(())
}

fn other_threads_neither_break_a_capture_nor_land_in_it(
    rig @ Rig {
        context,
        stream: real,
        ..
    }: &Rig,
) -> Outcome {
    rig.needs_api(Api::Cuda)?;
    gpu_test::skip(
        gpu_test::under_checker(),
        "compute-sanitizer invalidates a capture when another thread works",
    )?;
    let (affine, cu, has_run) = (
        Kernels::new(context)?.affine,
        Cuda::load()?,
        AtomicBool::new(false),
    );
    let (mut data, mut other) = (real.zeros::<u32>(1)?, real.zeros::<u32>(1)?);
    let mut meddle = || {
        affine.launch(real, 1, (&mut other, 1, 1))?;
        drop((
            real.zeros::<u8>(64 << 20)?,
            context.pinned::<u8>(1 << 20)?,
            context.stream()?,
        ));
        drop(
            context
                .compile(Source::portable("KERNEL void nothing() {}"))?
                .function("nothing")?,
        );
        context.synchronize()?;
        context.trim()?;
        has_run.store(true, Ordering::Relaxed);
        real.get(&other, 0)
    };
    // SAFETY: the fills are inside the loan.
    let mut graph = Graph::record(real, |stream| unsafe {
        stream.cuda_enqueue((&mut data,), |raw, [data]| {
            cu.cuMemsetD32Async(data, 1, 1, raw).unwrap();
            std::thread::scope(|threads| {
                assert_eq!(threads.spawn(&mut meddle).join().unwrap().unwrap(), 1)
            });
            cu.cuMemsetD32Async(data, 2, 1, raw).unwrap();
        })
    })?;
    (0..3).try_for_each(|_| graph.replay(real, (&mut data,)))?;
    assert!(has_run.into_inner());
    assert_eq!([real.get(&data, 0)?, real.get(&other, 0)?], [2, 1]);
    Ok(())
}
