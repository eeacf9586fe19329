//! Reads a crate's items from rustdoc's JSON.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use public_api::{Builder, PublicApi, PublicItem};
use serde_json::Value;

use crate::Result;
use crate::syntax::{
    HIDDEN_MEMBERS, NO_FIELDS, PROVIDED, SAME_TYPE, UNIT, declaration, last_name, trait_name,
};

/// Auto traits that stable code can't name.
const UNSTABLE: [&str; 2] = [
    "core::marker::Freeze for ",
    "core::marker::UnsafeUnpin for ",
];

/// One item of a listing.
#[derive(Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Line {
    /// The first line of the inherent impl that holds the item.
    pub header: Option<String>,
    pub text: String,
}

pub struct Crate {
    api: PublicApi,
    json: Value,
}

impl Crate {
    pub fn read(file: &Path) -> Result<Self> {
        let api = Builder::from_rustdoc_json(file)
            .omit_blanket_impls(true)
            .build()?;
        Ok(Self {
            api,
            json: serde_json::from_slice(&std::fs::read(file)?)?,
        })
    }

    fn raw(&self, id: u32) -> &Value {
        &self.json["index"][id.to_string()]
    }

    /// If `id` is an impl of a trait, the path at which that trait is defined.
    fn implemented_trait(&self, id: u32) -> Option<String> {
        let id = self.raw(id)["inner"]["impl"]["trait"]["id"].as_u64()?;
        let path = self.json["paths"][id.to_string()]["path"].as_array()?;
        Some(
            path.iter()
                .filter_map(Value::as_str)
                .collect::<Vec<_>>()
                .join("::"),
        )
    }

    /// One line for each item, but for the methods in an impl of a trait and for the auto traits of
    /// generated types, which follow from their fields.
    pub fn lines(&self) -> Vec<Line> {
        let parents: HashMap<u32, u32> = self
            .api
            .items()
            .filter_map(|item| Some((item.id().0, item.parent_id()?.0)))
            .collect();
        let is_generated = |id| {
            self.raw(id)["span"]["filename"]
                .as_str()
                .is_some_and(|f| f.contains("/generated/"))
        };
        let is_wanted = |item: &&PublicItem| {
            let is_trait_method = self.raw(item.id().0)["inner"]["function"].is_object()
                && item
                    .parent_id()
                    .is_some_and(|parent| self.implemented_trait(parent.0).is_some());
            let mut ancestry =
                std::iter::successors(Some(item.id().0), |id| parents.get(id).copied());
            let is_auto_trait = self.raw(item.id().0)["inner"]["impl"]["is_synthetic"] == true;
            !(is_trait_method || is_auto_trait && ancestry.any(is_generated))
        };
        let is_inherent_impl = |item: &&PublicItem| {
            let block = &self.raw(item.id().0)["inner"]["impl"];
            block.is_object() && block["trait"].is_null()
        };
        let headers: HashMap<u32, String> = self
            .api
            .items()
            .filter(is_inherent_impl)
            .map(|item| (item.id().0, item.to_string()))
            .collect();
        self.api
            .items()
            .filter(|item| is_wanted(item) && !is_inherent_impl(item))
            .map(|item| Line {
                header: item.parent_id().and_then(|id| headers.get(&id.0).cloned()),
                text: format!("{item}{}", self.note(item)),
            })
            .filter(|line| !UNSTABLE.iter().any(|name| line.text.contains(name)))
            .chain(self.second_paths())
            .collect()
    }

    /// A line for each further path of a type or trait. The first is the shortest.
    fn second_paths(&self) -> Vec<Line> {
        let mut paths = HashMap::<u32, BTreeSet<(usize, String)>>::new();
        for item in self.api.items() {
            if let Some(("struct" | "enum" | "trait", path)) = declaration(&item.to_string()) {
                paths
                    .entry(item.id().0)
                    .or_default()
                    .insert((path.len(), path.to_owned()));
            }
        }
        let mut lines = Vec::new();
        for mut paths in paths.into_values() {
            let (_, first) = paths.pop_first().unwrap_or_default();
            lines.extend(paths.iter().map(|(_, path)| Line {
                header: None,
                text: format!("# {path}{SAME_TYPE}{first}"),
            }));
        }
        lines.sort();
        lines
    }

    /// What compatibility depends on and public-api doesn't print. The usual cases have no note: a
    /// struct whose named fields are all public or all private, and a trait's required item.
    fn note(&self, item: &PublicItem) -> &'static str {
        let inner = &self.raw(item.id().0)["inner"];
        let plain = &inner["struct"]["kind"]["plain"];
        if let Some(fields) = plain["fields"].as_array() {
            return match (fields.is_empty(), plain["has_stripped_fields"] == true) {
                (false, true) => HIDDEN_MEMBERS,
                (true, false) => NO_FIELDS,
                _ => "",
            };
        }
        let is_in_trait = item
            .parent_id()
            .is_some_and(|id| self.raw(id.0)["inner"]["trait"].is_object());
        let has_default = inner["function"]["has_body"] == true
            || !inner["assoc_const"]["value"].is_null()
            || !inner["assoc_type"]["type"].is_null();
        if inner["struct"]["kind"] == "unit" {
            UNIT
        } else if inner["enum"]["has_stripped_variants"] == true {
            HIDDEN_MEMBERS
        } else if is_in_trait && has_default {
            PROVIDED
        } else {
            ""
        }
    }

    /// The impls of the private traits that public items have as bounds. They decide, for one, which
    /// types are kernel arguments.
    pub fn sealed_impls(&self, public: &[Line]) -> BTreeSet<String> {
        let public = || {
            public
                .iter()
                .flat_map(|line| line.header.iter().chain([&line.text]))
        };
        let public_traits: HashSet<&str> = public()
            .filter_map(|line| trait_name(line))
            .map(last_name)
            .collect();
        let mut impls = HashMap::<String, Vec<String>>::new();
        for item in self.api.items() {
            let is_sealed = |path: &String| {
                path.starts_with("gpu_") && !public_traits.contains(last_name(path))
            };
            if let Some(path) = self.implemented_trait(item.id().0).filter(is_sealed) {
                impls.entry(path).or_default().push(item.to_string());
            }
        }

        let mut found = BTreeSet::new();
        let mut unread: Vec<String> = public()
            .filter(|line| trait_name(line).is_none())
            .cloned()
            .collect();
        while let Some(line) = unread.pop() {
            for more in paths(&line).filter_map(|path| impls.remove(path)) {
                found.extend(more.iter().cloned());
                unread.extend(more);
            }
        }
        found
    }
}

fn paths(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':')
}
