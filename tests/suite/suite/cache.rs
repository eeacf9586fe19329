use std::sync::atomic::{AtomicBool, Ordering};

use gpu_safe::{Api, ContextOptions};
use gpu_test::{Gate, Outcome, Rig, assert_fails, cases, skip, under_checker};

cases! {
    dropped_memory_is_reused_and_trimmed,
    a_trim_waits_for_the_frees_of_other_threads,
    a_large_block_wastes_at_most_a_quarter,
    the_cache_keeps_to_its_limit,
    with_the_cache_off_memory_is_exact_and_freed_after_its_work,
    memory_that_is_busy_elsewhere_is_passed_over,
    memory_that_crosses_streams_does_not_pile_up,
    a_million_random_rounds_stay_bounded,
    a_full_device_takes_the_cache_back_and_then_names_the_sizes,
    a_host_that_runs_ahead_is_held_back_before_memory_piles_up,
}

fn limited(rig: &Rig, bytes: usize) -> Outcome<Rig> {
    rig.with(ContextOptions::new().memory_cache_bytes(bytes))
}

fn dropped_memory_is_reused_and_trimmed(rig: &Rig) -> Outcome {
    let Rig {
        context, stream, ..
    } = limited(rig, 1 << 24)?;
    for _ in 0..10 {
        drop(stream.zeros::<u8>(1 << 20)?);
        stream.synchronize()?;
    }
    let stats = context.cache_stats();
    assert_eq!(
        (
            stats.misses(),
            stats.hits(),
            stats.cached_bytes(),
            stats.reserved_bytes()
        ),
        (1, 9, 1 << 20, 1 << 20)
    );
    context.trim()?;
    assert_eq!(
        (
            context.cache_stats().cached_bytes(),
            context.cache_stats().reserved_bytes()
        ),
        (0, 0)
    );
    Ok(())
}

/// Whichever thread first sees that a buffer's work has ended frees it.
fn a_trim_waits_for_the_frees_of_other_threads(rig: &Rig) -> Outcome {
    let Rig {
        context, stream, ..
    } = &limited(rig, 1 << 30)?;
    let bytes = if under_checker() { 1 << 16 } else { 32 << 20 };
    let is_done = AtomicBool::new(false);
    let round = || -> gpu_safe::Result<usize> {
        drop(stream.zeros::<u8>(bytes)?);
        context.trim()?;
        Ok(context.cache_stats().reserved_bytes())
    };
    let left = std::thread::scope(|scope| {
        let other = scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                stream.synchronize()?;
                std::thread::yield_now();
            }
            Ok(())
        });
        let rounds: gpu_safe::Result<Vec<_>> = (0..30).map(|_| round()).collect();
        is_done.store(true, Ordering::Relaxed);
        other.join().unwrap().and(rounds)
    })?;
    assert_eq!(left, [0; 30]);
    Ok(())
}

fn a_large_block_wastes_at_most_a_quarter(rig: &Rig) -> Outcome {
    let Rig {
        context, stream, ..
    } = limited(rig, 1 << 28)?;
    // A larger block in the cache must not be used either.
    drop(stream.uninit::<u8>(64 << 20)?);
    for bytes in [(1 << 20) + 1, 3_000_001, (32 << 20) + 1] {
        let _buffer = stream.uninit::<u8>(bytes)?;
        let stats = context.cache_stats();
        assert!(
            (bytes..=bytes + bytes / 4).contains(&(stats.reserved_bytes() - stats.cached_bytes())),
            "{bytes}: {stats:?}"
        );
    }
    Ok(())
}

fn the_cache_keeps_to_its_limit(rig: &Rig) -> Outcome {
    let Rig {
        context, stream, ..
    } = limited(rig, 4 << 20)?;
    drop(
        (0..10)
            .map(|_| stream.zeros::<u8>(1 << 20))
            .collect::<Result<Vec<_>, _>>()?,
    );
    drop(stream.zeros::<u8>(5 << 20)?);
    stream.synchronize()?;
    assert_eq!(
        (
            context.cache_stats().cached_bytes(),
            context.cache_stats().reserved_bytes()
        ),
        (4 << 20, 4 << 20)
    );
    Ok(())
}

fn with_the_cache_off_memory_is_exact_and_freed_after_its_work(rig: &Rig) -> Outcome {
    let Rig {
        context, stream, ..
    } = limited(rig, 0)?;
    let (source, mut copy) = (stream.upload(&[5u8; 1001])?, stream.zeros::<u8>(1001)?);
    let gate = Gate::hold(&stream)?;
    stream.copy(&mut copy, &source)?;
    drop(source);
    let other = context.stream()?;
    drop(other.zeros::<u8>(1001)?);
    other.synchronize()?;
    assert_eq!(context.cache_stats().reserved_bytes(), 2002);
    gate.open();
    assert_eq!(stream.download(&copy)?, [5; 1001]);
    assert_eq!(context.cache_stats().reserved_bytes(), 1001);
    Ok(())
}

fn memory_that_is_busy_elsewhere_is_passed_over(rig: &Rig) -> Outcome {
    let Rig {
        context, stream, ..
    } = limited(rig, 1 << 24)?;
    let held = context.stream()?;
    let (source, mut copy) = (held.upload(&[1u32; 500])?, held.zeros::<u32>(500)?);
    let gate = Gate::hold(&held)?;
    held.copy(&mut copy, &source)?;
    drop(source);
    assert_eq!(stream.download(&stream.upload(&[2u32; 500])?)?, [2; 500]);
    gate.open();
    assert_eq!(held.download(&copy)?, [1; 500]);
    Ok(())
}

fn memory_that_crosses_streams_does_not_pile_up(rig: &Rig) -> Outcome {
    let Rig {
        context, stream, ..
    } = limited(rig, 1 << 28)?;
    let held = context.stream()?;
    let mut results = held.zeros::<u32>(60 * 256)?;
    let gate = Gate::hold(&held)?;
    for (round, result) in (0..).zip(results.chunks_exact_mut(256)?) {
        held.copy(result, &stream.init_fill(stream.uninit(256)?, round)?)?;
    }
    assert!(
        context.cache_stats().misses() < 20,
        "{:?}",
        context.cache_stats()
    );
    gate.open();
    assert!(
        held.download(&results)?
            .into_iter()
            .eq((0..60).flat_map(|round| [round; 256]))
    );
    Ok(())
}

fn a_million_random_rounds_stay_bounded(rig: &Rig) -> Outcome {
    skip(under_checker(), "too slow under a memory checker")?;
    const LIMIT: usize = 48 << 20;
    let Rig {
        context, stream, ..
    } = limited(rig, LIMIT)?;
    let (mut rng, mut live) = (fastrand::Rng::with_seed(1), [const { None }; 16]);
    for round in 0..1_000_000 {
        let bytes = (1 << rng.u32(0..=20)) + rng.usize(..1 << 20) % (1 << rng.u32(0..=20));
        let mut buffer = stream.uninit::<u8>(bytes)?;
        if round % 1000 == 0 {
            stream.fill(&mut buffer, 1)?;
            // The live buffers are at most 2 MiB each, and a few evicted ones may await their fills.
            assert!(
                context.cache_stats().reserved_bytes() <= LIMIT + (64 << 20),
                "{:?}",
                context.cache_stats()
            );
        }
        live[rng.usize(..16)] = Some(buffer);
    }
    drop(live);
    context.trim()?;
    assert_eq!(context.cache_stats().reserved_bytes(), 0);
    Ok(())
}

fn a_full_device_takes_the_cache_back_and_then_names_the_sizes(rig: &Rig) -> Outcome {
    skip(
        rig.device.api() != Api::Cuda,
        "OpenCL drivers move buffers to the host instead of running out",
    )?;
    skip(
        under_checker(),
        "a memory checker needs device memory of its own",
    )?;
    let sibling = limited(rig, usize::MAX)?;
    let most = rig.context.free_bytes()?.unwrap() as usize / 8 * 5;
    drop(sibling.stream.uninit::<u8>(most)?);
    assert!(sibling.context.cache_stats().cached_bytes() >= most);
    let first = rig.stream.uninit::<u8>(most)?;
    assert_eq!(sibling.context.cache_stats().reserved_bytes(), 0);
    assert_fails!(
        rig.stream.uninit::<u8>(most),
        OutOfMemory,
        most.to_string(),
        rig.device.memory_bytes().to_string()
    );
    drop(first);
    assert_eq!(rig.stream.get(&rig.stream.zeros::<u8>(most)?, most - 1)?, 0);
    rig.context.trim()?;
    assert!(rig.context.free_bytes()?.unwrap() as usize > most);
    Ok(())
}

fn a_host_that_runs_ahead_is_held_back_before_memory_piles_up(rig: &Rig) -> Outcome {
    let Rig {
        context, stream, ..
    } = limited(rig, 1 << 20)?;
    let gate = Gate::hold(&stream)?;
    gate.open_soon();
    for _ in 0..60 {
        drop(stream.zeros::<u8>(4 << 20)?);
        assert!(
            context.cache_stats().reserved_bytes() <= 72 << 20,
            "{:?}",
            context.cache_stats()
        );
    }
    Ok(())
}
