//! Two processes that take turns on one buffer. This one adds 1, and its child doubles.

#[cfg(target_os = "linux")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    linux::run()
}

#[cfg(not(target_os = "linux"))]
fn main() {
    println!("skipped: processes share buffers only on Linux");
}

#[cfg(target_os = "linux")]
mod linux {
    use std::error::Error;
    use std::io;
    use std::os::fd::AsFd;
    use std::process::Command;
    use std::time::Duration;

    use gpu_safe::cuda::ipc::{IpcEvent, IpcMemory};
    use gpu_safe::{Buffer, Context, Feature, ReduceOp, Stream};

    const LEN: usize = 1 << 20;
    const ROUNDS: u64 = 5;
    const LIMIT: Duration = Duration::from_secs(60);

    pub(super) fn run() -> Result<(), Box<dyn Error>> {
        let stream = Context::global()?.stream()?;
        let device = stream.context().device();
        if !device.supports(Feature::Ipc) {
            println!("skipped: {device} can't share buffers between processes");
            return Ok(());
        }
        match std::env::args().nth(1) {
            None => parent(&stream),
            Some(_) => child(&stream),
        }
    }

    fn parent(stream: &Stream) -> Result<(), Box<dyn Error>> {
        let (mut numbers, ones) = (
            IpcMemory::exportable_zeros::<u32>(stream, LEN)?,
            stream.upload(&vec![1; LEN])?,
        );
        let turn = IpcEvent::new(stream.context())?;
        // SAFETY: each process uses the memory only on its own turns.
        let (memory, _) = unsafe { IpcMemory::export(stream, &mut numbers)? }.into_parts();
        // The simplest way to give a child two descriptors is as its standard input and output.
        let mut child = Command::new(std::env::current_exe()?)
            .arg("child")
            .stdin(memory)
            .stdout(turn.export()?)
            .spawn()?;

        // None of this blocks: the streams wait for each other.
        for round in 0..ROUNDS {
            stream.reduce_into(ReduceOp::Sum, &mut numbers, &ones)?;
            turn.signal(stream, 2 * round + 1, (&mut numbers,))?;
            turn.wait(stream, 2 * round + 2, LIMIT, (&mut numbers,))?;
        }
        let last = stream.get(&numbers, LEN - 1)?;
        assert!(child.wait()?.success());
        assert_eq!(last, (0..ROUNDS).fold(0, |value, _| (value + 1) * 2));
        println!("after {ROUNDS} rounds each element is {last}");
        Ok(())
    }

    fn child(stream: &Stream) -> Result<(), Box<dyn Error>> {
        let memory = IpcMemory::from_parts(
            io::stdin().as_fd().try_clone_to_owned()?,
            LEN * size_of::<u32>(),
        );
        // SAFETY: the parent exported so many elements, and uses them only on its own turns.
        let mut numbers: Buffer<u32> = unsafe { memory.import(stream.context())? };
        let turn = IpcEvent::import(stream.context(), io::stdout().as_fd().try_clone_to_owned()?)?;
        let twos = stream.upload(&vec![2; LEN])?;
        for round in 0..ROUNDS {
            turn.wait(stream, 2 * round + 1, LIMIT, (&mut numbers,))?;
            stream.reduce_into(ReduceOp::Product, &mut numbers, &twos)?;
            turn.signal(stream, 2 * round + 2, (&mut numbers,))?;
        }
        Ok(stream.synchronize()?)
    }
}
