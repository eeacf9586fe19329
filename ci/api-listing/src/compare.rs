//! Finds the differences between two versions' listings that could stop a user's program compiling.

use std::collections::BTreeSet;

use crate::bounds::Impl;
use crate::items::{Api, Item};
use crate::syntax::leading_path;
use crate::{Listings, Result, paths, renames, second_paths};

/// One message for each way in which `current` breaks `release`.
pub fn breaks(release: &Listings, current: &Listings) -> Result<Vec<String>> {
    let current = paths::shorten(current)?;
    let mut breaks = Vec::new();
    for (package, old_text) in paths::shorten(release)? {
        let Some(new_text) = current.get(&package) else {
            breaks.push(format!("{package}: the crate has no listing"));
            continue;
        };
        let old_text = renames::follow(&old_text, new_text);
        let parse = |text| Api::parse(&second_paths::follow(text, new_text));
        let (old, new) = (parse(&old_text)?, parse(new_text)?);
        let mut found = old.features.breaks(&new.features);
        found.extend(item_breaks(&old, &new));
        found.extend(shape_breaks(&old, &new));
        found.extend(trait_breaks(
            &old,
            &new,
            &renames::private_bounds(&old_text),
        ));
        breaks.extend(found.iter().map(|message| format!("{package}: {message}")));
    }
    Ok(breaks)
}

/// Every released item must still be there, and ask no more of its users.
fn item_breaks(old: &Api, new: &Api) -> BTreeSet<String> {
    let new_demands = |was: &Item, is: &Item| -> Vec<String> {
        let features = new.features.lacking(&was.features, &is.features);
        let features = features.iter().map(|name| format!("a feature ({name})"));
        let conditions = is
            .conditions
            .difference(&was.conditions)
            .filter(|condition| !is_implied(condition, was, new));
        features.chain(conditions.cloned()).collect()
    };
    let mut breaks = BTreeSet::new();
    for (key, items) in &old.items {
        for was in items {
            let candidates = new.items.get(key).into_iter().flatten();
            match candidates
                .map(|is| new_demands(was, is))
                .min_by_key(Vec::len)
            {
                None => breaks.insert(format!("removed or changed: {}", was.line)),
                Some(more) if more.is_empty() => continue,
                Some(more) => breaks.insert(format!("now needs {}: {}", more.join(", "), was.line)),
            };
        }
    }
    breaks
}

/// Whether the bound `T: Trait` follows from one that `was` had, by a blanket impl of that trait.
fn is_implied(condition: &str, was: &Item, new: &Api) -> bool {
    let Some((name, bound)) = condition.split_once(": ") else {
        return false;
    };
    let impls = new
        .traits
        .get(bound)
        .into_iter()
        .flat_map(|it| &it.blanket_impls);
    impls.filter_map(|line| Impl::parse(line)).any(|blanket| {
        let own = format!("{}: ", blanket.self_type);
        blanket.bounds.iter().all(|needed| {
            needed
                .strip_prefix(&own)
                .is_some_and(|needed| was.conditions.contains(&format!("{name}: {needed}")))
        })
    })
}

/// What users could build or match in full must keep exactly its members.
fn shape_breaks(old: &Api, new: &Api) -> Vec<String> {
    let mut breaks = Vec::new();
    for (path, was) in old.shapes.iter().filter(|(_, was)| was.is_exhaustive()) {
        let Some(is) = new.shapes.get(path) else {
            continue;
        };
        if !is.is_exhaustive() {
            breaks.push(format!(
                "{path} is no longer exhaustive: it has a private member or is #[non_exhaustive]"
            ));
        }
        for name in is.members.difference(&was.members) {
            breaks.push(format!("{path} was exhaustive, and has gained `{name}`"));
        }
    }
    breaks
}

/// Users' impls of a trait must still compile, and a trait must imply the private bounds that it did.
fn trait_breaks(old: &Api, new: &Api, private_bounds: &BTreeSet<&str>) -> Vec<String> {
    let mut breaks = Vec::new();
    for (path, was) in &old.traits {
        let Some(is) = new.traits.get(path) else {
            continue;
        };
        for name in &was.private_supertraits {
            if private_bounds.contains(leading_path(name)) && !is.private_supertraits.contains(name)
            {
                breaks.push(format!("{path} no longer implies the bound {name}"));
            }
        }
        if old.is_sealed(path) {
            continue;
        }
        if new.is_sealed(path) {
            breaks.push(format!("{path} was not sealed, and is now"));
        }
        for name in is.required.difference(&was.required) {
            breaks.push(format!("{path} is not sealed, and now requires `{name}`"));
        }
        for line in is.blanket_impls.difference(&was.blanket_impls) {
            breaks.push(format!(
                "a new blanket impl may overlap users' impls: {line}"
            ));
        }
    }
    breaks
}
