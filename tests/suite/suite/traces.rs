//! What a trace shows.

use gpu_safe::trace;
use gpu_safe::{Context, Graph, Grid, SharedBuffer};
use gpu_test::{Gate, Outcome, Rig, cases, scaled};
use serde_json::json;

use crate::kernels::{Kernels, count};
use crate::trace_file::traced;

cases! {
    kernels_and_copies_are_on_their_streams_tracks,
    an_arrow_names_the_buffer_and_the_bytes_that_were_waited_for,
    a_wait_for_an_event_has_an_arrow_and_independent_work_has_none,
    a_name_follows_its_buffer_and_not_its_memory,
    a_thread_shows_its_ranges_and_where_it_blocked,
    the_counters_follow_live_and_reserved_memory,
    names_stay_text,
    a_stream_that_has_no_times_says_why,
    a_replay_is_shown_and_a_graph_is_drawn,
    work_of_many_threads_is_all_there,
    a_wait_for_a_command_that_is_being_enqueued_names_that_command,
    the_summary_counts_calls_that_other_threads_come_between,
    a_loan_is_a_group_of_the_commands_inside_it,
}

/// One that has times, although it is made before the trace.
fn timed_stream(context: &Context) -> gpu_safe::Result<gpu_safe::Stream> {
    context.stream_with(gpu_safe::StreamOptions::new().profiling(true))
}

fn a_stream_that_has_no_times_says_why(
    Rig {
        context,
        stream,
        device,
    }: &Rig,
) -> Outcome {
    let (file, _) = traced(|| {
        stream.zeros::<u8>(1)?;
        context.stream()?.zeros::<u8>(2)?;
        Ok(())
    })?;
    let why_untimed = |bytes: u64| {
        let fill = file
            .slices("transfer")
            .into_iter()
            .find(|it| it["args"]["bytes"] == bytes);
        fill.unwrap()["args"]["untimed"].as_str()
    };
    // Some OpenCL drivers give times on every queue.
    let is_explained = |why: &str| {
        device.api() == gpu_safe::Api::OpenCl && why.contains("StreamOptions::profiling")
    };
    assert!(
        why_untimed(1).is_none_or(is_explained),
        "{:?}",
        why_untimed(1)
    );
    assert_eq!(why_untimed(2), None);
    Ok(())
}

fn kernels_and_copies_are_on_their_streams_tracks(Rig { context, .. }: &Rig) -> Outcome {
    let stream = &timed_stream(context)?;
    let (affine, mut y) = (Kernels::new(context)?.affine, stream.zeros::<u32>(256)?);
    stream.set_name("main");
    let (file, summary) = traced(|| {
        stream.write(&mut y, &count(256))?;
        affine.launch(stream, Grid::blocks([4], [64]), (&mut y, 2, 0))?;
        affine.launch(stream, Grid::blocks([8, 1], [32, 1]), (&mut y, 1, 1))?;
        assert_eq!(stream.download(y.slice(254..)?)?, [509, 511]);
        Ok(())
    })?;
    assert_eq!(file.names("kernel"), ["affine"; 2]);
    assert_eq!(file.names("transfer"), ["copy to device", "copy to host"]);
    let (kernels, copies) = (file.slices("kernel"), file.slices("transfer"));
    for (kernel, (blocks, threads)) in kernels.iter().zip([(4, 64), (8, 32)]) {
        assert_eq!(kernel["args"]["grid"], json!([blocks, 1, 1]));
        assert_eq!(kernel["args"]["block"], json!([threads, 1, 1]));
    }
    assert_eq!([0, 1].map(|at| &copies[at]["args"]["bytes"]), [1024, 8]);
    for slice in kernels.iter().chain(&copies) {
        assert_eq!(file.track_name(slice), "main");
        assert!(slice["args"]["untimed"].is_null(), "{slice}");
    }
    let entry = summary.entries().iter().find(|it| it.name() == "affine");
    assert_eq!(entry.map(|it| it.calls()), Some(2));
    assert_eq!(summary.to_string().lines().count(), 4, "{summary}");
    Ok(())
}

fn an_arrow_names_the_buffer_and_the_bytes_that_were_waited_for(
    Rig { context, .. }: &Rig,
) -> Outcome {
    let stream = &timed_stream(context)?;
    let (Kernels { affine, add, .. }, other) = (Kernels::new(context)?, timed_stream(context)?);
    let (mut x, mut y) = (stream.zeros::<u32>(4096)?, other.zeros::<u32>(1024)?);
    affine.launch(stream, 1024, (x.slice_mut(1024..2048)?, 1, 0))?;
    add.launch(&other, 1024, (&mut y, x.slice(..1024)?))?;
    context.synchronize()?;
    stream.set_name("writer");
    other.set_name("reader");
    x.set_name("x");
    let (file, _) = traced(|| {
        let gate = Gate::hold(stream)?;
        affine.launch(stream, 2048, (x.slice_mut(..2048)?, 1, 5))?;
        add.launch(&other, 1024, (&mut y, x.slice(1024..3072)?))?;
        stream.fill(x.slice_mut(2048..)?, 9)?;
        gate.open();
        assert_eq!(other.download(&y)?, [5; 1024]);
        Ok(())
    })?;
    let arrows = file.arrows();
    let told: Vec<_> = (arrows.iter())
        .map(|(name, from, to)| {
            json!([
                name,
                from["name"],
                file.track_name(from),
                to["name"],
                to["args"]["waits"][0]["conflict"]
            ])
        })
        .collect();
    assert_eq!(told.len(), 2, "{told:?}");
    for expected in [
        json!([
            "x[4096..8192]",
            "affine",
            "writer",
            "add",
            "read after write"
        ]),
        json!([
            "x[8192..12288]",
            "add",
            "reader",
            "fill",
            "write after read"
        ]),
    ] {
        assert!(told.contains(&expected), "{told:?}");
    }
    Ok(())
}

fn a_wait_for_an_event_has_an_arrow_and_independent_work_has_none(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let other = context.stream()?;
    let (mut x, mut y) = (stream.zeros::<u32>(16)?, other.zeros::<u32>(32)?);
    context.synchronize()?;
    let (file, _) = traced(|| {
        let gate = Gate::hold(stream)?;
        stream.fill(&mut x, 1)?;
        other.fill(&mut y, 2)?;
        other.wait_for([&stream.record()?])?;
        other.fill(y.slice_mut(..8)?, 3)?;
        gate.open();
        Ok(context.synchronize()?)
    })?;
    let [(name, from, to)] = file.arrows()[..] else {
        panic!("{:?}", file.arrows())
    };
    assert_eq!(name, "event");
    assert_eq!([from, to].map(|it| &it["args"]["bytes"]), [64, 32]);
    Ok(())
}

fn a_name_follows_its_buffer_and_not_its_memory(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let other = context.stream()?;
    stream.zeros::<u32>(100)?.set_name("dropped");
    let unnamed = SharedBuffer::from(stream.zeros::<u32>(100)?);
    let mut grown = stream.growable::<u32>(1 << 22)?;
    stream.resize(&mut grown, 10, 0)?;
    grown.set_name("grown");
    stream.resize(&mut grown, 1 << 20, 0)?;
    let made_in_a_graph = Graph::new(context).run(stream, |stream| {
        stream.zeros::<u32>(100).inspect(|it| it.set_name("result"))
    })?;
    let buffers = [
        unnamed.view(..5)?,
        SharedBuffer::from(made_in_a_graph).view(..5)?,
    ];
    let mut copy = other.zeros::<u32>(5)?;
    context.synchronize()?;
    let (file, _) = traced(|| {
        let gate = Gate::hold(stream)?;
        for buffer in &buffers {
            stream.fill(buffer.as_mut_slice(), 1)?;
            other.copy(&mut copy, buffer)?;
        }
        stream.fill(grown.slice_mut(..5)?, 1)?;
        other.copy(&mut copy, grown.slice(..5)?)?;
        gate.open();
        Ok(context.synchronize()?)
    })?;
    let mut names: Vec<_> = file.arrows().iter().map(|arrow| arrow.0).collect();
    names.sort_unstable();
    assert_eq!(
        names,
        [
            "buffer of 400 bytes[0..20]",
            "grown[0..20]",
            "result[0..20]"
        ]
    );
    Ok(())
}

fn a_thread_shows_its_ranges_and_where_it_blocked(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let mut y = stream.zeros::<u32>(16)?;
    stream.set_name("main");
    let work = || {
        trace::range("outer", || -> Outcome {
            Kernels::new(context)?;
            trace::range(format_args!("layer {}", 3), || stream.fill(&mut y, 1))?;
            stream.fill(&mut y, 2)?;
            Ok(stream.synchronize()?)
        })
    };
    let (file, _) = traced(|| {
        let worker = std::thread::Builder::new().name("worker".into());
        std::thread::scope(|threads| worker.spawn_scoped(threads, work)?.join().unwrap())
    })?;
    assert_eq!(file.names("range"), ["outer", "layer 3"]);
    assert_eq!(file.names("blocked"), ["wait for main"]);
    assert!(file.names("host")[0].starts_with("compile "));
    assert_eq!(file.track_name(file.slices("blocked")[0]), "worker");
    let fills = file.slices("transfer");
    assert_eq!(
        [0, 1].map(|at| &fills[at]["args"]["range"]),
        ["layer 3", "outer"]
    );
    Ok(())
}

fn the_counters_follow_live_and_reserved_memory(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let _earlier = stream.uninit::<u8>(1000)?;
    let (file, _) = traced(|| {
        // The second comes from the stream's cache.
        for _ in 0..2 {
            drop(stream.uninit::<u8>(3 << 20)?);
        }
        Ok(())
    })?;
    let (mut live, more) = (file.counter("live"), 1000 + (3 << 20));
    live.dedup();
    assert!(live.ends_with(&[more, 1000, more, 1000]), "{live:?}");
    let reserved = context.cache_stats().reserved_bytes() as u64;
    assert_eq!(file.counter("reserved").last(), Some(&reserved));
    Ok(())
}

fn names_stay_text(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let name = "\"},{\"ph\":\"X\"\\ \n\0\u{1b}[2J </script> é 🦀 %p";
    let (other, mut y) = (context.stream()?, stream.zeros::<u8>(4)?);
    stream.set_name(name);
    y.set_name(name);
    let (file, _) = traced(|| {
        let gate = Gate::hold(stream)?;
        trace::range(name, || stream.fill(&mut y, 1))?;
        other.fill(&mut y, 2)?;
        gate.open();
        Ok(context.synchronize()?)
    })?;
    let (arrow, from, _) = file.arrows()[0];
    assert_eq!(arrow, format!("{name}[0..4]"));
    assert_eq!([file.track_name(from), file.names("range")[0]], [name; 2]);
    Ok(())
}

fn a_replay_is_shown_and_a_graph_is_drawn(Rig { context, .. }: &Rig) -> Outcome {
    let stream = &timed_stream(context)?;
    let Kernels { add, .. } = Kernels::new(context)?;
    let (mut x, mut y) = (stream.zeros::<u32>(64)?, stream.zeros::<u32>(64)?);
    assert!(!Graph::new(context).to_dot().contains("label"));
    let mut graph = Graph::record(stream, |stream| {
        stream.fill(&mut x, 3)?;
        add.launch(stream, Grid::blocks([2], [32]), (&mut y, &x))
    })?;
    let drawing = r#"digraph {
  node [shape=box];
  0 [label="fill\n256 bytes"];
  1 [label="add\n[2, 1, 1] blocks of [32, 1, 1]"];
  0 -> 1;
}
"#;
    assert_eq!(graph.to_dot(), drawing);
    let (file, _) =
        traced(|| (0..3).try_for_each(|_| Ok(graph.replay(stream, (&mut x, &mut y))?)))?;
    assert_eq!(stream.download(&y)?, [9; 64]);
    assert_eq!(file.names("replay"), ["replay"; 3]);
    assert_eq!(file.slices("replay")[0]["args"]["commands"], 2);
    Ok(())
}

fn work_of_many_threads_is_all_there(Rig { context, .. }: &Rig) -> Outcome {
    let stream = &timed_stream(context)?;
    let (affine, y) = (
        Kernels::new(context)?.affine,
        SharedBuffer::from(stream.zeros::<u32>(1)?),
    );
    let streams = [
        stream.clone(),
        stream.clone(),
        timed_stream(context)?,
        timed_stream(context)?,
    ];
    let (file, summary) = traced(|| {
        std::thread::scope(|threads| {
            for stream in &streams {
                let launch = |_| affine.launch(stream, 1, (y.as_mut_slice(), 1, 1)).unwrap();
                threads.spawn(move || (0..100).for_each(launch));
            }
        });
        Ok(context.synchronize()?)
    })?;
    assert_eq!(stream.download(&y)?, [400]);
    assert_eq!(
        [file.slices("kernel").len(), file.slices("enqueue").len()],
        [400; 2]
    );
    assert_eq!(summary.entries()[0].calls(), 400);
    assert!(
        file.arrows()
            .iter()
            .all(|arrow| arrow.0.ends_with("[0..4]"))
    );
    Ok(())
}

fn a_wait_for_a_command_that_is_being_enqueued_names_that_command(
    Rig { context, .. }: &Rig,
) -> Outcome {
    let (reader, writer) = (&timed_stream(context)?, &timed_stream(context)?);
    let mut copy = reader.zeros::<u32>(1)?;
    let buffers = (0..scaled(2000, 50)).map(|_| reader.zeros::<u32>(1).map(SharedBuffer::from));
    let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
    let step = std::sync::Barrier::new(2);
    let (file, _) = traced(|| {
        buffers.iter().try_for_each(|it| reader.fill(it, 1))?;
        reader.synchronize()?;
        std::thread::scope(|threads| {
            threads.spawn(|| {
                for buffer in &buffers {
                    step.wait();
                    writer.fill(buffer, 2).unwrap();
                }
            });
            for buffer in &buffers {
                step.wait();
                reader.copy(&mut copy, buffer).unwrap();
            }
        });
        Ok(context.synchronize()?)
    })?;
    // The first fills had ended, so each wait is between a copy and a fill.
    let commands = file.slices("transfer");
    assert_eq!(commands.len(), 3 * buffers.len());
    for command in commands {
        let awaited = &command["args"]["waits"][0]["command"];
        assert_ne!(*awaited, command["name"], "{command}");
    }
    Ok(())
}

fn the_summary_counts_calls_that_other_threads_come_between(Rig { stream, .. }: &Rig) -> Outcome {
    let buffers = (0..4).map(|_| stream.zeros::<u32>(1));
    let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
    let (file, summary) = traced(|| {
        std::thread::scope(|threads| {
            for buffer in &buffers {
                let map = move |_| assert_eq!(*stream.map(buffer).unwrap(), [0]);
                threads.spawn(move || (0..200).for_each(map));
            }
        });
        Ok(())
    })?;
    let calls: u64 = summary.entries().iter().map(|it| it.calls()).sum();
    assert_eq!(calls, file.slices("enqueue").len() as u64, "{summary}");
    Ok(())
}

fn a_loan_is_a_group_of_the_commands_inside_it(Rig { stream, device, .. }: &Rig) -> Outcome {
    let (lent, mut y) = (stream.zeros::<u32>(1)?, stream.zeros::<u32>(1)?);
    stream.set_name("main");
    let (file, summary) = traced(|| match device.api() {
        gpu_safe::Api::Cuda => Ok(stream.cuda_lend((&lent,), |_| stream.fill(&mut y, 1))??),
        _ => Ok(stream.opencl_lend((&lent,), |_| stream.fill(&mut y, 1))??),
    })?;
    assert_eq!(file.names("library"), ["another library"]);
    assert_eq!(file.track_name(file.slices("library")[0]), "main (groups)");
    assert!(matches!(summary.entries(), [only] if only.name() == "fill"));
    Ok(())
}
