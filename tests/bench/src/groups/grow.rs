//! Growing a buffer by 2 MiB, when it is small and when it is large.

use gpu_safe::{Feature, Stream};

use super::Bench;
use crate::Result;
use crate::data::compare;
use crate::race::{Race, Round, timed};
use crate::report::{Figure, Measure, Table};

const STEP: usize = 2 << 20;
const SMALL: usize = 10 << 20;

/// Each turn grows a buffer of `bytes` by a step, and shrinks it back.
fn turns(stream: &Stream, bytes: usize) -> Result<impl FnMut(Round) -> Result<f64>> {
    let mut buffer = stream.growable::<u8>(bytes + STEP)?;
    stream.resize(&mut buffer, bytes, 1)?;
    Ok(move |round: Round| {
        let value = round.number as u8;
        stream.synchronize()?;
        let (seconds, ()) = timed(|| {
            stream.resize(&mut buffer, bytes + STEP, value)?;
            Ok(stream.synchronize()?)
        })?;
        let ends =
            [bytes - 1, bytes, bytes + STEP - 1].map(|at| stream.get(&buffer, at).map(u32::from));
        compare(
            &ends.into_iter().collect::<gpu_safe::Result<Vec<_>>>()?,
            &[1, value.into(), value.into()],
        )?;
        // With no work left on them, the pages are released before this returns.
        stream.resize(&mut buffer, bytes, 0)?;
        Ok(seconds)
    })
}

pub(super) fn run(bench: &Bench<'_>, tables: &mut Vec<Table>) -> Result<()> {
    if !bench.device().supports(Feature::GrowInPlace) {
        tables.push(Table::new(
            "Skipped: on this device a buffer grows by a copy.".to_owned(),
        ));
        return Ok(());
    }
    let stream = &bench.context.stream()?;
    let half_the_device = (bench.device().memory_bytes() / 2) as usize / STEP * STEP;
    let large_bytes = half_the_device.min(1024 * SMALL);
    let mut race = Race::default();
    let small = race.add("at 10 MiB", turns(stream, SMALL)?);
    let large = race.add(
        format!("at {} MiB", large_bytes >> 20),
        turns(stream, large_bytes)?,
    );
    let times = race.run(bench.plan(31, 1.0))?;
    let figures = vec![
        Figure::new(&times[small]),
        Figure::new(&times[large]).against(&times[small], Measure::Cost(Some(1.1))),
    ];
    tables.push(
        Table::new("Mapping and filling 2 MiB more, until that is complete.".to_owned())
            .with("per step", figures),
    );
    Ok(())
}
