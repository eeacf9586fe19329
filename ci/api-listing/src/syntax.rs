//! The fixed words of a listing, and helpers that take its lines apart.

/// Between a type's further path and its first, in a comment line.
pub const SAME_TYPE: &str = " is also ";
/// Begins a heading. Features joined by " and " follow, or else "none" or [`ONE_OF_SEVERAL`].
pub const FEATURES_HEADING: &str = "# Features needed: ";
/// For an item that needs some feature but no particular one, as under `cfg(any(..))`.
pub const ONE_OF_SEVERAL: &str = "one of several";
pub const SEALED_HEADING: &str = "# What meets the private bounds above, with all features";

/// Takes the place of the module path of an item that users can't name.
pub const PRIVATE: &str = "private::";

// The notes that may end a line.
pub const HIDDEN_MEMBERS: &str = " // has members that are not listed";
pub const NO_FIELDS: &str = " // has no fields";
pub const UNIT: &str = " // is a unit struct";
pub const PROVIDED: &str = " // has a default";

pub fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The path that `text` begins with, up to any generic arguments.
pub fn leading_path(text: &str) -> &str {
    let end = text.find(|c| !is_name_char(c) && c != ':');
    text[..end.unwrap_or(text.len())].trim_end_matches(':')
}

pub fn last_name(path: &str) -> &str {
    path.rsplit("::").next().unwrap_or(path)
}

/// Replaces each path in `text` that begins with `prefix`.
pub fn replace_paths(text: &str, prefix: &str, mut with: impl FnMut(&str) -> String) -> String {
    let (mut done, mut rest) = (String::new(), text);
    // No word boundary is required, because public-api prints `Item: a::B` as `Itema::B`.
    while let Some(start) = rest.find(prefix) {
        let path = leading_path(&rest[start..]);
        done += &rest[..start];
        done += &with(path);
        rest = &rest[start + path.len()..];
    }
    done + rest
}

/// The paths in `text` that begin with `prefix`.
pub fn find_paths<'a>(text: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    text.match_indices(prefix)
        .map(|(start, _)| leading_path(&text[start..]))
}

/// Splits at the first `separator` that is outside all brackets.
pub fn split_outer<'a>(text: &'a str, separator: &str) -> Option<(&'a str, &'a str)> {
    let mut depth = 0;
    for (at, c) in text.char_indices() {
        let is_arrow = c == '>' && text[..at].ends_with('-');
        if depth == 0 && !is_arrow && text[at..].starts_with(separator) {
            return Some((&text[..at], &text[at + separator.len()..]));
        }
        match c {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' if !is_arrow => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Splits at every `separator` that is outside all brackets.
pub fn split_all<'a>(mut text: &'a str, separator: &str) -> Vec<&'a str> {
    let mut parts = Vec::new();
    while let Some((part, rest)) = split_outer(text, separator) {
        parts.push(part);
        text = rest;
    }
    parts.extend(Some(text).filter(|last| !last.is_empty()));
    parts
}

/// For a line that declares a `pub` item, its keyword and its path. Fields and variants have an
/// empty keyword.
pub fn declaration(line: &str) -> Option<(&str, &str)> {
    let mut rest = line;
    while rest.starts_with("#[") {
        rest = split_outer(rest, " ")?.1;
    }
    let mut keyword = "";
    for word in rest.strip_prefix("pub ")?.split(' ') {
        if word.contains("::") || keyword == "mod" {
            return Some((keyword, leading_path(word)));
        }
        keyword = word;
    }
    None
}

/// The path of the trait that `line` declares.
pub fn trait_name(line: &str) -> Option<&str> {
    declaration(line).and_then(|(keyword, path)| (keyword == "trait").then_some(path))
}
