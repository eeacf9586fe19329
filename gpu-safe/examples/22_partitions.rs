//! The latency of a short kernel beside a long one that fills the card: on ordinary streams, and with
//! eight multiprocessors set aside for it.

use std::time::{Duration, Instant};

use gpu_safe::cuda::Partition;
use gpu_safe::{
    Context, Device, Feature, Grid, Kernel, Out, Priority, Result, Source, Stream, StreamOptions,
};

const WORK: &str = "
KERNEL void work(OUT(u32, counts), u32 steps) {
    u64 i = global_id(0);
    float x = i;
    for (u32 step = 0; step < steps; step++) x = sinf(x) + 1.0f;
    if (i < counts_len && x >= 0.0f) counts[i] += 1;
}";

const ROUNDS: u32 = 21;
const LONG_STEPS: u32 = 3000;

/// The median time of a short launch on `urgent`, while a long one runs on `bulk`.
fn latency(
    work: &Kernel<(Out<u32>, u32)>,
    urgent: &Stream,
    bulk: Option<&Stream>,
) -> Result<Duration> {
    let threads = 4 * 2048 * urgent.context().device().limits().compute_units();
    let (mut few, mut many) = (urgent.zeros::<u32>(1024)?, urgent.zeros::<u32>(threads)?);
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        urgent.context().synchronize()?;
        if let Some(bulk) = bulk {
            work.launch(
                bulk,
                Grid::blocks([threads / 1024], [1024]),
                (&mut many, LONG_STEPS),
            )?;
        }
        let begun = Instant::now();
        while begun.elapsed() < Duration::from_micros(200) {}
        let start = Instant::now();
        work.launch(urgent, few.len(), (&mut few, 1))?;
        urgent.synchronize()?;
        times.push(start.elapsed());
    }
    assert_eq!(urgent.download(&few)?, [ROUNDS; 1024]);
    assert_eq!(urgent.get(&many, threads - 1)?, bulk.map_or(0, |_| ROUNDS));
    times.sort();
    Ok(times[times.len() / 2])
}

fn main() -> Result<()> {
    let device = Device::best()?;
    if !device.supports(Feature::Partitions) {
        println!("skipped: {device} can't be partitioned");
        return Ok(());
    }
    let context = Context::new(&device)?;
    // SAFETY: the kernel checks its index.
    let work = unsafe { context.compile(Source::portable(WORK))?.kernel("work")? };
    let (plain, bulk) = (context.stream()?, context.stream()?);
    let preferred = context.stream_with(StreamOptions::new().priority(Priority::High))?;
    let (small, large) = Partition::split(&context, 8)?;

    println!("alone: {:.0?}", latency(&work, &plain, None)?);
    println!(
        "beside a long kernel: {:.0?}",
        latency(&work, &plain, Some(&bulk))?
    );
    println!(
        "with a high priority: {:.0?}",
        latency(&work, &preferred, Some(&bulk))?
    );
    println!(
        "on {} multiprocessors, beside the other {}: {:.0?}",
        small.multiprocessors(),
        large.multiprocessors(),
        latency(&work, &small.stream()?, Some(&large.stream()?))?
    );
    Ok(())
}
