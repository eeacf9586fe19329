//! What one launch costs the host.

use gpu_safe::{Buffer, In, Module, Out, SharedBuffer};

use super::Bench;
use crate::Result;
use crate::chain::{Chain, LAUNCHES, Operands, raw_turns};
use crate::client::{Client, Driver, Peer, Raw};
use crate::kernels::{Tiny, one_block};
use crate::race::{Race, Round};
use crate::report::{Figure, Measure, Table};

const TARGET: Measure = Measure::Cost(Some(1.05));
const SLICE_TARGET: Measure = Measure::Cost(Some(1.1));
/// Where aligned slices start, in elements. It is aligned for a sub-buffer on any OpenCL device.
const SLICE_START: usize = 1024;

pub(super) fn run<D: Driver>(bench: &Bench<'_>, tables: &mut Vec<Table>) -> Result<()> {
    let (stream, module) = (&bench.context.stream()?, &bench.module);
    let (driver, peer) = (D::Raw::on(stream)?, D::Peer::open(bench.device())?);
    let default_peer = D::Peer::open_default(bench.device())?;
    let function = &module.function(Tiny::Plain.name())?;
    // SAFETY: this kernel compares its index with all three lengths.
    let kernel =
        &unsafe { module.kernel::<(Out<u32>, In<u32>, In<u32>, u32)>(Tiny::Within.name()) }?;

    let whole =
        Chain::new(stream, Tiny::Plain, 0)?.turns(LAUNCHES, |Operands { out, a, b }, scalars| {
            for k in scalars {
                // SAFETY: a chain's buffers have an element for each thread of one block.
                unsafe { function.launch(stream, one_block(), (&mut *out, &*a, &*b, k)) }?;
            }
            Ok(())
        });
    let slices_from = |start: usize| -> Result<_> {
        let chain = Chain::new(stream, Tiny::Plain, start)?;
        Ok(
            chain.turns(LAUNCHES, move |Operands { out, a, b }, scalars| {
                for k in scalars {
                    let arguments = (
                        out.slice_mut(start..)?,
                        a.slice(start..)?,
                        b.slice(start..)?,
                        k,
                    );
                    // SAFETY: past its offset, a chain's buffers have an element for each thread of one block.
                    unsafe { function.launch(stream, one_block(), arguments) }?;
                }
                Ok(())
            }),
        )
    };
    let shared =
        Chain::new(stream, Tiny::Plain, 0)?.turns(LAUNCHES, |Operands { out, a, b }, scalars| {
            let share = |buffer: &mut Buffer<u32>| {
                stream
                    .zeros(0)
                    .map(|empty| SharedBuffer::from(std::mem::replace(buffer, empty)))
            };
            let all = [share(out)?, share(a)?, share(b)?];
            for k in scalars {
                // SAFETY: a chain's buffers have an element for each thread of one block.
                unsafe {
                    function.launch(
                        stream,
                        one_block(),
                        (all[0].as_mut_slice(), &all[1], &all[2], k),
                    )
                }?;
            }
            for (buffer, shared) in [out, a, b].into_iter().zip(all) {
                *buffer = shared.into_buffer()?;
            }
            Ok(())
        });
    let typed =
        Chain::new(stream, Tiny::Within, 0)?.turns(LAUNCHES, |Operands { out, a, b }, scalars| {
            for k in scalars {
                kernel.launch(stream, one_block(), (&mut *out, &*a, &*b, k))?;
            }
            Ok(())
        });

    let mut race = Race::default();
    let raw = race.add("raw", raw_turns(&driver, module, Tiny::Plain)?);
    let control = race.add(
        "raw again (noise control)",
        raw_turns(&driver, module, Tiny::Plain)?,
    );
    let whole = race.add("Function::launch", whole);
    let sliced = race.add("Function::launch, slices", slices_from(SLICE_START)?);
    let unaligned = race.add("Function::launch, unaligned slices", slices_from(1)?);
    let shared = race.add("Function::launch, shared buffers", shared);
    let raw_within = race.add(
        "raw with lengths",
        raw_turns(&driver, module, Tiny::Within)?,
    );
    let typed = race.add("Kernel::launch", typed);
    let mut peers = vec![race.add(D::Peer::NAME, peer_turns(&peer, module)?)];
    if let Some(peer) = &default_peer {
        peers.push(race.add(
            format!("{}, default stream", D::Peer::NAME),
            peer_turns(peer, module)?,
        ));
    }
    let times = race.run(bench.plan(31, 2.5))?;

    let compared =
        |at: usize, base: usize, measure| Figure::new(&times[at]).against(&times[base], measure);
    let mut figures = vec![
        Figure::new(&times[raw]),
        compared(control, raw, Measure::Cost(None)),
        compared(whole, raw, TARGET),
        compared(sliced, raw, SLICE_TARGET),
        compared(unaligned, raw, SLICE_TARGET),
        compared(shared, raw, SLICE_TARGET),
        compared(raw_within, raw, Measure::Cost(None)),
        compared(typed, raw_within, TARGET),
    ];
    figures.extend(
        peers
            .into_iter()
            .map(|peer| compared(peer, raw, Measure::Cost(None))),
    );
    tables.push(
        Table::new(format!(
            "Three buffers and a scalar, {LAUNCHES} in a row, drained."
        ))
        .with("per launch", figures),
    );
    Ok(())
}

fn peer_turns<'a, P: Peer>(
    peer: &'a P,
    module: &Module,
) -> Result<impl FnMut(Round) -> Result<f64> + use<'a, P>> {
    let kernel = peer.kernel(module, Tiny::Plain.name())?;
    Ok(
        Chain::new(peer, Tiny::Plain, 0)?.turns(LAUNCHES, move |operands, mut scalars| {
            // SAFETY: this is the plain kernel, and a chain's buffers have `BLOCK` elements.
            scalars.try_for_each(|k| unsafe { peer.launch(&kernel, operands, k) })
        }),
    )
}
