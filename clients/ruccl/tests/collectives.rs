//! ruCCL's collectives on every device.

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use gpu_ruccl::{Error, Rank, Result};
use gpu_safe::{ReduceOp, SharedBuffer};
use gpu_test::{Outcome, Rig, cases, scaled};
use ruccl::in_process::{Communicator, PointToPointTransfer};
use ruccl::rank::communicator::RankCommunicator;
use ruccl::rank::{ElementType, ReductionOperation, TcpRendezvousServer, UniqueId};

cases! {
    ranks_in_one_thread_give_every_collectives_result,
    ranks_on_threads_give_every_collectives_result_over_tcp,
}

const RANKS: usize = 3;

fn main() -> ExitCode {
    gpu_test::main(&[CASES])
}

/// Divisible by the ranks, into parts that no driver finds aligned.
fn len() -> usize {
    RANKS * scaled(10_007, 37)
}

fn input(rank: usize) -> Vec<u32> {
    (0..len())
        .map(|at| (at * (rank + 1) + 7 * rank) as u32 % 1009)
        .collect()
}

fn combined(op: fn(u32, u32) -> u32) -> Vec<u32> {
    let combine = |a: Vec<u32>, b: Vec<u32>| a.into_iter().zip(b).map(|(a, b)| op(a, b)).collect();
    (0..RANKS)
        .map(input)
        .reduce(combine)
        .expect("there are ranks")
}

fn share(values: &[u32], rank: usize) -> Vec<u32> {
    values
        .chunks(values.len() / RANKS)
        .nth(rank)
        .expect("a rank")
        .to_vec()
}

fn gathered() -> Vec<u32> {
    (0..RANKS).flat_map(input).collect()
}

fn exchanged(rank: usize) -> Vec<u32> {
    (0..RANKS)
        .flat_map(|from| share(&input(from), rank))
        .collect()
}

/// Two of them share a context, and the last has its own.
fn ranks(rig: &Rig) -> Outcome<Vec<Rank>> {
    Ok([
        rig.stream.clone(),
        rig.context.stream()?,
        rig.with(Default::default())?.stream,
    ]
    .map(Rank)
    .into())
}

fn ranks_in_one_thread_give_every_collectives_result(rig: &Rig) -> Outcome {
    let (communicator, sum) = Communicator::new(ranks(rig)?, |_| Ok::<_, Error>(ReduceOp::Sum))?;
    let (world, sums) = (
        communicator.collective::<u32, Rank, Error>(),
        combined(u32::wrapping_add),
    );
    let inputs = || -> Result<_> {
        let buffer = world.allocate(len())?;
        (0..RANKS)
            .try_for_each(|rank| world.upload_rank(&buffer, rank, &input(rank)))
            .map(|()| buffer)
    };
    let (reduced, copied, sent) = (inputs()?, inputs()?, inputs()?);
    world.all_reduce_sum(&reduced, &sum)?;
    world.broadcast(&copied, 1)?;
    let ((at_root, _), (all_at_root, _)) = (
        world.reduce_sum(&inputs()?, 2, &sum)?,
        world.gather(&inputs()?, 0)?,
    );
    assert!(
        world.download_root(&at_root)? == sums && world.download_root(&all_at_root)? == gathered()
    );
    let (scattered, _) = world.scatter(&all_at_root)?;
    let ((shares, _), (all, _)) = (
        world.reduce_scatter_sum(&inputs()?, &sum)?,
        world.all_gather(&inputs()?)?,
    );
    let (swapped, _) = world.all_to_all(&inputs()?)?;
    for rank in 0..RANKS {
        let results = [
            (&reduced, sums.clone()),
            (&copied, input(1)),
            (&scattered, input(rank)),
            (&shares, share(&sums, rank)),
            (&all, gathered()),
            (&swapped, exchanged(rank)),
        ];
        for (number, (buffer, expected)) in results.into_iter().enumerate() {
            assert!(
                world.download_rank(buffer, rank)? == expected,
                "result {number} of rank {rank}"
            );
        }
    }
    let transfer = PointToPointTransfer {
        source_rank: 2,
        source_range: 5..9,
        destination_rank: 0,
        destination_offset: 1,
        tag: 0,
    };
    world.send_recv(&sent, &sent, transfer)?;
    assert_eq!(world.download_rank(&sent, 0)?[1..5], input(2)[5..9]);
    Ok(())
}

fn run_rank(communicator: &RankCommunicator<Rank>) -> Result<()> {
    let (rank, Rank(stream)) = (communicator.rank() as usize, communicator.execution());
    let (world, sums) = (
        communicator.device_collective::<u32>(ElementType::U32),
        combined(u32::wrapping_add),
    );
    let ours = || stream.upload(&input(rank)).map(SharedBuffer::from);
    let check = |name: &str, buffer: &SharedBuffer<u32>, expected: &[u32]| -> Result<()> {
        assert!(
            stream.download(buffer)? == expected,
            "{name} of rank {rank}"
        );
        Ok(())
    };
    let (greatest, summed, copied) = (ours()?, ours()?, ours()?);
    world.all_reduce(&greatest, ReductionOperation::Maximum, &ReduceOp::Max)?;
    check("all_reduce", &greatest, &combined(u32::max))?;
    // Each of the ring's four channels is a thread that writes its own parts of the one buffer.
    world.all_reduce_ring(&summed, ReductionOperation::Sum, &ReduceOp::Sum, 4)?;
    check("all_reduce_ring", &summed, &sums)?;
    world.broadcast(&copied, 2)?;
    check("broadcast", &copied, &input(2))?;
    check(
        "all_gather_ring",
        &world.all_gather_ring(&ours()?, 2)?.0,
        &gathered(),
    )?;
    check(
        "reduce_scatter",
        &world
            .reduce_scatter(&ours()?, ReductionOperation::Sum, &ReduceOp::Sum)?
            .0,
        &share(&sums, rank),
    )?;
    check(
        "all_to_all",
        &world.all_to_all(&ours()?)?.0,
        &exchanged(rank),
    )?;
    let (at_root, _) = world.reduce(&ours()?, 1, ReductionOperation::BitXor, &ReduceOp::BitXor)?;
    assert_eq!(at_root.is_some(), rank == 1);
    at_root.map_or(Ok(()), |buffer| {
        check("reduce", &buffer, &combined(|a, b| a ^ b))
    })
}

fn ranks_on_threads_give_every_collectives_result_over_tcp(rig: &Rig) -> Outcome {
    let (id, limit) = (UniqueId::new(), Duration::from_secs(100));
    let server =
        TcpRendezvousServer::bind("127.0.0.1:0", id, RANKS)?.with_collective_timeout(limit)?;
    let address = server.local_addr()?;
    thread::spawn(move || server.run());
    let start = |(number, rank): (u32, Rank)| {
        thread::spawn(move || {
            let connect = RankCommunicator::connect(
                || Ok::<_, Error>(rank),
                address,
                id,
                number,
                RANKS as u32,
                limit,
                "rank",
            );
            // The session is given back, so that it stays open until every rank has its results.
            connect.and_then(|communicator| run_rank(&communicator).map(|()| communicator))
        })
    };
    let threads: Vec<_> = (0..).zip(ranks(rig)?).map(start).collect();
    let ended: Vec<_> = threads
        .into_iter()
        .map(|thread| thread.join().expect("a rank's results are right"))
        .collect();
    Ok(ended
        .into_iter()
        .try_for_each(|outcome| outcome.map(drop))?)
}
