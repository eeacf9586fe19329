use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use gpu_safe::{ContextOptions, Priority, StreamOptions};
use gpu_test::{Gate, Outcome, Rig, assert_fails, cases, skip};

cases! {
    an_event_completes_only_after_the_work_before_it,
    a_stream_waits_for_each_event_in_a_list,
    a_wait_list_that_panics_leaves_its_events_usable,
    profiled_events_give_the_time_between_them,
    events_have_times_while_other_threads_synchronize_their_stream,
    streams_of_every_priority_work,
    a_context_waits_for_its_dropped_streams_too,
    events_of_another_context_are_refused,
    callbacks_run_in_order_after_their_events,
    a_callback_may_panic_enqueue_and_drop_the_last_buffer,
    an_early_event_wakes_while_a_later_one_is_held,
    a_callback_for_a_complete_event_does_not_wait_for_later_work,
}

pub(crate) const PATIENCE: Duration = Duration::from_secs(20);
/// Long enough for work that is wrongly free to run to have done so.
pub(crate) const MOMENT: Duration = Duration::from_millis(30);

fn an_event_completes_only_after_the_work_before_it(Rig { stream, .. }: &Rig) -> Outcome {
    let gate = Gate::hold(stream)?;
    let event = stream.record()?;
    std::thread::sleep(MOMENT);
    assert!(!event.is_complete()?);
    gate.open_soon();
    event.synchronize()?;
    assert!(event.is_complete()?);
    Ok(())
}

fn a_stream_waits_for_each_event_in_a_list(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let (free, held) = (context.stream()?, context.stream()?);
    let gate = Gate::hold(&held)?;
    stream.wait_for([&free.record()?, &held.record()?])?;
    let after = stream.record()?;
    std::thread::sleep(MOMENT);
    assert!(!after.is_complete()?);
    gate.open();
    Ok(after.synchronize()?)
}

fn a_wait_list_that_panics_leaves_its_events_usable(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let event = context.stream()?.record()?;
    let list = [Some(&event), None]
        .into_iter()
        .map(|event| event.unwrap_or_else(|| std::panic::resume_unwind(Box::new(()))));
    assert!(
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| stream.wait_for(list))).is_err()
    );
    stream.wait_for([&event])?;
    Ok(stream.synchronize()?)
}

fn profiled_events_give_the_time_between_them(
    Rig {
        context,
        stream: plain,
        ..
    }: &Rig,
) -> Outcome {
    skip(
        context.device().driver().starts_with("rusticl 22"),
        "rusticl 22 has no clock",
    )?;
    let stream = context.stream_with(StreamOptions::new().profiling(true))?;
    let mut data = stream.zeros::<u32>(1 << 22)?;
    let start = stream.record()?;
    stream.fill(&mut data, 1)?;
    let middle = stream.record()?;
    stream.fill(&mut data, 2)?;
    let end = stream.record()?;
    assert!(end.elapsed_since(&start)? > middle.elapsed_since(&start)?);
    assert_eq!(start.elapsed_since(&end)?, Duration::ZERO);
    assert_fails!(
        plain.record()?.elapsed_since(&start),
        InvalidInput,
        "profiling"
    );
    let before = end.elapsed_since(&start)?;
    drop((data, stream));
    context.synchronize()?;
    assert_eq!(end.elapsed_since(&start)?, before);
    Ok(())
}

/// Another thread's wait can show that the work before an event is done, before the driver has the event.
fn events_have_times_while_other_threads_synchronize_their_stream(
    Rig { context, .. }: &Rig,
) -> Outcome {
    let stream = context.stream_with(StreamOptions::new().profiling(true))?;
    let (start, is_done) = (stream.record()?, AtomicBool::new(false));
    let disturb = || -> gpu_safe::Result<()> {
        let mut buffer = stream.zeros::<u32>(1)?;
        while !is_done.load(Ordering::Relaxed) {
            stream.fill(&mut buffer, 1)?;
            stream.synchronize()?;
        }
        Ok(())
    };
    let times = std::thread::scope(|scope| {
        let others = [(); 3].map(|()| scope.spawn(disturb));
        let began = Instant::now();
        let times: gpu_safe::Result<Vec<_>> = (0..2000)
            .take_while(|&round| round < 2 || began.elapsed() < Duration::from_secs(2))
            .map(|_| stream.record()?.elapsed_since(&start))
            .collect();
        is_done.store(true, Ordering::Relaxed);
        others.into_iter().try_for_each(|it| it.join().unwrap())?;
        times
    })?;
    assert!(times.first() <= times.last());
    Ok(())
}

fn streams_of_every_priority_work(Rig { context, .. }: &Rig) -> Outcome {
    for priority in [Priority::Low, Priority::Normal, Priority::High] {
        let stream = context.stream_with(StreamOptions::new().priority(priority))?;
        assert_eq!(stream.download(&stream.upload(&[1u8, 2])?)?, [1, 2]);
    }
    Ok(())
}

fn a_context_waits_for_its_dropped_streams_too(Rig { context, .. }: &Rig) -> Outcome {
    let dropped = context.stream()?;
    let gate = Gate::hold(&dropped)?;
    let event = dropped.record()?;
    drop(dropped);
    gate.open_soon();
    context.synchronize()?;
    assert!(event.is_complete()?);
    Ok(())
}

fn events_of_another_context_are_refused(rig: &Rig) -> Outcome {
    let foreign = rig.with(ContextOptions::new())?.stream.record()?;
    assert_fails!(rig.stream.wait_for([&foreign]), WrongContext);
    assert_fails!(rig.stream.record()?.elapsed_since(&foreign), WrongContext);
    Ok(foreign.synchronize()?)
}

fn callbacks_run_in_order_after_their_events(Rig { stream, .. }: &Rig) -> Outcome {
    let (tell, told) = mpsc::channel();
    let gate = Gate::hold(stream)?;
    for number in 0..20 {
        let tell = tell.clone();
        stream
            .record()?
            .on_complete(move |outcome| tell.send((number, outcome.is_ok())).unwrap())?;
    }
    assert!(told.recv_timeout(MOMENT).is_err());
    gate.open();
    for number in 0..20 {
        assert_eq!(told.recv_timeout(PATIENCE)?, (number, true));
    }
    Ok(())
}

fn a_callback_may_panic_enqueue_and_drop_the_last_buffer(rig: &Rig) -> Outcome {
    let Rig { stream, .. } = rig.with(ContextOptions::new())?;
    let (tell, told) = mpsc::channel();
    let (mut buffer, event) = (stream.zeros::<u8>(4)?, stream.record()?);
    event.on_complete(|_| std::panic::resume_unwind(Box::new(())))?;
    event.on_complete(move |_| {
        let read = stream
            .fill(&mut buffer, 3)
            .and_then(|()| pollster::block_on(stream.read_async(vec![0; 4], &buffer)?));
        drop((buffer, stream));
        tell.send(read).unwrap();
    })?;
    assert_eq!(told.recv_timeout(PATIENCE)??, [3; 4]);
    Ok(())
}

fn an_early_event_wakes_while_a_later_one_is_held(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let (first, second) = (context.stream()?, context.stream()?);
    let (first_gate, second_gate) = (Gate::hold(&first)?, Gate::hold(&second)?);
    stream.wait_for([&first.record()?])?;
    let early = stream.record()?;
    stream.wait_for([&second.record()?])?;
    let (tell, told) = mpsc::channel();
    stream
        .record()?
        .on_complete(move |_| tell.send(()).unwrap())?;
    std::thread::sleep(MOMENT);
    first_gate.open_soon();
    pollster::block_on(early.into_future())?;
    assert!(told.try_recv().is_err());
    second_gate.open();
    Ok(told.recv_timeout(PATIENCE)?)
}

fn a_callback_for_a_complete_event_does_not_wait_for_later_work(
    Rig { stream, .. }: &Rig,
) -> Outcome {
    let (early, (tell, told)) = (stream.record()?, mpsc::channel());
    let _gate = Gate::hold(stream)?;
    stream.record()?.on_complete(drop)?;
    std::thread::sleep(MOMENT);
    early.on_complete(move |outcome| tell.send(outcome).unwrap())?;
    told.recv_timeout(PATIENCE)??;
    Ok(())
}
