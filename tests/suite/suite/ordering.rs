use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use gpu_safe::{Buffer, Stream};
use gpu_test::{Gate, Outcome, Rig, cases};

use crate::events::MOMENT;
use crate::kernels::Kernels;

cases! {
    a_read_waits_for_the_write_on_another_stream,
    a_write_waits_for_readers_on_other_streams,
    a_write_waits_for_the_write_on_another_stream,
    launches_wait_for_each_other_across_streams,
    a_slice_waits_only_for_what_overlaps_it,
    readers_do_not_wait_for_each_other,
    disjoint_chunks_are_written_at_once_from_threads,
    memory_that_has_crossed_does_not_wait_for_later_work,
    a_dropped_streams_work_is_still_waited_for,
    a_dropped_buffer_keeps_its_data_for_a_held_reader,
    a_module_dropped_in_mid_flight_still_runs,
    a_blocking_read_has_ended_though_other_threads_flush_its_stream,
}

const LEN: usize = 1024;

/// Two more streams, and buffers of ones and of zeros whose fills are complete.
fn setup(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome<(Stream, Stream, Buffer<u32>, Buffer<u32>)> {
    let (ones, zeros) = (stream.upload(&[1; LEN])?, stream.zeros(LEN)?);
    stream.synchronize()?;
    Ok((context.stream()?, context.stream()?, ones, zeros))
}

/// Checks that the stream's work so far is stuck, and that the host was not.
pub(crate) fn assert_waiting(stream: &Stream) -> Outcome {
    let event = stream.record()?;
    std::thread::sleep(MOMENT);
    assert!(!event.is_complete()?, "the stream did not wait");
    Ok(())
}

fn a_read_waits_for_the_write_on_another_stream(rig: &Rig) -> Outcome {
    let (held, free, mut data, mut copy) = setup(rig)?;
    let gate = Gate::hold(&held)?;
    held.fill(&mut data, 2)?;
    free.copy(&mut copy, &data)?;
    assert_waiting(&free)?;
    gate.open();
    assert_eq!(free.download(&copy)?, [2; LEN]);
    Ok(())
}

fn a_write_waits_for_readers_on_other_streams(rig: &Rig) -> Outcome {
    let (first, second, mut data, mut copies) = setup(rig)?;
    let (first_gate, second_gate) = (Gate::hold(&first)?, Gate::hold(&second)?);
    first.copy(copies.slice_mut(..4)?, data.slice(..4)?)?;
    second.copy(copies.slice_mut(4..)?, data.slice(4..)?)?;
    rig.stream.fill(&mut data, 2)?;
    first_gate.open();
    assert_waiting(&rig.stream)?;
    second_gate.open();
    assert_eq!(
        (first.download(&copies)?, first.download(&data)?),
        (vec![1; LEN], vec![2; LEN])
    );
    Ok(())
}

fn a_write_waits_for_the_write_on_another_stream(rig: &Rig) -> Outcome {
    let (held, free, mut data, _) = setup(rig)?;
    let gate = Gate::hold(&held)?;
    held.fill(&mut data, 2)?;
    free.write(data.slice_mut(..1)?, &[3])?;
    assert_waiting(&free)?;
    gate.open();
    assert_eq!(held.download(data.slice(..2)?)?, [3, 2]);
    Ok(())
}

fn launches_wait_for_each_other_across_streams(rig: &Rig) -> Outcome {
    let ((held, free, mut data, mut total), kernels) = (setup(rig)?, Kernels::new(&rig.context)?);
    let gate = Gate::hold(&held)?;
    for _ in 0..3 {
        kernels.affine.launch(&held, LEN, (&mut data, 10, 0))?;
        kernels.add.launch(&free, LEN, (&mut total, &data))?;
    }
    assert_waiting(&free)?;
    gate.open();
    assert_eq!(rig.stream.download(&total)?, [1110; LEN]);
    Ok(())
}

fn a_slice_waits_only_for_what_overlaps_it(rig: &Rig) -> Outcome {
    rig.needs(gpu_safe::Feature::ConcurrentSlices)?;
    let (held, free, mut data, mut copy) = setup(rig)?;
    let gate = Gate::hold(&held)?;
    held.fill(data.slice_mut(10..20)?, 2)?;
    free.fill(data.slice_mut(..10)?, 3)?;
    assert_eq!(free.download(data.slice(20..22)?)?, [1, 1]);
    free.copy(copy.slice_mut(..2)?, data.slice(9..11)?)?;
    assert_waiting(&free)?;
    gate.open();
    assert_eq!(free.download(copy.slice(..2)?)?, [3, 2]);
    Ok(())
}

fn readers_do_not_wait_for_each_other(rig: &Rig) -> Outcome {
    let (held, free, data, mut copy) = setup(rig)?;
    let _gate = Gate::hold(&held)?;
    held.copy(&mut copy, &data)?;
    assert_eq!(free.download(&data)?, [1; LEN]);
    Ok(())
}

fn disjoint_chunks_are_written_at_once_from_threads(rig: &Rig) -> Outcome {
    rig.needs(gpu_safe::Feature::ConcurrentSlices)?;
    let ((held, _, mut data, _), affine) = (setup(rig)?, Kernels::new(&rig.context)?.affine);
    let gate = Gate::hold(&held)?;
    let mut chunks = data.chunks_exact_mut(LEN / 4)?;
    affine.launch(&held, LEN / 4, (chunks.next().unwrap(), 1, 10))?;
    std::thread::scope(|scope| {
        let work = |(plus, chunk)| {
            let stream = rig.context.stream()?;
            affine.launch(&stream, LEN / 4, (chunk, 1, plus))?;
            stream.synchronize()
        };
        let threads: Vec<_> = (1..)
            .zip(chunks)
            .map(|job| scope.spawn(move || work(job)))
            .collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })?;
    gate.open();
    assert_eq!(
        rig.stream.download(&data)?,
        [11, 2, 3, 4].map(|value| [value; LEN / 4]).concat()
    );
    Ok(())
}

fn memory_that_has_crossed_does_not_wait_for_later_work(rig: &Rig) -> Outcome {
    let (producer, consumer, mut data, mut copy) = setup(rig)?;
    producer.fill(&mut data, 2)?;
    consumer.copy(&mut copy, &data)?;
    producer.fill(&mut data, 3)?;
    let _gate = Gate::hold(&rig.stream)?;
    producer.wait_for([&rig.stream.record()?])?;
    assert_eq!(consumer.download(&data)?, [3; LEN]);
    Ok(())
}

fn a_dropped_streams_work_is_still_waited_for(rig: &Rig) -> Outcome {
    let (held, free, mut data, _) = setup(rig)?;
    let gate = Gate::hold(&held)?;
    held.fill(&mut data, 2)?;
    drop(held);
    (0..20).try_for_each(|_| rig.context.stream().map(drop))?;
    gate.open_soon();
    assert_eq!(free.download(&data)?, [2; LEN]);
    Ok(())
}

fn a_dropped_buffer_keeps_its_data_for_a_held_reader(rig: &Rig) -> Outcome {
    let (held, free, data, mut copy) = setup(rig)?;
    let gate = Gate::hold(&held)?;
    held.copy(&mut copy, &data)?;
    drop(data);
    let newcomers = (0..4)
        .map(|_| Ok(free.init_fill(free.uninit(LEN)?, 9u32)?))
        .collect::<Outcome<Vec<_>>>()?;
    std::thread::sleep(MOMENT);
    gate.open();
    assert_eq!(
        (held.download(&copy)?, free.get(&newcomers[0], 0)?),
        (vec![1; LEN], 9)
    );
    Ok(())
}

fn a_module_dropped_in_mid_flight_still_runs(rig: &Rig) -> Outcome {
    let ((held, _, mut data, _), kernels) = (setup(rig)?, Kernels::new(&rig.context)?);
    let gate = Gate::hold(&held)?;
    kernels.affine.launch(&held, LEN, (&mut data, 4, 4))?;
    drop(kernels);
    gate.open();
    assert_eq!(held.download(&data)?, [8; LEN]);
    Ok(())
}

/// rusticl 22's blocking calls wait only for what they flush themselves.
fn a_blocking_read_has_ended_though_other_threads_flush_its_stream(
    Rig { stream, .. }: &Rig,
) -> Outcome {
    let (mut buffer, is_done) = (stream.zeros::<u32>(LEN)?, AtomicBool::new(false));
    let flush = || -> gpu_safe::Result<()> {
        while !is_done.load(Ordering::Relaxed) {
            stream.record()?.synchronize()?;
        }
        Ok(())
    };
    let mut wrong = Vec::new();
    let read = |round: u32| {
        let mut host = [0; LEN];
        stream.fill(&mut buffer, round)?;
        stream.read(&mut host, &buffer)?;
        wrong.extend((host != [round; LEN]).then_some(round));
        Ok(())
    };
    std::thread::scope(|scope| {
        let (others, began) = ([(); 3].map(|()| scope.spawn(flush)), Instant::now());
        let reads = (1..=5000)
            .take_while(|&round| round == 1 || began.elapsed() < Duration::from_secs(2))
            .try_for_each(read);
        is_done.store(true, Ordering::Relaxed);
        others
            .into_iter()
            .try_for_each(|it| it.join().unwrap())
            .and(reads)
    })?;
    assert_eq!(wrong, [0; 0]);
    Ok(())
}
