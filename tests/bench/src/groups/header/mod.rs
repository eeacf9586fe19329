//! Kernels written with `gpu_std.h`, beside the same in plain CUDA C++.

use gpu_safe::{Buffer, DeviceKind, Function, Grid, Language, Pod, Source, Stream};

use super::Bench;
use crate::Result;
use crate::data::random;
use crate::race::{Race, timed};
use crate::report::{Figure, Measure, Table};

const LAUNCHES: u32 = 8;
const ROW: usize = 1024;

/// One kernel's launch, which adds to or replaces its output, and the check of that output.
struct Job<'a, T> {
    name: &'static str,
    output_len: usize,
    launch: &'a dyn Fn(&Function, &mut Buffer<T>) -> gpu_safe::Result<()>,
    is_right: &'a dyn Fn(&[T]) -> bool,
}

pub(super) fn run(bench: &Bench<'_>, tables: &mut Vec<Table>) -> Result<()> {
    let stream = &bench.context.stream()?;
    let n = if bench.device().kind() == DeviceKind::Gpu {
        4096
    } else {
        256
    };
    let mut table = Table::new(format!(
        "Matrices of {n} × {n}. Costs are against plain CUDA C++."
    ));
    let words: Vec<u32> = random(0, n * n).collect();
    let floats: Vec<f32> = words.iter().map(|word| (word % 8) as f32).collect();
    let (x, bytes) = (stream.upload(&floats)?, stream.upload(&words)?);
    let mut counts = [0; 256];
    for byte in gpu_safe::bytemuck::cast_slice::<_, u8>(&words) {
        counts[usize::from(*byte)] += LAUNCHES;
    }
    let samples = || (0..n * n).step_by(n * n / 100 + 1);

    let product = Job {
        name: "product",
        output_len: n * n,
        // SAFETY: the grid is the one that the kernel is written for, and each matrix has n × n floats.
        launch: &|kernel, c| unsafe {
            kernel.launch(
                stream,
                Grid::blocks([n / 64; 2], [16; 2]),
                (c, &x, &x, n as u32),
            )
        },
        is_right: &|c: &[f32]| {
            samples().all(|at| {
                c[at]
                    == (0..n)
                        .map(|k| floats[at / n * n + k] * floats[k * n + at % n])
                        .sum()
            })
        },
    };
    let softmax = Job {
        name: "softmax",
        output_len: n * n,
        // SAFETY: each thread has four floats of both buffers.
        launch: &|kernel, y| unsafe {
            kernel.launch(stream, Grid::blocks([n * n / ROW], [256]), (y, &x))
        },
        is_right: &|y: &[f32]| {
            let total = |at: usize| {
                floats[at - at % ROW..][..ROW]
                    .iter()
                    .map(|it| it.exp())
                    .sum::<f32>()
            };
            samples().all(|at| (y[at] * total(at) / floats[at].exp() - 1.0).abs() < 1e-4)
        },
    };
    let blocks = 8 * bench.device().limits().compute_units();
    let histogram = Job {
        name: "histogram",
        output_len: 256,
        // SAFETY: there is a count for each thread of a block, and so many words.
        launch: &|kernel, counts| unsafe {
            kernel.launch(
                stream,
                Grid::blocks([blocks], [256]),
                (counts, &bytes, (n * n) as u32),
            )
        },
        is_right: &|found: &[u32]| found == counts,
    };
    table.push(product.name, measure(bench, stream, &product)?);
    table.push(softmax.name, measure(bench, stream, &softmax)?);
    table.push(histogram.name, measure(bench, stream, &histogram)?);
    tables.push(table);
    Ok(())
}

fn measure<T: Pod>(bench: &Bench<'_>, stream: &Stream, job: &Job<'_, T>) -> Result<Vec<Figure>> {
    let plain = ("CUDA C++", Source::cuda(include_str!("plain.cu")));
    let sources = [("gpu_std.h", Source::portable(include_str!("portable.gpu")))]
        .into_iter()
        .chain(bench.device().accepts(Language::Cuda).then_some(plain));
    let mut race = Race::default();
    for (name, source) in sources {
        let kernel = bench.context.compile(source)?.function(job.name)?;
        let mut output = stream.zeros(job.output_len)?;
        race.add(name, move |round| {
            stream.fill(&mut output, T::zeroed())?;
            stream.synchronize()?;
            let (seconds, ()) = timed(|| {
                (0..LAUNCHES).try_for_each(|_| (job.launch)(&kernel, &mut output))?;
                Ok(stream.synchronize()?)
            })?;
            if round.checked && !(job.is_right)(&stream.download(&output)?) {
                return Err(format!("the {} is wrong", job.name).into());
            }
            Ok(seconds / f64::from(LAUNCHES))
        });
    }
    Ok(match &race.run(bench.plan(15, 0.5))?[..] {
        [ours, plain] => vec![
            Figure::new(plain),
            Figure::new(ours).against(plain, Measure::Cost(Some(1.05))),
        ],
        alone => alone.iter().map(Figure::new).collect(),
    })
}
