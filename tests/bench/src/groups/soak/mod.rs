//! Random work on many threads, for minutes: the results must be right, and memory must stay flat.
//!
//! The time is cut into laps. Memory is sampled throughout each, and again at rest after it. A leak
//! raises every later sample and noise only some, so the least of the last third of the laps is
//! compared with the least of the middle third. The first third is the warm-up.

mod buffer_types;
pub(super) mod fill;
mod usage;
mod work;

use std::time::{Duration, Instant};

use gpu_safe::{CompileCache, Context, ContextOptions};

use super::Bench;
use crate::Result;
use usage::{Usage, mebibytes};
use work::Shared;

const LAPS: usize = 12;
const SAMPLE_EVERY: Duration = Duration::from_millis(50);

struct Lap {
    peak: Usage,
    rest: Usage,
}

/// A name, how it is read, and by how many bytes it may rise.
type Gauge = (&'static str, fn(&Lap) -> Option<u64>, u64);

const GAUGES: [Gauge; 6] = [
    ("heap at rest", |lap| lap.rest.heap, 8 << 20),
    ("host at rest", |lap| lap.rest.resident, 48 << 20),
    ("host at most", |lap| lap.peak.resident, 256 << 20),
    ("context at rest", |lap| Some(lap.rest.reserved), 0),
    ("context at most", |lap| Some(lap.peak.reserved), 256 << 20),
    // With room for a second soak on the same card.
    ("card at rest", |lap| lap.rest.card, 512 << 20),
];

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    usage::keep_arenas_trimmed();
    let options = ContextOptions::new().compile_cache(CompileCache::Off);
    let context = Context::with_options(bench.device(), options)?;
    let shared = Shared::new(bench, &context)?;
    let seconds = bench
        .args
        .seconds
        .unwrap_or(if bench.args.quick { 3 } else { 120 });
    let (seed, start) = (bench.args.seed, Instant::now());
    println!("\nA soak of {seconds} s with seed {seed}. Memory is in MiB.\n");
    println!(
        "| lap | steps | {} |\n|{}",
        GAUGES.map(|gauge| gauge.0).join(" | "),
        "---|".repeat(GAUGES.len() + 2)
    );

    let mut laps = Vec::new();
    for number in 1..=LAPS as u32 {
        let (end, mut peak) = (
            start + Duration::from_secs(seconds.into()) * number / LAPS as u32,
            Usage::default(),
        );
        let steps = shared.lap(
            seed.wrapping_mul(LAPS as u64).wrapping_add(number.into()),
            end,
            || {
                std::thread::sleep(SAMPLE_EVERY);
                Usage::now(&context).map(|now| peak = peak.max(now))
            },
        )?;
        let lap = Lap {
            peak,
            rest: Usage::at_rest(&context)?,
        };
        println!(
            "| {number} | {steps} | {} |",
            GAUGES.map(|gauge| mebibytes(gauge.1(&lap))).join(" | ")
        );
        laps.push(lap);
    }

    let risen = GAUGES.into_iter().filter_map(|(name, read, allowed)| {
        let least = |third: usize| {
            laps.chunks(LAPS / 3)
                .nth(third)?
                .iter()
                .filter_map(read)
                .min()
        };
        let rise = least(2)?.saturating_sub(least(1)?);
        (rise > allowed).then(|| format!("{name} rose by {} MiB", mebibytes(Some(rise))))
    });
    let risen: Vec<_> = risen.collect();
    if !risen.is_empty() {
        return Err(format!("MEMORY IS NOT FLAT: {}", risen.join(", ")).into());
    }
    drop(shared);
    match Usage::at_rest(&context)?.reserved {
        0 => println!("\nEvery result was right, and memory was flat."),
        left => {
            return Err(
                format!("{left} bytes are still reserved after every buffer was dropped").into(),
            );
        }
    }
    Ok(())
}
