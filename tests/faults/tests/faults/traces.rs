//! A trace when the driver fails, and the ranges that go to NVTX.

use gpu_faults::{CUDA, Failure, Lab, Libraries, OPENCL, cases, eventually, take_warnings};
use gpu_safe::trace::{self, Trace};
use gpu_test::Outcome;

use crate::sweeps::sweep;

cases! {
    [CUDA, OPENCL] => {
        a_failure_to_time_a_launch_does_not_fail_it,
        any_call_may_fail_under_a_trace,
        a_dropped_context_is_released_while_the_trace_goes_on,
        a_child_that_is_forked_before_the_first_gpu_call_can_use_the_gpu,
    }
    [OPENCL] => {
        an_unfinished_command_is_not_asked_for_its_times,
        a_command_that_began_in_an_earlier_trace_is_left_out,
    }
    [CUDA] => {
        a_full_disk_is_a_warning_and_the_error_of_stop,
        ranges_go_to_nvtx_with_no_trace_running,
        a_missing_nvtx_tool_is_a_warning,
    }
}

fn a_failure_to_time_a_launch_does_not_fail_it(lab: &Lab) -> Outcome {
    let stream =
        (lab.stream()?.context()).stream_with(gpu_safe::StreamOptions::new().profiling(true))?;
    let (add, mut data) = (lab.add(stream.context())?, stream.zeros::<u32>(1)?);
    let calls = lab.pick(
        &["cuEventRecord", "cuEventElapsedTime"][..],
        &["clGetEventProfilingInfo"],
    );
    for &call in calls {
        let trace = Trace::start_without_file()?;
        lab.fake().fail_next(call, Failure::Plain);
        add.launch(&stream, 1, (1, &mut data))?;
        stream.synchronize()?;
        let summary = trace.stop()?.to_string();
        assert_eq!(lab.fake().stop_failing(), Some(call));
        assert!(summary.ends_with("add (1 not timed)"), "{summary}");
        assert!(take_warnings()[0].contains("the trace has no time for `add`"));
    }
    assert_eq!(stream.download(&data)?, [calls.len() as u32]);
    Ok(())
}

fn an_unfinished_command_is_not_asked_for_its_times(lab: &Lab) -> Outcome {
    let trace = Trace::start_without_file()?;
    let stream = lab.stream()?.context().stream()?;
    let (add, mut data) = (lab.add(stream.context())?, stream.upload(&[0u32])?);
    let mut launch = || (0..20).try_for_each(|_| add.launch(&stream, 1, (1, &mut data)));
    launch()?;
    stream.synchronize()?;
    let hold = lab.fake().hold(&stream)?;
    launch()?;
    // Only the trace's thread calls the driver now. This takes it several rounds.
    let asked = || lab.fake().calls().count("clGetEvent");
    let before = asked();
    assert!(eventually(|| asked() > before + 30));
    assert_eq!(lab.fake().take_complaints(), [""; 0]);
    drop(hold);
    stream.synchronize()?;
    let summary = trace.stop()?;
    let entry = summary.entries().iter().find(|it| it.name() == "add");
    assert_eq!(entry.map(|it| it.calls()), Some(40));
    assert!(!summary.to_string().contains("not timed"), "{summary}");
    Ok(())
}

fn any_call_may_fail_under_a_trace(lab: &Lab) -> Outcome {
    sweep(lab, |stream| {
        let (_trace, other) = (Trace::start_without_file()?, stream.context().stream()?);
        let work = || {
            let (add, mut data) = (lab.add(stream.context())?, stream.upload(&[1u32])?);
            add.launch(&other, 1, (2, &mut data))?;
            assert_eq!(stream.download(&data)?, [3]);
            Ok(())
        };
        // A fake runs work only when it is waited for, and the trace's end would wait in vain.
        work().and(stream.context().synchronize())
    })
}

/// It has no place on the new trace's clock, and would move all later commands.
fn a_command_that_began_in_an_earlier_trace_is_left_out(lab: &Lab) -> Outcome {
    let stream =
        (lab.stream()?.context()).stream_with(gpu_safe::StreamOptions::new().profiling(true))?;
    let mut data = stream.upload(&[7u32])?;
    let (first, hold) = (Trace::start_without_file()?, lab.fake().hold(&stream)?);
    let second = std::thread::scope(|scope| {
        let read = scope.spawn(|| stream.download(&data));
        assert!(eventually(|| lab.fake().sleepers() == 1));
        drop(first);
        let second = Trace::start_without_file();
        drop(hold);
        assert_eq!(read.join().unwrap()?, [7]);
        second
    })?;
    stream.fill(&mut data, 8)?;
    stream.synchronize()?;
    let summary = second.stop()?;
    let names: Vec<_> = summary.entries().iter().map(|it| it.name()).collect();
    assert_eq!(names, ["fill"]);
    Ok(())
}

fn a_dropped_context_is_released_while_the_trace_goes_on(lab: &Lab) -> Outcome {
    let trace = Trace::start_without_file()?;
    drop(lab.stream()?.zeros::<u32>(10)?);
    assert!(
        eventually(|| lab.fake().alive().is_empty()),
        "{:?}",
        lab.fake().alive()
    );
    assert_eq!(trace.stop()?.entries()[0].name(), "fill");
    Ok(())
}

fn a_child_that_is_forked_before_the_first_gpu_call_can_use_the_gpu(lab: &Lab) -> Outcome {
    unsafe extern "C" {
        fn fork() -> i32;
        fn waitpid(child: i32, status: *mut i32, options: i32) -> i32;
    }
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("trace.json");
    let (trace, mut status) = (Trace::start(&path)?, -1);
    trace::range("parent", || ());
    // SAFETY: the child calls only this library and the C library, which takes its own locks across a fork.
    let child = unsafe { fork() };
    if child == 0 {
        let copied = trace::range("child", || {
            let stream = lab.stream()?;
            stream.download(&stream.upload(&[7u8])?)
        });
        let is_right = copied.is_ok_and(|it| it == [7])
            && [Trace::start_without_file().err(), trace.stop().err()]
                .map(|error| error.map(|it| it.kind()))
                == [Some(gpu_safe::ErrorKind::Forked); 2];
        std::process::exit(i32::from(!is_right));
    }
    // SAFETY: the pointer is to a local.
    unsafe { waitpid(child, &mut status, 0) };
    assert_eq!(status, 0);
    assert!(trace.stop()?.entries().is_empty());
    let text = std::fs::read_to_string(path)?;
    let counts = ["parent", "child", "]"].map(|word| text.matches(word).count());
    assert_eq!(counts, [1, 0, 1], "{text}");
    Ok(())
}

fn a_full_disk_is_a_warning_and_the_error_of_stop(lab: &Lab) -> Outcome {
    let (trace, stream) = (Trace::start("/dev/full")?, lab.stream()?);
    assert_eq!(stream.download(&stream.upload(&[7u8])?)?, [7]);
    gpu_test::assert_fails!(trace.stop(), Io, "/dev/full");
    assert!(matches!(&take_warnings()[..], [only] if only.contains("/dev/full")));
    Ok(())
}

fn ranges_go_to_nvtx_with_no_trace_running(lab: &Lab) -> Outcome {
    if lab.rerun_note().is_some() {
        trace::range("outer", || trace::range("a\0%s", || ()));
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let (tool, log) = (
        Libraries::new(folder.path().into()).nvtx_tool(),
        folder.path().join("log"),
    );
    let [tool, log_name] = [&tool, &log].map(|path| path.to_str().unwrap());
    lab.rerun(
        "",
        &[("NVTX_INJECTION64_PATH", tool), ("FAKE_NVTX_LOG", log_name)],
    )?;
    assert_eq!(
        std::fs::read_to_string(log)?,
        "push outer\npush a\u{fffd}%s\npop\npop\n"
    );
    Ok(())
}

fn a_missing_nvtx_tool_is_a_warning(lab: &Lab) -> Outcome {
    if lab.rerun_note().is_none() {
        return lab.rerun("", &[("NVTX_INJECTION64_PATH", "/absent/tool.so")]);
    }
    assert_eq!([1, 2].map(|value| trace::range("step", || value)), [1, 2]);
    assert!(matches!(&take_warnings()[..], [only] if only.contains("NVTX_INJECTION64_PATH")));
    Ok(())
}
