//! Sealed and unsealed traits.

use super::{adding_breaks, adding_passes, breaks, passes};

#[test]
fn an_unsealed_trait_may_not_gain_a_required_item() {
    adding_breaks(
        "Hook::before",
        "pub fn gpu_safe::Hook::during(&self)",
        "requires `during`",
    );
    adding_breaks(
        "Hook::before",
        "pub type gpu_safe::Hook::Output",
        "requires `Output`",
    );
    breaks(&[(" // has a default", "")], "requires `after`");
}

#[test]
fn an_unsealed_trait_may_gain_a_default() {
    adding_passes(
        "Hook::before",
        "pub fn gpu_safe::Hook::during(&self) // has a default",
    );
    passes(&[("before(&self)", "before(&self) // has a default")]);
}

#[test]
fn an_unsealed_trait_may_not_gain_a_supertrait() {
    breaks(
        &[(
            "trait gpu_safe::Hook",
            "trait gpu_safe::Hook: core::marker::Send",
        )],
        "removed or changed",
    );
    breaks(
        &[(
            "trait gpu_safe::Hook",
            "trait gpu_safe::Hook: gpu_safe::ops::Sealed",
        )],
        "was not sealed",
    );
}

#[test]
fn an_unsealed_trait_may_not_gain_a_blanket_impl() {
    adding_passes("Hook::after", "impl gpu_safe::Hook for gpu_safe::Side");
    adding_breaks("Hook::after", "impl<T> gpu_safe::Hook for &T", "blanket");
}

#[test]
fn a_sealed_trait_may_gain_a_required_item() {
    adding_passes(
        "trait gpu_safe::Number",
        "pub fn gpu_safe::Number::zero() -> Self",
    );
    adding_passes(
        "trait gpu_safe::Float",
        "pub fn gpu_safe::Float::nan() -> Self",
    );
}

#[test]
fn a_trait_may_not_lose_a_public_supertrait() {
    breaks(&[("core::marker::Copy + ", "")], "removed or changed");
}

#[test]
fn a_trait_may_not_lose_a_private_supertrait_that_is_a_bound() {
    breaks(
        &[(
            "Arg: gpu_safe::kernel::args::Lower",
            "Arg: gpu_safe::ops::Sealed",
        )],
        "no longer implies",
    );
}

#[test]
fn a_supertrait_that_only_seals_may_change() {
    passes(&[("ops::Sealed", "ops::Element + gpu_safe::ops::Named")]);
}

#[test]
fn private_bounds_may_be_renamed() {
    passes(&[
        ("args::Lower", "args::Encode"),
        ("loans::Loan ", "loans::Lend "),
        ("loans::Loan>", "loans::Lend>"),
    ]);
}

#[test]
fn a_type_may_not_stop_meeting_a_private_bound() {
    breaks(
        &[("impl gpu_safe::kernel::args::Lower for u8\n", "")],
        "for u8",
    );
}

#[test]
fn a_rename_hides_no_break() {
    breaks(
        &[
            ("args::Lower for u8", "loans::Loan for u8"),
            ("args::Lower", "args::Encode"),
        ],
        "for u8",
    );
    breaks(
        &[(
            "<T: gpu_safe::kernel::args::Lower>",
            "<T: gpu_safe::kernel::args::Encode>",
        )],
        "now needs T: private::Encode",
    );
}

#[test]
fn a_bound_may_give_way_to_one_that_a_blanket_impl_derives_from_it() {
    let looser = (
        "impl<T: core::marker::Copy> gpu_safe::Buffer<T>",
        "impl<T: gpu_safe::Wide> gpu_safe::Buffer<T>",
    );
    let with = |bound: &str| {
        format!(
            "pub trait gpu_safe::Wide\nimpl<A: {bound}> gpu_safe::Wide for A\npub trait gpu_safe::Hook\n"
        )
    };
    passes(&[
        looser,
        ("pub trait gpu_safe::Hook\n", &with("core::marker::Copy")),
    ]);
    breaks(
        &[
            looser,
            ("pub trait gpu_safe::Hook\n", &with("core::marker::Send")),
        ],
        "now needs",
    );
}
