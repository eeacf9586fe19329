//! Public and private paths.

use super::{breaks, edited, passes};
use crate::paths::shorten;

#[test]
fn private_modules_may_move() {
    passes(&[("args::Lower", "args::lower::Lower")]);
    passes(&[("memory::buffer::", "memory::buffer::owned::")]);
    passes(&[("records_1", "records_2")]);
}

#[test]
fn a_private_module_may_have_a_public_functions_name() {
    passes(&[("memory::buffer::", "scope::")]);
}

#[test]
fn a_public_path_may_not_move() {
    breaks(
        &[("gpu_safe::Side", "gpu_safe::ops::Side")],
        "removed or changed",
    );
    breaks(
        &[("gpu_sys::cuda::value", "gpu_sys::opencl::value")],
        "removed or changed",
    );
}

#[test]
fn types_of_one_name_are_told_apart() {
    breaks(&[("cuda::generated", "opencl::generated")], "cuda_handle");
}

#[test]
fn a_private_type_does_not_pass_for_a_public_one_of_its_name() {
    breaks(
        &[("Float: gpu_safe::Number", "Float: gpu_safe::ops::Number")],
        "removed or changed",
    );
}

#[test]
fn two_private_bounds_may_not_share_a_name() {
    assert!(shorten(&edited(&[("loans::Loan", "loans::Lower")])).is_err());
}

#[test]
fn a_shortened_listing_is_the_same_after_private_moves() {
    let short = shorten(&edited(&[])).unwrap();
    assert!(short["gpu-safe"].contains("impl<T> private::Lower for &gpu_safe::Buffer<T>\n"));
    assert!(short["gpu-safe"].contains("-> gpu_sys::cuda::dim\n"));
    let moved = edited(&[("kernel::args", "zone"), ("records_1", "records_2")]);
    assert_eq!(shorten(&moved).unwrap(), short);
    assert_eq!(shorten(&short).unwrap(), short);
}

#[test]
fn a_type_may_gain_a_second_path_and_keep_the_first() {
    let moved = (
        "gpu_safe::Side::Left",
        "gpu_safe::A::Left\npub enum gpu_safe::A",
    );
    breaks(&[moved], "removed or changed");
    let noted = (
        "pub mod gpu_safe\n",
        "pub mod gpu_safe\n# gpu_safe::Side is also gpu_safe::A\n",
    );
    passes(&[moved, noted]);
    breaks(
        &[moved, noted, ("pub enum gpu_safe::Side\n", "")],
        "removed or changed",
    );
}
