//! How much memory real programs' allocations take, and that reusing it never mixes their data.

use std::sync::mpsc;
use std::time::Duration;

use gpu_safe::{
    Api, Buffer, BufferOptions, Context, ContextOptions, DeviceKind, Graph, Result, Stream,
};
use gpu_test::{Gate, Outcome, Rig, Trace, assert_fails, cases, skip, under_checker};

use crate::kernels::Kernels;
use crate::ordering::assert_waiting;

cases! {
    recorded_programs_reserve_little_more_than_they_use,
    a_large_buffer_wastes_at_most_three_percent,
    live_bytes_and_their_peak_are_exact_on_one_stream,
    a_dropped_graphs_memory_serves_new_buffers,
    a_held_stream_does_not_stop_allocations_of_new_sizes,
    a_held_stream_does_not_stop_idle_memory_from_moving,
    busy_memory_stays_in_place_once_kernels_may_start_early,
    merged_memory_waits_for_the_readers_of_each_part,
    moved_memory_keeps_its_data_for_a_held_reader,
    large_buffers_of_random_sizes_keep_their_values_across_threads_and_streams,
    a_dedicated_buffer_is_given_away_where_it_is,
    a_buffer_inside_a_range_is_given_away_as_a_copy,
    reserved_bytes_are_what_the_card_has_lost,
    one_buffer_can_take_nearly_all_of_the_card_after_a_trace,
    buffers_of_an_awkward_size_fill_the_card;
    isolated:
    a_host_with_no_memory_left_gives_errors,
}

const MIB: usize = 1 << 20;

/// A context with the default limit, whatever the environment says.
fn needs_default_cache() -> Outcome {
    skip(
        std::env::var_os("GPU_SAFE_MEMORY_CACHE").is_some(),
        "the environment sets the cache's limit",
    )
}

/// The cases that call this have `the_card` in their names, so that they can be run apart.
fn needs_a_card_to_itself(rig: &Rig) -> Outcome<usize> {
    rig.needs_api(Api::Cuda)?;
    needs_default_cache()?;
    skip(
        under_checker(),
        "a memory checker needs device memory of its own",
    )?;
    rig.stream.get(&rig.stream.zeros::<u8>(1)?, 0)?;
    rig.context.trim()?;
    free_bytes(&rig.context)
}

fn free_bytes(context: &Context) -> Outcome<usize> {
    Ok(context.free_bytes()?.expect("CUDA tells its free memory") as usize)
}

fn filled(stream: &Stream, bytes: usize, value: u32) -> Result<Buffer<u32>> {
    Ok(stream.init_fill(stream.uninit(bytes / 4)?, value)?)
}

fn recorded_programs_reserve_little_more_than_they_use(rig: &Rig) -> Outcome {
    needs_default_cache()?;
    let is_cpu = rig.device.kind() == DeviceKind::Cpu;
    for trace in Trace::recorded() {
        let divisor = if is_cpu { 16 } else { 1 };
        let (
            trace,
            Rig {
                context, stream, ..
            },
        ) = (trace.scaled_down(divisor), rig.with(ContextOptions::new())?);
        let mut marks = stream.zeros(2 * trace.steps.len())?;
        for _ in 0..2 {
            trace.replay_checked(&stream, &mut marks).unwrap();
        }
        let (stats, bound) = (
            context.cache_stats(),
            if rig.device.api() == Api::Cuda {
                1.2
            } else {
                1.35
            },
        );
        assert_eq!(
            stats.peak_live_bytes(),
            trace.peak_live_bytes() + marks.len()
        );
        let ratio = stats.peak_reserved_bytes() as f64 / stats.peak_live_bytes() as f64;
        assert!(ratio <= bound, "{}: {ratio}", trace.name);
    }
    Ok(())
}

fn a_large_buffer_wastes_at_most_three_percent(rig: &Rig) -> Outcome {
    skip(
        rig.device.limits().max_allocation_bytes() <= 256 * MIB,
        "the device's largest buffer is too small",
    )?;
    for bytes in [128 * MIB + 1, 145 * MIB, 256 * MIB + 1] {
        let Rig {
            context, stream, ..
        } = rig.with(ContextOptions::new())?;
        let _buffer = stream.uninit::<u8>(bytes)?;
        assert!(
            context.cache_stats().reserved_bytes() <= bytes + bytes / 100 * 3,
            "{bytes}"
        );
    }
    Ok(())
}

fn live_bytes_and_their_peak_are_exact_on_one_stream(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let (mut rng, mut buffers, mut peak) = (fastrand::Rng::with_seed(3), [const { None }; 6], 0);
    for round in 0..3000 {
        let slot = &mut buffers[rng.usize(..6)];
        *slot = None;
        if rng.bool() {
            // Few sizes, so that most come from the stream's own cache; they grow, so that peaks do too.
            *slot = Some(stream.uninit::<u8>([1, 700, MIB, 3 * MIB][rng.usize(..4)] + round / 8)?);
        }
        let live = buffers.iter().flatten().map(Buffer::len).sum();
        peak = peak.max(live);
        if round % 97 == 0 {
            let stats = context.cache_stats();
            assert_eq!((stats.live_bytes(), stats.peak_live_bytes()), (live, peak));
            assert!(stats.live_bytes() + stats.cached_bytes() <= stats.reserved_bytes());
        }
    }
    Ok(())
}

fn a_dropped_graphs_memory_serves_new_buffers(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    needs_default_cache()?;
    let mut graph = Graph::record(stream, |stream| stream.zeros::<u8>(8 * MIB).map(drop))?;
    graph.replay(stream, ())?;
    assert_eq!(context.cache_stats().live_bytes(), 8 * MIB);
    drop(graph);
    assert_eq!(stream.get(&filled(stream, 8 * MIB, 5)?, 0)?, 5);
    assert_eq!(
        (
            context.cache_stats().misses(),
            context.cache_stats().live_bytes()
        ),
        (1, 0)
    );
    Ok(())
}

fn a_held_stream_does_not_stop_allocations_of_new_sizes(Rig { stream, .. }: &Rig) -> Outcome {
    needs_default_cache()?;
    let mut found = stream.zeros::<u32>(8)?;
    let gate = Gate::hold(stream)?;
    for (at, slot) in (0..).zip(found.chunks_exact_mut(1)?) {
        stream.copy(
            slot,
            filled(stream, (8 + 2 * at as usize) * MIB, at)?.slice(..1)?,
        )?;
    }
    gate.open();
    assert!(stream.download(&found)?.into_iter().eq(0..8));
    Ok(())
}

fn a_held_stream_does_not_stop_idle_memory_from_moving(rig: &Rig) -> Outcome {
    rig.needs_api(Api::Cuda)?;
    needs_default_cache()?;
    let (stream, held) = (&rig.stream, rig.context.stream()?);
    let (gap, _kept) = (filled(stream, 128 * MIB, 1)?, filled(stream, 128 * MIB, 2)?);
    drop(gap);
    stream.synchronize()?;
    let gate = Gate::hold(&held)?;
    // The gap's chunks are mapped again, and their old mappings are removed.
    let longer = filled(stream, 160 * MIB, 3)?;
    assert_eq!(stream.get(&longer, 0)?, 3);
    assert!(rig.context.cache_stats().reserved_bytes() <= 304 * MIB);
    gate.open();
    Ok(())
}

fn busy_memory_stays_in_place_once_kernels_may_start_early(rig: &Rig) -> Outcome {
    needs_default_cache()?;
    let text = "KERNEL void wait(u32 unused) { gpu_wait_for_previous(); }";
    let module = rig.context.compile(gpu_safe::Source::portable(text))?;
    // SAFETY: the kernel only waits.
    let early = unsafe { module.function("wait")?.with_dependent_launch() };
    skip(!early.has_dependent_launch(), "needs dependent launches")?;
    let stream = &rig.stream;
    let (mut gap, _kept) = (filled(stream, 128 * MIB, 1)?, filled(stream, 128 * MIB, 2)?);
    let gate = Gate::hold(stream)?;
    stream.fill(&mut gap, 4)?;
    drop(gap);
    let longer = filled(stream, 160 * MIB, 3)?;
    assert!(rig.context.cache_stats().reserved_bytes() >= (256 + 160) * MIB);
    gate.open();
    assert_eq!(stream.get(&longer, 0)?, 3);
    Ok(())
}

fn merged_memory_waits_for_the_readers_of_each_part(rig: &Rig) -> Outcome {
    rig.needs_api(Api::Cuda)?;
    needs_default_cache()?;
    let (stream, readers) = (&rig.stream, [rig.context.stream()?, rig.context.stream()?]);
    let mut copies = [stream.zeros::<u32>(40)?, stream.zeros::<u32>(40)?];
    let parts = (0..80)
        .map(|at| filled(stream, 2 * MIB, at))
        .collect::<Result<Vec<_>>>()?;
    stream.synchronize()?;
    let gates = [Gate::hold(&readers[0])?, Gate::hold(&readers[1])?];
    for (at, part) in parts.into_iter().enumerate() {
        readers[at % 2].copy(copies[at % 2].slice_mut(at / 2..=at / 2)?, part.slice(..1)?)?;
    }
    // So much busy memory has piled up that the next buffer takes some, from both readers.
    let (misses, merged) = (
        rig.context.cache_stats().misses(),
        filled(stream, 4 * MIB, 999)?,
    );
    assert_eq!(rig.context.cache_stats().misses(), misses);
    for gate in gates {
        assert_waiting(stream)?;
        gate.open();
    }
    assert_eq!(stream.get(&merged, 0)?, 999);
    for (first, copy) in (0..).zip(&copies) {
        assert!(
            stream
                .download(copy)?
                .into_iter()
                .eq((first..80).step_by(2))
        );
    }
    Ok(())
}

fn moved_memory_keeps_its_data_for_a_held_reader(
    Rig {
        context,
        stream,
        device,
    }: &Rig,
) -> Outcome {
    skip(device.api() != Api::Cuda, "needs virtual memory")?;
    needs_default_cache()?;
    let (gap, kept) = (filled(stream, 128 * MIB, 1)?, filled(stream, 128 * MIB, 2)?);
    let mut copy = stream.zeros::<u32>(32 * MIB)?;
    let gate = Gate::hold(stream)?;
    stream.copy(&mut copy, &gap)?;
    drop(gap);
    // The gap is too short, so its memory moves to the end, with no wait for the copy that reads it.
    let longer = filled(stream, 160 * MIB, 3)?;
    assert!(
        context.cache_stats().reserved_bytes() <= 432 * MIB,
        "{:?}",
        context.cache_stats()
    );
    gate.open();
    let other = context.stream()?;
    for (buffer, value) in [(&copy, 1), (&kept, 2), (&longer, 3)] {
        assert!(
            other
                .download(buffer)?
                .into_iter()
                .all(|found| found == value)
        );
    }
    Ok(())
}

fn large_buffers_of_random_sizes_keep_their_values_across_threads_and_streams(
    rig: &Rig,
) -> Outcome {
    skip(under_checker(), "too slow under a memory checker")?;
    let (max_bytes, rounds) = if rig.device.kind() == DeviceKind::Cpu {
        (12 * MIB, 25)
    } else {
        (200 * MIB, 300)
    };
    for options in [
        ContextOptions::new(),
        ContextOptions::new().memory_cache_bytes(256 * MIB),
    ] {
        let context = rig.with(options)?.context;
        let work = |seed: u64| -> Result<()> {
            let (streams, mut rng) = (
                [context.stream()?, context.stream()?],
                fastrand::Rng::with_seed(seed),
            );
            let (mut live, mut found) = (
                [const { None::<(u32, Buffer<u32>)> }; 3],
                streams[0].zeros::<u32>(2 * rounds)?,
            );
            let mut expected = vec![0; 2 * rounds];
            for round in 0..rounds {
                let slot = &mut live[rng.usize(..3)];
                if let Some((value, buffer)) = slot.take() {
                    for (at, op) in
                        (2 * round..).zip([gpu_safe::ReduceOp::Min, gpu_safe::ReduceOp::Max])
                    {
                        streams[rng.usize(..2)].reduce_to_element(
                            op,
                            found.slice_mut(at..=at)?,
                            &buffer,
                        )?;
                        expected[at] = value;
                    }
                }
                let (value, bytes) = (
                    rng.u32(..),
                    rng.usize(4096..max_bytes) >> (4 * rng.u32(0..3) / 3),
                );
                *slot = Some((value, filled(&streams[rng.usize(..2)], bytes, value)?));
            }
            assert_eq!(streams[0].download(&found)?, expected);
            Ok(())
        };
        // PoCL before 6 can abort when two streams first run one kernel with a wider grid.
        context.stream()?.reduce(
            gpu_safe::ReduceOp::Min,
            &context.stream()?.zeros::<u32>(max_bytes / 4)?,
        )?;
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..3).map(|seed| scope.spawn(move || work(seed))).collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap())
        })?;
        context.trim()?;
        assert_eq!(
            (
                context.cache_stats().live_bytes(),
                context.cache_stats().reserved_bytes()
            ),
            (0, 0)
        );
    }
    Ok(())
}

/// Gives `buffer` away, reads it back through a wrap that frees it, and gives its new address.
fn give_away_and_check(stream: &Stream, buffer: Buffer<u32>, value: u32) -> Outcome<u64> {
    let (len, address) = (buffer.len(), buffer.cuda_into_handle()?);
    // SAFETY: the allocation has `len` elements, and is ours to free with `cuMemFree`.
    let wrapped =
        unsafe { stream.cuda_wrap_memory::<u32>(address, len, gpu_safe::Ownership::Owned)? };
    assert!(
        stream
            .download(&wrapped)?
            .into_iter()
            .all(|found| found == value)
    );
    Ok(address)
}

fn a_dedicated_buffer_is_given_away_where_it_is(rig: &Rig) -> Outcome {
    rig.needs_api(Api::Cuda)?;
    let (stream, options) = (&rig.stream, BufferOptions::new().dedicated(true));
    drop(filled(stream, 4000, 1)?);
    let buffer = stream
        .init_fill(stream.uninit_with(1000, options)?, 7u32)?
        .try_clone(stream)?;
    assert_eq!(
        buffer.cuda_handle()?,
        give_away_and_check(stream, buffer, 7)?
    );
    Ok(())
}

fn a_buffer_inside_a_range_is_given_away_as_a_copy(rig: &Rig) -> Outcome {
    rig.needs_api(Api::Cuda)?;
    let (stream, affine, (sender, released)) = (
        &rig.stream,
        Kernels::new(&rig.context)?.affine,
        mpsc::channel(),
    );
    let (before, mut buffer, after) = (
        filled(stream, 4000, 1)?,
        filled(stream, 4000, 2)?,
        filled(stream, 4000, 3)?,
    );
    buffer.on_release(move || sender.send(()).unwrap());
    let gate = Gate::hold(stream)?;
    affine.launch(stream, 1000, (&mut buffer, 10, 0))?;
    gate.open_soon();
    give_away_and_check(stream, buffer, 20)?;
    released.recv_timeout(Duration::from_secs(10))?;
    assert_eq!((stream.get(&before, 999)?, stream.get(&after, 0)?), (1, 3));
    assert_eq!(rig.context.cache_stats().live_bytes(), 8000);
    Ok(())
}

fn reserved_bytes_are_what_the_card_has_lost(rig: &Rig) -> Outcome {
    let free = needs_a_card_to_itself(rig)?;
    let check = || -> Outcome {
        let (lost, reserved) = (
            free.saturating_sub(free_bytes(&rig.context)?),
            rig.context.cache_stats().reserved_bytes(),
        );
        // The driver's page tables take a little more.
        assert!(
            lost.abs_diff(reserved) <= 8 * MIB,
            "{lost} bytes are gone, and {reserved} are reserved"
        );
        Ok(())
    };
    for trace in Trace::recorded() {
        trace.replay(
            |_, bytes| Ok(rig.stream.uninit::<u8>(bytes)?),
            |_, _| Ok(()),
            check,
        )?;
    }
    rig.context.trim()?;
    assert_eq!(rig.context.cache_stats().reserved_bytes(), 0);
    check()
}

fn one_buffer_can_take_nearly_all_of_the_card_after_a_trace(rig: &Rig) -> Outcome {
    let (free, stream) = (needs_a_card_to_itself(rig)?, &rig.stream);
    let mut marks = stream.zeros(1 << 16)?;
    for trace in Trace::recorded() {
        trace.replay_checked(stream, &mut marks).unwrap();
    }
    let all = filled(stream, free / 100 * 99, 7)?;
    assert_eq!(
        (stream.get(&all, 0)?, stream.get(&all, all.len() - 1)?),
        (7, 7)
    );
    let stats = rig.context.cache_stats();
    assert_fails!(
        stream.uninit::<u8>(free / 2),
        OutOfMemory,
        (free / 2).to_string(),
        "are free",
        stats.live_bytes().to_string(),
        "reserved"
    );
    Ok(())
}

fn buffers_of_an_awkward_size_fill_the_card(rig: &Rig) -> Outcome {
    let free = needs_a_card_to_itself(rig)?;
    let buffers: Vec<_> = (0..)
        .map_while(|at| filled(&rig.stream, 513 * MIB, at).ok())
        .collect();
    let share = (buffers.len() * 513 * MIB) as f64 / rig.device.memory_bytes() as f64;
    assert!(
        share >= 0.98 && free - buffers.len() * 513 * MIB < 600 * MIB,
        "{share} of the card, of which {free} were free"
    );
    for (value, buffer) in (0..).zip(&buffers) {
        assert_eq!(rig.stream.get(buffer, buffer.len() - 1)?, value);
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn a_host_with_no_memory_left_gives_errors(Rig { stream, device, .. }: &Rig) -> Outcome {
    skip(
        device.kind() != DeviceKind::Cpu,
        "a GPU's driver needs addresses of its own",
    )?;
    skip(
        under_checker(),
        "a memory checker needs addresses of its own",
    )?;
    let (mut large, host) = (stream.zeros::<u8>(128 * MIB)?, vec![1; 128 * MIB]);
    drop(stream.zeros::<u8>(128 * MIB)?);
    stream.synchronize()?;
    let pages: u64 = std::fs::read_to_string("/proc/self/statm")?
        .split(' ')
        .next()
        .unwrap()
        .parse()?;
    let limit = pages * 4096 + 32 * MIB as u64;
    let limit = libc::rlimit {
        rlim_cur: limit,
        rlim_max: limit,
    };
    // SAFETY: the pointer is to a local, and an isolated case has its process to itself.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);

    assert_fails!(
        Graph::record(stream, |stream| stream.write(&mut large, &host)),
        OutOfMemory,
        "the host has no room"
    );
    assert_fails!(stream.download(&large), OutOfMemory);
    assert_fails!(
        stream.zeros::<u8>(250 * MIB),
        OutOfMemory,
        (250 * MIB).to_string()
    );
    assert_fails!(stream.context().pinned::<u8>(250 * MIB), OutOfMemory);
    assert_eq!(stream.get(&large, 0)?, 0);
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn a_host_with_no_memory_left_gives_errors(_: &Rig) -> Outcome {
    skip(true, "needs Linux's limit on address space")
}
