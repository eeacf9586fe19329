//! Copies between the host and the device.

mod asynchronous;
mod get;
mod side;

use std::cell::RefCell;

use gpu_safe::{DeviceKind, Pinned, Stream};

use super::Bench;
use crate::Result;
use crate::client::{Client, Driver, Peer, Raw};
use crate::data::{POISON, random, size_name};
use crate::race::{Race, Timing};
use crate::report::{Figure, Measure, Table};
use side::Side;

const K: usize = 1 << 10;
const M: usize = 1 << 20;
const SIZES: [usize; 16] = [
    4,
    256,
    4 * K,
    16 * K,
    32 * K,
    64 * K,
    128 * K,
    256 * K,
    512 * K,
    M,
    2 * M,
    4 * M,
    16 * M,
    64 * M,
    256 * M,
    1024 * M,
];
/// From this size on, pinned memory takes part too.
const PINNED_BYTES: usize = 16 * M;
/// The size at which a GPU has the targets below, in the order upload, write, read, download.
const HEADLINE_BYTES: usize = 256 * M;
const HEADLINE_TARGETS: [f64; 4] = [4.0, FLOOR, 2.4, 10.0];
const FLOOR: f64 = 0.95;
/// The share of the pinned rate that a GPU should reach from this size on.
const PINNED_GOAL: f64 = 0.9;
const PINNED_GOAL_BYTES: usize = 64 * M;
/// The most that an owned or scoped transfer should cost, over a blocking one.
const ASYNCHRONOUS_COST: f64 = 1.1;

/// Host memory for the largest size. Smaller ones use its start.
struct Host {
    data: Vec<u32>,
    scratch: RefCell<Vec<u32>>,
    /// Between races it holds `data`.
    pinned: RefCell<Pinned<u32>>,
}

pub(super) fn run<D: Driver>(bench: &Bench<'_>, tables: &mut Vec<Table>) -> Result<()> {
    let stream = bench.context.stream()?;
    let (driver, peer) = (D::Raw::on(&stream)?, D::Peer::open(bench.device())?);
    let sizes = bench.sizes(&SIZES);
    let len = sizes
        .iter()
        .max()
        .map_or(0, |bytes| bytes / size_of::<u32>());
    let data: Vec<u32> = random(0, len).collect();
    let pinned_len = if size_of_val(&data[..]) >= PINNED_BYTES {
        len
    } else {
        0
    };
    let mut pinned = bench.context.pinned(pinned_len)?;
    pinned.copy_from_slice(&data[..pinned_len]);
    let host = Host {
        data,
        scratch: vec![POISON; len].into(),
        pinned: pinned.into(),
    };

    let first = tables.len();
    tables.push(Table::new(format!(
        "Ordinary memory, until the data has arrived. Speeds are against {}.",
        D::Peer::NAME
    )));
    tables.push(Table::new(
        "Speeds against the raw driver with pinned memory.",
    ));
    tables.push(Table::new(
        "Owned and scoped transfers of ordinary memory, waited for at once. Costs are against blocking ones.",
    ));
    for bytes in sizes {
        let name = size_name(bytes);
        let times = measure::<D>(bench, &host, bytes, (&stream, &peer, &driver))
            .map_err(|error| format!("{name}: {error}"))?;
        let is_gpu = bench.device().kind() == DeviceKind::Gpu;
        let figure = |timing: &Timing| Figure::new(timing).moving(bytes);

        let targets = if is_gpu && bytes == HEADLINE_BYTES {
            HEADLINE_TARGETS
        } else {
            [FLOOR; 4]
        };
        let pairs = times.iter().zip(targets).flat_map(|(times, target)| {
            [
                figure(&times[PEER]),
                figure(&times[OURS]).against(&times[PEER], Measure::Speed(Some(target))),
            ]
        });
        tables[first].push(name.clone(), pairs.collect());

        let [upload, write, read, _] = &times;
        let cost = Measure::Cost(Some(ASYNCHRONOUS_COST));
        let costs = [write, read].into_iter().flat_map(|times| {
            [OWNED, SCOPED].map(|at| figure(&times[at]).against(&times[OURS], cost))
        });
        tables[first + 2].push(name.clone(), costs.collect());

        if bytes >= PINNED_BYTES {
            let goal =
                Measure::Speed((is_gpu && bytes >= PINNED_GOAL_BYTES).then_some(PINNED_GOAL));
            let mut figures = vec![figure(&write[RAW_PINNED])];
            let up = [&write[OURS_PINNED], &write[OURS], &upload[OURS]];
            figures.extend(up.map(|timing| figure(timing).against(&write[RAW_PINNED], goal)));
            figures.push(figure(&read[RAW_PINNED]));
            figures.extend(
                [&read[OURS_PINNED], &read[OURS]]
                    .map(|timing| figure(timing).against(&read[RAW_PINNED], goal)),
            );
            tables[first + 1].push(name, figures);
        }
    }
    tables.push(get::run::<D>(bench, (&stream, &peer, &driver))?);
    Ok(())
}

// The places of the contenders in each race.
const PEER: usize = 0;
const OURS: usize = 1;
const OWNED: usize = 2;
const SCOPED: usize = 3;
const RAW_PINNED: usize = 4;
const OURS_PINNED: usize = 5;

/// The races of upload, write, read and download. The writes leave the data for the reads.
fn measure<D: Driver>(
    bench: &Bench<'_>,
    host: &Host,
    bytes: usize,
    (stream, peer, driver): (&Stream, &D::Peer, &D::Raw),
) -> Result<[Vec<Timing>; 4]> {
    let len = bytes / size_of::<u32>();
    let (ours, theirs) = (Side::new(stream, host, len)?, Side::new(peer, host, len)?);
    let raw = (bytes >= PINNED_BYTES)
        .then(|| Side::new(driver, host, len))
        .transpose()?;
    // Every write and read of ordinary memory has this vector, which holds the data between turns.
    // With one of its own, a contender would find less of it in the processor's cache.
    let owned = RefCell::new(ours.data().to_vec());
    let peer_name = |call: &str| format!("{} {call}", D::Peer::NAME);

    let [mut upload, mut write, mut read, mut download] = std::array::from_fn(|_| Race::default());
    upload.add(peer_name("upload"), |round| theirs.upload(round));
    upload.add("upload", |round| ours.upload(round));
    write.add(peer_name("write"), |round| {
        theirs.write(round, &owned.borrow())
    });
    write.add("write", |round| ours.write(round, &owned.borrow()));
    read.add(peer_name("read"), |round| {
        theirs.read(round, &mut owned.borrow_mut())
    });
    read.add("read", |round| ours.read(round, &mut owned.borrow_mut()));
    write.add("write_async", |round| ours.write_owned(round, &owned));
    write.add("scoped write", |round| {
        ours.write_scoped(round, &owned.borrow())
    });
    read.add("read_async", |round| {
        ours.read_owned(round, &mut owned.borrow_mut())
    });
    read.add("scoped read", |round| {
        ours.read_scoped(round, &mut owned.borrow_mut())
    });
    download.add(peer_name("download"), |round| theirs.download(round));
    download.add("download", |round| ours.download(round));
    if let Some(raw) = &raw {
        write.add("raw pinned write", |round| {
            raw.write(round, &host.pinned.borrow())
        });
        write.add("write from Pinned", |round| {
            ours.write(round, &host.pinned.borrow())
        });
        read.add("raw pinned read", |round| {
            raw.read(round, &mut host.pinned.borrow_mut())
        });
        read.add("read to Pinned", |round| {
            ours.read(round, &mut host.pinned.borrow_mut())
        });
    }
    let plan = match bytes {
        _ if bytes > HEADLINE_BYTES => bench.plan(3, 0.0),
        _ if bytes >= PINNED_BYTES => bench.plan(7, 0.1),
        _ => bench.plan(15, 0.04),
    };
    Ok([
        upload.run(plan)?,
        write.run(plan)?,
        read.run(plan)?,
        download.run(plan)?,
    ])
}
