//! Follows a type that has gained a second public path.
//!
//! A listing mentions such a type by only one of its paths, which need not be the released one. It has
//! a line that says that the two are one type.

use std::collections::BTreeMap;

use crate::syntax::{SAME_TYPE, declaration, replace_paths};

/// `listing`, with each type of `new` under its first path. A type's own line stays beside the changed
/// one, so that the second path must still exist, with no more features.
pub fn follow(listing: &str, new: &str) -> String {
    let pairs = new
        .lines()
        .filter_map(|line| line.strip_prefix("# ")?.split_once(SAME_TYPE));
    let firsts: BTreeMap<&str, &str> = pairs.collect();
    let rename = |path: &str| {
        let (parent, member) = path.rsplit_once("::").unwrap_or_default();
        match (firsts.get(path), firsts.get(parent)) {
            (Some(first), _) => (*first).to_owned(),
            (None, Some(first)) => format!("{first}::{member}"),
            (None, None) => path.to_owned(),
        }
    };
    let mut text = String::new();
    for line in listing.lines() {
        if declaration(line).is_some_and(|(_, path)| firsts.contains_key(path)) {
            text += &format!("{line}\n");
        }
        text += &(replace_paths(line, "gpu_", rename) + "\n");
    }
    text
}
