//! Every operation and type against the host.

use fastrand::Rng;
use gpu_safe::{Feature, ReduceOp, Stream};
use gpu_test::{Outcome, Rig, cases, scaled};
use half::{bf16, f16};

use crate::reduction_model::{Model, assert_same};

cases! {
    integers_match_the_host_at_any_length_and_offset,
    floats_match_the_host_at_any_length_and_offset,
    doubles_match_the_host_at_any_length_and_offset,
    every_pair_of_bytes_and_every_half_matches_the_host,
    nan_wins_and_zeros_keep_their_signs_wherever_they_are,
    halves_are_accumulated_in_f32,
    a_long_sum_is_as_accurate_as_a_tree,
    a_sum_has_the_same_bits_on_every_run_and_at_every_offset,
}

fn seeded() -> Rng {
    Rng::with_seed(
        std::env::var("GPU_SAFE_TEST_SEED").map_or(1, |seed| seed.parse().expect("a number")),
    )
}

/// Empty, all edges, around the first vectors, and many blocks.
fn length<T>(round: usize, rng: &mut Rng) -> usize {
    let bytes = match round % 16 {
        0 if round == 0 => 0,
        0 => rng.usize(17_000..70_000),
        1..4 => rng.usize(..40),
        4..12 => rng.usize(240..720),
        _ => rng.usize(720..9000),
    };
    bytes / size_of::<T>()
}

/// All of the buffer is compared, so the elements around the slice are guards.
fn check_into<T: Model>(
    stream: &Stream,
    op: ReduceOp,
    dst: &[T],
    dst_at: usize,
    src: &[T],
    src_at: usize,
) -> Outcome {
    let (mut to, from, mut expected) = (stream.upload(dst)?, stream.upload(src)?, dst.to_vec());
    let len = src.len() - src_at;
    stream.reduce_into(
        op,
        to.slice_mut(dst_at..dst_at + len)?,
        from.slice(src_at..)?,
    )?;
    expected[dst_at..]
        .iter_mut()
        .zip(&src[src_at..])
        .for_each(|(a, b)| *a = a.combine(op, *b));
    assert_same(
        &stream.download(&to)?,
        &expected,
        format_args!("{op:?} of {len} from {src_at} into {dst_at}"),
    );
    Ok(())
}

fn check_type<T: Model>(stream: &Stream) -> Outcome {
    let rng = &mut seeded();
    let any = |len: usize, rng: &mut Rng| (0..len).map(|_| T::any(rng)).collect::<Vec<_>>();
    for &op in T::OPS {
        for round in (0..33).step_by(scaled(1, 15)) {
            // Sources end with their buffers, where a memory checker sees a read that goes too far.
            let (len, dst_at, src_at) = (
                length::<T>(round, rng),
                rng.usize(..140) * (round % 3).min(1),
                round % 17,
            );
            check_into(
                stream,
                op,
                &any(dst_at + len + round % 5 * 4, rng),
                dst_at,
                &any(src_at + len, rng),
                src_at,
            )?;

            let (elements, value) = T::exact_case(op, len, rng);
            let all =
                stream.upload(&[any(src_at, rng), elements, any(round % 2 * 20, rng)].concat())?;
            let found = stream.reduce(op, all.slice(src_at..src_at + len)?)?;
            assert_same(
                &[found],
                &[value],
                format_args!("{op:?} of {len} from {src_at}"),
            );
        }
    }
    Ok(())
}

fn integers_match_the_host_at_any_length_and_offset(Rig { stream, .. }: &Rig) -> Outcome {
    let signed = [
        check_type::<i8>,
        check_type::<i16>,
        check_type::<i32>,
        check_type::<i64>,
    ];
    let unsigned = [
        check_type::<u8>,
        check_type::<u16>,
        check_type::<u32>,
        check_type::<u64>,
    ];
    signed
        .iter()
        .chain(&unsigned)
        .step_by(scaled(1, 3))
        .try_for_each(|check| check(stream))
}

fn floats_match_the_host_at_any_length_and_offset(Rig { stream, .. }: &Rig) -> Outcome {
    [check_type::<f32>, check_type::<f16>, check_type::<bf16>]
        .iter()
        .try_for_each(|check| check(stream))
}

fn doubles_match_the_host_at_any_length_and_offset(rig: &Rig) -> Outcome {
    rig.needs(Feature::F64)?;
    check_type::<f64>(&rig.stream)?;
    check_special_values::<f64>(&rig.stream, |value| value.into())
}

fn every_pair_of_bytes_and_every_half_matches_the_host(Rig { stream, .. }: &Rig) -> Outcome {
    fn check<T: Model>(stream: &Stream, dst: &[T], src: &[T]) -> Outcome {
        T::OPS
            .iter()
            .try_for_each(|op| check_into(stream, *op, dst, 0, src, 0))
    }
    fn check_halves<T: Model>(stream: &Stream, all: &[u16]) -> Outcome {
        let mut rng = seeded();
        let partners: Vec<T> = all.iter().map(|_| T::any(&mut rng)).collect();
        check(stream, bytemuck::cast_slice(all), &partners)
    }
    let all: Vec<u16> = (0..=u16::MAX).step_by(scaled(1, 61)).collect();
    let (a, b): (Vec<u8>, Vec<u8>) = all.iter().map(|pair| pair.to_le_bytes().into()).unzip();
    check(stream, &a, &b)?;
    check::<i8>(stream, bytemuck::cast_slice(&a), bytemuck::cast_slice(&b))?;
    check_halves::<f16>(stream, &all)?;
    check_halves::<bf16>(stream, &all)
}

fn check_special_values<T: Model>(stream: &Stream, make: fn(f32) -> T) -> Outcome {
    use ReduceOp::{Max, Min, Product, Sum};
    let len = scaled(20_001, 301);
    let nan = make(f32::NAN).combine(Sum, make(0.0));
    // An operation, all elements but one, that one, and the result.
    let table = [
        (Min, f32::NEG_INFINITY, f32::NAN, nan),
        (Min, 1.0, -f32::NAN, nan),
        (Max, f32::INFINITY, -f32::NAN, nan),
        (Max, 1.0, f32::NAN, nan),
        (Sum, f32::INFINITY, f32::NEG_INFINITY, nan),
        (Product, 1.0, -f32::NAN, nan),
        (Min, 0.0, -0.0, make(-0.0)),
        (Max, -0.0, 0.0, make(0.0)),
        (Sum, -0.0, -0.0, make(-0.0)),
        (Sum, -0.0, 0.0, make(0.0)),
    ];
    for (op, usual, odd, expected) in table {
        for at in [0, 100, 101, len / 2, len - 1] {
            let mut elements = stream.init_fill(stream.uninit(len)?, make(usual))?;
            stream.write(elements.slice_mut(at..=at)?, &[make(odd)])?;
            assert_same(
                &[stream.reduce(op, &elements)?],
                &[expected],
                (op, usual, odd, at),
            );
        }
    }
    Ok(())
}

fn nan_wins_and_zeros_keep_their_signs_wherever_they_are(Rig { stream, .. }: &Rig) -> Outcome {
    check_special_values(stream, |value| value)?;
    check_special_values(stream, f16::from_f32)?;
    check_special_values(stream, bf16::from_f32)
}

fn halves_are_accumulated_in_f32(Rig { stream, .. }: &Rig) -> Outcome {
    // Any two of the first half overflow an f16, and so does every block's share of them.
    let elements = [
        vec![f16::MAX; 128],
        vec![f16::ONE; 40_000],
        vec![f16::MIN; 128],
    ]
    .concat();
    assert_eq!(
        stream.reduce(ReduceOp::Sum, &stream.upload(&elements)?)?,
        f16::from_f32(40_000.0)
    );
    // A bf16 has eight digits, so it would lose each one beside 4096.
    let elements = [
        [4096.0, 1.0].repeat(2048),
        [-4096.0, 1.0].repeat(2048),
        vec![0.0; 40_000],
    ]
    .concat();
    let elements: Vec<_> = elements.into_iter().map(bf16::from_f32).collect();
    assert_eq!(
        stream.reduce(ReduceOp::Sum, &stream.upload(&elements)?)?,
        bf16::from_f32(4096.0)
    );
    Ok(())
}

fn a_long_sum_is_as_accurate_as_a_tree(Rig { stream, .. }: &Rig) -> Outcome {
    // More than one round for each block. One by one, this sum would be far off.
    let len = scaled(40 << 20, 1 << 17) + 3;
    let sum = stream.reduce(
        ReduceOp::Sum,
        &stream.init_fill(stream.uninit(len)?, 0.1f32)?,
    )?;
    let exact = f64::from(0.1f32) * len as f64;
    assert!(
        (f64::from(sum) / exact - 1.0).abs() < 1e-6,
        "{sum} is not {exact}"
    );
    Ok(())
}

fn a_sum_has_the_same_bits_on_every_run_and_at_every_offset(
    Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    let mut rng = seeded();
    let elements: Vec<f32> = (0..scaled(300_007, 20_011))
        .map(|_| (rng.f32() - 0.5) * 2f32.powi(rng.i32(-8..8)))
        .collect();
    let (len, mut room) = (elements.len(), stream.zeros::<f32>(elements.len() + 40)?);
    let first = stream.reduce(ReduceOp::Sum, &stream.upload(&elements)?)?;
    let backwards: Vec<_> = elements.iter().rev().copied().collect();
    assert_ne!(
        stream.reduce(ReduceOp::Sum, &stream.upload(&backwards)?)?,
        first,
        "the order must matter to this data"
    );
    for at in [0, 0, 1, 2, 3, 4, 33] {
        stream.write(room.slice_mut(at..at + len)?, &elements)?;
        assert_same(
            &[context
                .stream()?
                .reduce(ReduceOp::Sum, room.slice(at..at + len)?)?],
            &[first],
            at,
        );
    }
    Ok(())
}
