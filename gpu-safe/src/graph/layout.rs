//! Where a recording's temporaries go, and the edges between its commands.

use std::ops::Range;

use super::edges::{Dependencies, Predecessors, RegionUse};
use super::packing::{self, Lifetime};
use crate::device::Device;
use crate::error::{Result, error};

/// Every block is aligned at least this much, so a temporary is too.
const MIN_ALIGNMENT: usize = 512;
const MAX_ALIGNMENT: usize = 64 << 10;
/// Fills and CLBlast count offsets in an `int`.
const MAX_OPENCL_OFFSET: usize = i32::MAX as usize;
/// Temporaries may always take this much, if that lets their commands run side by side.
const ALLOWANCE_FOR_BRANCHES: usize = 4 << 20;
/// And this much, if that spares sub-buffers.
const ALLOWANCE_FOR_WHOLE_BLOCKS: usize = 64 << 10;

/// All that a layout depends on, apart from the device.
#[derive(Default, PartialEq)]
pub(super) struct Shape {
    /// Those of all commands, in order.
    pub(super) uses: Vec<RegionUse>,
    pub(super) commands: Vec<CommandShape>,
    /// For each region, if it is a temporary that has no memory.
    pub(super) unplaced: Vec<Option<Unplaced>>,
    /// The most bytes of those temporaries that the user had at once.
    pub(super) live_peak_bytes: usize,
    /// Whether a rectangle is copied between one of them and another or an image.
    pub(super) copies_rectangles: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Unplaced {
    pub(super) bytes: usize,
    /// One more than the last command that may use it without naming it, or zero. That is a
    /// barrier.
    pub(super) live_until: usize,
}

#[derive(PartialEq)]
pub(super) struct CommandShape {
    /// Indices in [`Shape::uses`].
    pub(super) uses: Range<usize>,
    /// It keeps its place among all other commands.
    pub(super) is_barrier: bool,
}

/// What a layout needs to know of a device.
#[derive(Clone, Copy)]
pub(super) struct Target {
    alignment: usize,
    /// Without flat addresses, the largest block that can hold several temporaries at once.
    max_shared_block_bytes: usize,
    /// Part of a block costs a kernel no more than a whole one.
    has_flat_addresses: bool,
}

/// A byte offset in one of the graph's scratch blocks.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) block: usize,
    pub(super) offset: usize,
}

pub(super) struct Layout {
    pub(super) shape: Shape,
    pub(super) block_bytes: Vec<usize>,
    /// For each region, if it is a temporary that a command uses.
    pub(super) positions: Vec<Option<Position>>,
    pub(super) edges: Vec<Predecessors>,
}

/// The temporaries that commands use, in order of their first use.
#[derive(Default)]
struct Temporaries {
    regions: Vec<usize>,
    lifetimes: Vec<Lifetime>,
    /// The commands that use each.
    users: Vec<Vec<usize>>,
}

impl Target {
    pub(super) fn of(device: &Device) -> Self {
        let (limits, has_flat_addresses) = (device.limits(), device.info().has_flat_addresses);
        // NVIDIA's OpenCL has no alignment at which a kernel can be given part of a block.
        let alignment = Some(limits.argument_alignment()).filter(|bytes| *bytes <= MAX_ALIGNMENT);
        Self {
            alignment: alignment.unwrap_or(0).max(MIN_ALIGNMENT),
            max_shared_block_bytes: alignment
                .map_or(0, |_| limits.max_allocation_bytes().min(MAX_OPENCL_OFFSET)),
            has_flat_addresses,
        }
    }
}

impl Shape {
    fn temporaries(&self, alignment: usize) -> Result<Temporaries> {
        let (mut all, mut total) = (Temporaries::default(), 0usize);
        let mut indices = vec![None; self.unplaced.len()];
        for (command, shape) in self.commands.iter().enumerate() {
            for RegionUse { region, .. } in &self.uses[shape.uses.clone()] {
                let Some(unplaced) = self.unplaced[*region] else {
                    continue;
                };
                let bytes = unplaced.bytes.next_multiple_of(alignment);
                let at = *indices[*region].get_or_insert(all.regions.len());
                if at == all.regions.len() {
                    total = total.checked_add(bytes).ok_or_else(|| {
                        error!(
                            OutOfMemory,
                            "a graph's temporaries add up to more than any memory holds"
                        )
                    })?;
                    all.regions.push(*region);
                    all.users.push(Vec::new());
                    all.lifetimes.push(Lifetime {
                        bytes,
                        first: command,
                        last: command,
                    });
                }
                all.users[at].push(command);
                all.lifetimes[at].last = command.max(unplaced.live_until.saturating_sub(1));
            }
        }
        Ok(all)
    }

    /// The order that the commands need, if each temporary is at its position or, with none, shares
    /// its memory with nothing.
    fn dependencies(&self, positions: &[Option<Position>]) -> Dependencies {
        let relocate = |used: &RegionUse| match positions.get(used.region) {
            Some(Some(Position { block, offset })) => RegionUse {
                region: self.unplaced.len() + block,
                range: offset + used.range.start..offset + used.range.end,
                write: used.write,
            },
            _ => used.clone(),
        };
        let mut dependencies = Dependencies::default();
        for command in &self.commands {
            if command.is_barrier {
                dependencies.add_barrier();
            } else {
                dependencies.add(self.uses[command.uses.clone()].iter().map(relocate));
            }
        }
        dependencies
    }

    /// A position for each temporary, and the size of each block.
    fn pack(&self, all: &Temporaries, target: Target) -> (Vec<Position>, Vec<usize>) {
        let needed = packing::peak(&all.lifetimes).max(self.live_peak_bytes);
        let in_one_block = |(offsets, total): packing::Packing<usize>| {
            let position = |offset| Position { block: 0, offset };
            (offsets.into_iter().map(position).collect(), vec![total])
        };

        if !target.has_flat_addresses {
            let (slots, sizes) = packing::into_slots(&all.lifetimes, |_, _| true);
            // Blocks are rounded up, and get a margin when they grow.
            let allowed = needed
                .saturating_add(needed / 16)
                .max(ALLOWANCE_FOR_WHOLE_BLOCKS);
            // OpenCL can't copy every rectangle within one buffer, nor between an image and any
            // offset.
            if sizes.iter().sum::<usize>() > allowed && !self.copies_rectangles {
                let packed = packing::into_offsets(&all.lifetimes);
                if packed.1 <= target.max_shared_block_bytes {
                    return in_one_block(packed);
                }
            }
            let position = |block| Position { block, offset: 0 };
            return (slots.into_iter().map(position).collect(), sizes);
        }

        if self.commands.iter().any(|command| !command.is_barrier) {
            let order = self.dependencies(&[]);
            let allowed = needed
                .saturating_add(needed / 5)
                .max(ALLOWANCE_FOR_BRANCHES);
            // A temporary reuses memory only after commands that one of its users waits for anyway.
            // The first user that waits for anything is tried first. With the last one, branches
            // that meet there may have to take turns.
            let first_waiting: Vec<usize> = (all.users.iter().zip(&all.lifetimes))
                .map(|(users, lifetime)| {
                    users
                        .iter()
                        .copied()
                        .find(|user| order.has_predecessors(*user))
                        .unwrap_or(lifetime.last)
                })
                .collect();
            let last = all.lifetimes.iter().map(|lifetime| lifetime.last).collect();
            for waiters in [first_waiting, last] {
                let (slots, sizes) = packing::into_slots(&all.lifetimes, |ended, new| {
                    let is_awaited = |user: &usize| order.is_ordered(*user, waiters[new]);
                    all.users[ended].iter().rev().all(is_awaited)
                });
                let (mut starts, mut total) = (Vec::new(), 0);
                for size in sizes {
                    starts.push(total);
                    total += size;
                }
                if total <= allowed {
                    return in_one_block((slots.iter().map(|slot| starts[*slot]).collect(), total));
                }
            }
        }
        in_one_block(packing::into_offsets(&all.lifetimes))
    }
}

impl Layout {
    pub(super) fn new(shape: Shape, target: Target) -> Result<Self> {
        let temporaries = shape.temporaries(target.alignment)?;
        let (mut positions, mut block_bytes) = (vec![None; shape.unplaced.len()], vec![]);
        if !temporaries.regions.is_empty() {
            let packed;
            (packed, block_bytes) = shape.pack(&temporaries, target);
            for (region, position) in temporaries.regions.iter().zip(packed) {
                positions[*region] = Some(position);
            }
        }
        Ok(Self {
            edges: shape.dependencies(&positions).into_edges(),
            shape,
            block_bytes,
            positions,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TARGET: Target = Target {
        alignment: 512,
        max_shared_block_bytes: 0,
        has_flat_addresses: true,
    };

    /// Eight chains, one after the other. Each step fills a temporary and adds it to the chain's
    /// own buffer.
    fn chains(bytes: usize) -> Shape {
        let mut shape = Shape {
            unplaced: vec![None; 8],
            ..Shape::default()
        };
        for chain in (0..8).flat_map(|chain| [chain; 50]) {
            let temporary = shape.unplaced.len();
            shape.unplaced.push(Some(Unplaced {
                bytes,
                live_until: 0,
            }));
            for uses in [
                &[(temporary, true)][..],
                &[(temporary, false), (chain, true)],
            ] {
                let start = shape.uses.len();
                shape
                    .uses
                    .extend(uses.iter().map(|&(region, write)| RegionUse {
                        region,
                        range: 0..bytes,
                        write,
                    }));
                shape.commands.push(CommandShape {
                    uses: start..shape.uses.len(),
                    is_barrier: false,
                });
            }
        }
        shape
    }

    #[test]
    fn reusing_temporaries_does_not_join_independent_chains() {
        let layout = Layout::new(chains(256 << 10), TARGET).unwrap();
        assert_eq!(layout.block_bytes, [8 * (256 << 10)]);
        for (command, predecessors) in layout.edges.iter().enumerate() {
            assert!(
                predecessors
                    .iter()
                    .all(|other| other / 100 == command / 100)
            );
        }
    }

    #[test]
    fn branches_that_are_temporaries_stay_apart_until_they_meet() {
        let mut shape = chains(4096);
        shape.unplaced[..8].fill(Some(Unplaced {
            bytes: 4096,
            live_until: 0,
        }));
        let start = shape.uses.len();
        shape.uses.extend((0..8).map(|region| RegionUse {
            region,
            range: 0..4096,
            write: false,
        }));
        shape.commands.push(CommandShape {
            uses: start..start + 8,
            is_barrier: false,
        });
        let layout = Layout::new(shape, TARGET).unwrap();
        for (command, predecessors) in layout.edges[..800].iter().enumerate() {
            assert!(
                predecessors
                    .iter()
                    .all(|other| other / 100 == command / 100)
            );
        }
    }

    #[test]
    fn large_temporaries_are_held_to_their_peak() {
        let layout = Layout::new(chains(64 << 20), TARGET).unwrap();
        assert_eq!(layout.block_bytes, [64 << 20]);
        assert!((1..800).all(|command| layout.edges[command][..] == [command - 1]));
    }
}
