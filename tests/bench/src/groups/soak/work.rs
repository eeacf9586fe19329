//! One thread's random work, done on the device and on plain vectors alike.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{RwLock, mpsc};
use std::time::Instant;

use fastrand::Rng;
use gpu_safe::{Buffer, Context, DeviceKind, Graph, Pending, ReduceOp, Stream};

use super::buffer_types::{self, Tally};
use crate::Result;
use crate::data::{compare, random};
use crate::groups::Bench;
use crate::kernels::Arithmetic;

const THREADS: usize = 16;
const SHARED_STREAMS: usize = 4;
const SHARED_BUFFERS: usize = 8;
/// How many reads a thread leaves under way.
const OPEN_READS: usize = 4;

const TRAIL: usize = 8;

fn sum(words: &[u32]) -> u32 {
    words.iter().fold(0, |sum, word| sum.wrapping_add(*word))
}

/// A buffer, and what it must hold.
struct Pair {
    buffer: Buffer<u32>,
    model: Vec<u32>,
    /// The last operations that wrote it, for the report of a failure.
    trail: VecDeque<(u8, Range<usize>)>,
}

impl Pair {
    fn new(stream: &Stream, seed: u32, len: usize) -> Result<Self> {
        let model: Vec<u32> = random((seed >> 9).into(), len).collect();
        Ok(Self {
            buffer: stream.upload(&model)?,
            model,
            trail: VecDeque::new(),
        })
    }

    fn check(&self, stream: &Stream) -> Result<()> {
        compare(&stream.download(&self.buffer)?, &self.model)
    }

    /// Tells a wrong buffer from a wrong reading of a right one.
    fn describe(&self, stream: &Stream) -> String {
        let is_summed_right = stream
            .reduce(ReduceOp::Sum, &self.buffer)
            .map(|found| found == sum(&self.model));
        let (len, contents, trail) = (self.model.len(), self.check(stream), &self.trail);
        format!(
            "{len} words, now {contents:?} and summed right: {is_summed_right:?}; latest first: {trail:?}"
        )
    }
}

/// What all threads use, from the first lap to the last.
pub(super) struct Shared {
    context: Context,
    kernels: Arithmetic,
    streams: Vec<Stream>,
    pairs: Vec<RwLock<Pair>>,
    tally: Tally,
    /// The longest buffer has two to this power elements.
    longest: u32,
}

impl Shared {
    pub(super) fn new(bench: &Bench<'_>, context: &Context) -> Result<Self> {
        let longest = if bench.device().kind() == DeviceKind::Gpu && !bench.args.quick {
            22
        } else {
            16
        };
        let streams = (0..SHARED_STREAMS)
            .map(|_| context.stream())
            .collect::<gpu_safe::Result<Vec<_>>>()?;
        let kernels = Arithmetic::new(&streams[0], 1 << longest)?;
        // Reductions too are run at their widest first: see `Arithmetic::new`.
        let (mut dst, src) = (
            streams[0].zeros::<u32>(1 << longest)?,
            streams[0].zeros::<u32>(1 << longest)?,
        );
        for len in (0..=longest)
            .rev()
            .flat_map(|power| [1 << power, (1 << power) * 15 / 16])
        {
            streams[0].reduce_into(ReduceOp::BitXor, dst.slice_mut(..len)?, src.slice(..len)?)?;
            streams[0].reduce(ReduceOp::Sum, src.slice(..len)?)?;
        }
        let pair = |at: usize| {
            Pair::new(
                &streams[0],
                (at as u32) << 9,
                1 << (longest as usize - 2 * at),
            )
        };
        let pairs = (0..SHARED_BUFFERS)
            .map(|at| pair(at).map(RwLock::new))
            .collect::<Result<_>>()?;
        Ok(Self {
            context: context.clone(),
            tally: Tally::new(&streams[0])?,
            kernels,
            streams,
            pairs,
            longest,
        })
    }

    /// Works on all threads until `end`, and calls `watch` on this one meanwhile. Gives the number of steps.
    pub(super) fn lap(
        &self,
        seed: u64,
        end: Instant,
        mut watch: impl FnMut() -> Result<()>,
    ) -> Result<u64> {
        let mut seeds = Rng::with_seed(seed);
        let steps = std::thread::scope(|scope| {
            let work = |rng| move || Worker::run(self, rng, end).map_err(|error| error.to_string());
            let threads: Vec<_> = (0..THREADS)
                .map(|_| scope.spawn(work(seeds.fork())))
                .collect();
            while !threads.iter().all(|thread| thread.is_finished()) {
                watch()?;
            }
            threads
                .into_iter()
                .map(|thread| Ok(thread.join().map_err(|_| "a thread panicked")??))
                .sum::<Result<u64>>()
        })?;
        self.pairs
            .iter()
            .try_for_each(|pair| pair.read().map_err(|_| POISONED)?.check(&self.streams[0]))?;
        self.tally.check(&self.streams[0])?;
        Ok(steps)
    }
}

const POISONED: &str = "another thread panicked";

struct Worker<'a> {
    shared: &'a Shared,
    rng: Rng,
    streams: [Stream; 2],
    /// Reads under way, with what they must give.
    reads: VecDeque<(Pending<Vec<u32>>, Vec<u32>)>,
}

impl<'a> Worker<'a> {
    fn run(shared: &'a Shared, rng: Rng, end: Instant) -> Result<u64> {
        let streams = [shared.context.stream()?, shared.context.stream()?];
        let mut worker = Self {
            shared,
            rng,
            streams,
            reads: VecDeque::new(),
        };
        let (mut own, mut steps) = ([worker.pair()?, worker.pair()?, worker.pair()?], 0);
        while steps == 0 || Instant::now() < end {
            worker.rng.shuffle(&mut own);
            let ([first, second, _], common) =
                (&mut own, &shared.pairs[worker.rng.usize(..SHARED_BUFFERS)]);
            match worker.rng.u8(..32) {
                // The old stream, or buffer, goes with its work still queued.
                0 => worker.streams[worker.rng.usize(..2)] = shared.context.stream()?,
                1..3 => {
                    worker.read_later(first, 0..first.model.len())?;
                    *first = worker.pair()?;
                }
                3..7 => worker.step(&mut *common.write().map_err(|_| POISONED)?, first)?,
                7..15 => worker.step(first, &*common.read().map_err(|_| POISONED)?)?,
                15 => worker.use_other_buffer_types()?,
                _ => worker.step(first, second)?,
            }
            steps += 1;
        }
        worker.check_reads(0)?;
        own.iter()
            .try_for_each(|pair| pair.check(&worker.stream()))
            .map(|()| steps)
    }

    fn stream(&mut self) -> Stream {
        let streams = if self.rng.bool() {
            &self.streams[..]
        } else {
            &self.shared.streams
        };
        streams[self.rng.usize(..streams.len())].clone()
    }

    /// Each power of two of length is as likely as the next.
    fn pair(&mut self) -> Result<Pair> {
        let most = 1usize << self.rng.u32(1..=self.shared.longest);
        Pair::new(
            &self.stream(),
            self.rng.u32(..),
            self.rng.usize(most / 2..=most),
        )
    }

    fn use_other_buffer_types(&mut self) -> Result<()> {
        let (streams, shared) = ([self.stream(), self.stream()], self.shared);
        shared.tally.add(&streams[0], &mut self.rng)?;
        buffer_types::round_trip(
            &streams,
            &shared.kernels,
            &mut self.rng,
            1 << shared.longest,
        )
    }

    /// A range of `len` elements: as often at an offset that a sub-buffer allows as not.
    fn range(&mut self, len: usize, within: &Pair) -> Range<usize> {
        let start =
            self.rng.usize(..=within.model.len() - len) & if self.rng.bool() { !127 } else { !0 };
        start..start + len
    }

    fn read_later(&mut self, pair: &Pair, range: Range<usize>) -> Result<()> {
        let read = self
            .stream()
            .read_async(vec![0; range.len()], pair.buffer.slice(range.clone())?);
        self.reads.push_back((
            read.map_err(gpu_safe::Error::from)?,
            pair.model[range].to_vec(),
        ));
        self.check_reads(OPEN_READS)
    }

    fn check_reads(&mut self, leave: usize) -> Result<()> {
        for (read, expected) in self.reads.drain(..self.reads.len().saturating_sub(leave)) {
            let found = if self.rng.bool() {
                read.wait()
            } else {
                pollster::block_on(read.into_future())
            };
            compare(&found?, &expected)
                .map_err(|error| format!("an asynchronous read: {error}"))?;
        }
        Ok(())
    }

    /// One operation on part of `to`, which may read part of `from`.
    fn step(&mut self, to: &mut Pair, from: &Pair) -> Result<()> {
        let most = to.model.len().min(from.model.len());
        let len = if self.rng.bool() {
            most
        } else {
            self.rng.usize(..=most)
        };
        let (written, read, kind) = (
            self.range(len, to),
            self.range(len, from),
            self.rng.u8(..17),
        );
        self.operate(kind, (to, written.clone()), (from, read.clone())).map_err(|error| {
            let (dst, src) = (to.describe(&self.streams[0]), from.describe(&self.streams[0]));
            format!("operation {kind} on {written:?} from {read:?}: {error}\ndestination: {dst}\nsource: {src}")
        })?;
        if !(9..=11).contains(&kind) {
            to.trail.truncate(TRAIL - 1);
            to.trail.push_front((kind, written.clone()));
        }
        if self.rng.u8(..4) == 0 {
            self.read_later(to, written)
        } else {
            Ok(())
        }
    }

    fn operate(
        &mut self,
        kind: u8,
        (to, written): (&mut Pair, Range<usize>),
        (from, read): (&Pair, Range<usize>),
    ) -> Result<()> {
        let (mut dst, model) = (
            to.buffer.slice_mut(written.clone())?,
            &mut to.model[written],
        );
        let (src, source) = (from.buffer.slice(read.clone())?, &from.model[read]);
        let (stream, other, value, kernels) = (
            &self.stream(),
            &self.stream(),
            self.rng.u32(..),
            &self.shared.kernels,
        );
        let combine = |model: &mut [u32], op: fn(u32, u32) -> u32| {
            model
                .iter_mut()
                .zip(source)
                .for_each(|(to, from)| *to = op(*to, *from));
        };
        let add = |model: &mut [u32]| combine(model, u32::wrapping_add);
        let step = |model: &mut [u32], plus| {
            model
                .iter_mut()
                .for_each(|it| *it = Arithmetic::stepped(*it, plus))
        };
        let renew = |model: &mut [u32]| {
            (0..)
                .zip(model)
                .for_each(|(at, element)| *element = at ^ value)
        };
        match kind {
            0 => stream.fill(dst, value).map(|()| model.fill(value))?,
            1 => stream
                .copy(dst, src)
                .map(|()| model.copy_from_slice(source))?,
            2 => {
                renew(model);
                stream.write(dst, model)?;
            }
            3 => {
                renew(model);
                stream
                    .write_async(dst, model.to_vec())
                    .map_err(gpu_safe::Error::from)?;
            }
            4 => {
                let mut pinned = self.shared.context.pinned(model.len())?;
                renew(model);
                pinned.copy_from_slice(model);
                stream
                    .write_async(dst, pinned)
                    .map_err(gpu_safe::Error::from)?;
            }
            5 => kernels.add(stream, dst, src).map(|()| add(model))?,
            6 => (0..value % 16).try_for_each(|plus| {
                kernels
                    .step(if plus < 8 { stream } else { other }, dst.reborrow(), plus)
                    .map(|()| step(model, plus))
            })?,
            7 => {
                let temporary = stream
                    .init_copy(stream.uninit(src.len())?, src)
                    .map_err(gpu_safe::Error::from)?;
                kernels
                    .add(other, dst, temporary.as_slice())
                    .map(|()| add(model))?;
            }
            8 => stream
                .reduce_into(ReduceOp::BitXor, dst, src)
                .map(|()| combine(model, |a, b| a ^ b))?,
            9 => compare(&[stream.reduce(ReduceOp::Sum, src)?], &[sum(source)])?,
            10 => compare(&stream.download(src)?, source)?,
            11 => compare(&stream.map(src)?, source)?,
            12 => {
                let mut mapped = stream.map_mut(dst)?;
                compare(&mapped, model)?;
                mapped.reverse();
                model.reverse();
            }
            13 => {
                let mut graph = Graph::record(stream, |stream| {
                    let mut temporary = stream.init_copy(stream.uninit(src.len())?, src)?;
                    kernels.add(stream, temporary.as_mut_slice(), dst.as_slice())?;
                    stream.copy(&mut dst, &temporary)
                })?;
                for stream in [stream, other] {
                    graph.replay(stream, (&mut dst, src)).map(|()| add(model))?;
                }
            }
            14 => {
                kernels
                    .step(stream, dst, value)
                    .map(|()| step(model, value))?;
                other.wait_for([&stream.record()?])?;
                pollster::block_on(other.record()?.into_future())?;
            }
            15 => {
                let (tell, told) = mpsc::channel();
                kernels.add(stream, dst, src).map(|()| add(model))?;
                stream
                    .record()?
                    .on_complete(move |outcome| drop(tell.send(outcome)))?;
                told.recv()??;
            }
            _ => {
                let mut host = vec![0; source.len()];
                gpu_safe::scope(|scope| {
                    scope.write(stream, dst, source)?;
                    scope.read(other, &mut host, src).map(drop)
                })?;
                model.copy_from_slice(source);
                compare(&host, source)?;
            }
        }
        Ok(())
    }
}
