//! What a running trace adds to a launch, and whether its times are right. The other groups have the
//! feature built in too, with no trace running.

use gpu_safe::trace::Trace;
use gpu_safe::{Api, Grid, Source};

use super::Bench;
use crate::Result;
use crate::chain::{Chain, Operands, raw_turns_of};
use crate::client::{Driver, Raw};
use crate::kernels::{Tiny, one_block};
use crate::race::{Race, Timing, timed};
use crate::report::{Figure, Measure, Table};

/// Enough that the trace's thread does nearly all of its work beside the launches.
const LAUNCHES: u32 = 20_000;

/// It runs for `nanoseconds` by the clock of an NVIDIA card.
const SPIN: &str = r#"
KERNEL void spin(u64 nanoseconds) {
    u64 start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < nanoseconds);
}"#;

const COUNT: &str = "
KERNEL void spin(GLOBAL u32* x, u32 steps) {
    u32 value = *x;
    for (u32 step = 0; step < steps; step++) value = value * value + step;
    *x = value;
}";

pub(super) fn run<D: Driver>(bench: &Bench<'_>, tables: &mut Vec<Table>) -> Result<()> {
    tables.push(launch_cost::<D>(bench)?);
    let device = bench.device();
    if device.api() == Api::Cuda || device.name().contains("NVIDIA") {
        tables.push(known_lengths(bench)?);
    }
    tables.push(against_the_host(bench)?);
    Ok(())
}

/// A stream such as a running trace gives.
fn timed_stream(bench: &Bench<'_>) -> Result<gpu_safe::Stream> {
    Ok((bench.context).stream_with(gpu_safe::StreamOptions::new().profiling(true))?)
}

fn launch_cost<D: Driver>(bench: &Bench<'_>) -> Result<Table> {
    let (stream, module) = (&bench.context.stream()?, &bench.module);
    let (driver, folder) = (D::Raw::on(stream)?, tempfile::tempdir()?);
    let timed = &timed_stream(bench)?;
    let function = &module.function(Tiny::Plain.name())?;
    let chain = Chain::new(timed, Tiny::Plain, 0)?;
    let mut turn = chain.turns(LAUNCHES, |Operands { out, a, b }, scalars| {
        for k in scalars {
            // SAFETY: a chain's buffers have an element for each thread of one block.
            unsafe { function.launch(timed, one_block(), (&mut *out, &*a, &*b, k)) }?;
        }
        Ok(())
    });
    let mut race = Race::default();
    let raw = race.add("raw", raw_turns_of(LAUNCHES, &driver, module, Tiny::Plain)?);
    let on = race.add("traced to a file", |round| {
        let trace = Trace::start(folder.path().join("trace.json"))?;
        let (seconds, summary) = (turn(round)?, trace.stop()?);
        let entry = summary
            .entries()
            .iter()
            .find(|it| it.name() == function.name());
        match entry.map(|it| it.calls()) {
            Some(calls) if calls >= LAUNCHES.into() && summary.lost_events() == 0 => Ok(seconds),
            _ => Err(format!("the trace lacks launches:\n{summary}").into()),
        }
    });
    let times = race.run(bench.plan(21, 1.5))?;
    let traced = Figure::new(&times[on]).against(&times[raw], Measure::Cost(Some(3.0)));
    let figures = vec![Figure::new(&times[raw]), traced];
    Ok(Table::new(format!("{LAUNCHES} launches in a row, drained.")).with("per launch", figures))
}

/// The seconds that a trace gives to each of `calls` launches of `spin`.
fn traced_seconds(calls: u32, launch: impl FnMut(u32) -> Result<()>) -> Result<f64> {
    let trace = Trace::start_without_file()?;
    (0..calls).try_for_each(launch)?;
    let summary = trace.stop()?;
    let entry = summary.entries().iter().find(|it| it.name() == "spin");
    Ok(entry
        .ok_or("the trace has no kernel")?
        .total()
        .as_secs_f64()
        / f64::from(calls))
}

fn beside((name, expected): (&str, f64), traced: f64) -> Vec<Figure> {
    let expected = Timing::median(name, vec![expected]);
    let traced = Figure::new(&Timing::median("the trace", vec![traced]));
    vec![
        Figure::new(&expected),
        traced.against(&expected, Measure::Cost(None)),
    ]
}

fn known_lengths(bench: &Bench<'_>) -> Result<Table> {
    let (stream, grid) = (timed_stream(bench)?, Grid::blocks([1], [1]));
    let spin = bench
        .context
        .compile(Source::portable(SPIN))?
        .function("spin")?;
    // SAFETY: the kernel touches no memory.
    let launch = |nanoseconds: u64| Ok(unsafe { spin.launch(&stream, grid, (nanoseconds,)) }?);
    launch(0)?;
    let mut table = Table::new("A kernel that spins for a known time.");
    for microseconds in [20u64, 200, 20_000] {
        let traced = traced_seconds(20, |_| launch(microseconds * 1000))?;
        let figures = beside(("its length", microseconds as f64 / 1e6), traced);
        table.push(format!("{microseconds} µs"), figures);
    }
    Ok(table)
}

fn against_the_host(bench: &Bench<'_>) -> Result<Table> {
    let (stream, grid) = (timed_stream(bench)?, Grid::blocks([1], [1]));
    let spin = bench
        .context
        .compile(Source::portable(COUNT))?
        .function("spin")?;
    let mut x = stream.zeros::<u32>(1)?;
    let mut run = |steps: u32| -> Result<()> {
        // SAFETY: the one thread touches the one element.
        unsafe { spin.launch(&stream, grid, (&mut x, steps)) }?;
        Ok(stream.synchronize()?)
    };
    run(1)?;
    let mut on_host = 0.0;
    let traced = traced_seconds(1, |_| {
        timed(|| run(20_000_000)).map(|(seconds, ())| on_host = seconds)
    })?;
    Ok(Table::new("A long kernel, and the host's wait for it.")
        .with("one launch", beside(("the host's clock", on_host), traced)))
}
