//! Reading the version and the kernels' parameters out of PTX text.

use std::collections::HashMap;

use crate::backend::Parameter;

/// Words and single punctuation marks, without comments and strings. A dot starts a new word, so
/// `.ptr.global` is two; a number keeps its dots.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        loop {
            text = text.trim_start();
            let closer =
                [("//", "\n"), ("/*", "*/"), ("\"", "\"")].into_iter().find(|(open, _)| text.starts_with(open));
            let Some((open, close)) = closer else { break };
            text = text[open.len()..].split_once(close).map_or("", |(_, rest)| rest);
        }
        let first = text.chars().next()?;
        let in_word = |c: char| c.is_ascii_alphanumeric() || "_$%".contains(c) || c == '.' && first.is_ascii_digit();
        let mut len = first.len_utf8();
        if first == '.' || in_word(first) {
            len += text[len..].find(|c| !in_word(c)).unwrap_or(text.len() - len);
        }
        let token;
        (token, text) = text.split_at(len);
        Some(token)
    })
}

/// The ISA version, which PTX must begin with. `None` means that this is not PTX.
pub(super) fn version(text: &str) -> Option<&str> {
    let mut tokens = tokens(text);
    (tokens.next()? == ".version").then(|| tokens.next())?
}

/// Each kernel's symbol and its parameters' sizes, where those can be read.
pub(super) fn entries(text: &str) -> Vec<(String, Option<Vec<Parameter>>)> {
    let mut entries = Vec::new();
    let mut tokens = tokens(text).peekable();
    while tokens.any(|token| token == ".entry") {
        let Some(symbol) = tokens.next() else { break };
        let list: Vec<&str> = match tokens.next_if_eq(&"(") {
            Some(_) => tokens.by_ref().take_while(|token| *token != ")").collect(),
            None => Vec::new(),
        };
        // A semicolon here ends a declaration, and the kernel is defined elsewhere.
        if tokens.peek() != Some(&";") {
            let declarations = list.split(|token| *token == ",").filter(|words| !words.is_empty());
            entries.push((symbol.to_owned(), declarations.map(parameter).collect()));
        }
    }
    entries
}

/// The symbol and the block of each kernel that has a `.reqntid` directive.
pub(super) fn required_blocks(text: &str) -> HashMap<String, [usize; 3]> {
    let (mut blocks, mut symbol) = (HashMap::new(), "");
    if !text.contains(".reqntid") {
        return blocks;
    }
    let mut tokens = tokens(text).peekable();
    while let Some(token) = tokens.next() {
        if token == ".entry" {
            symbol = tokens.next().unwrap_or_default();
        } else if token == ".reqntid" {
            let mut side = |is_first: bool| match is_first || tokens.next_if_eq(&",").is_some() {
                true => integer(tokens.next()?),
                false => Some(1),
            };
            // What can't be read is left to the driver, which then refuses a wrong block itself.
            if let (Some(x), Some(y), Some(z)) = (side(true), side(false), side(false)) {
                blocks.insert(symbol.to_owned(), [x, y, z]);
            }
        }
    }
    blocks
}

/// Reads a decimal, hexadecimal or octal constant.
fn integer(word: &str) -> Option<usize> {
    let radix = if word.starts_with('0') { 8 } else { 10 };
    let (digits, radix) = word.strip_prefix("0x").map_or((word, radix), |hex| (hex, 16));
    usize::from_str_radix(digits, radix).ok()
}

/// Reads `.param .align 8 .b8 name[16]` and its simpler forms.
fn parameter(words: &[&str]) -> Option<Parameter> {
    let mut bytes = words.iter().find_map(|word| {
        let bits = word.strip_prefix('.')?.trim_start_matches(['b', 's', 'u', 'f']);
        let (bits, lanes) = bits.split_once('x').unwrap_or((bits, "1"));
        (bits.parse::<u32>().ok()? / 8).checked_mul(lanes.parse().ok()?)
    })?;
    for pair in words.windows(2) {
        let count = match (pair[0], pair[1].strip_prefix("0x")) {
            ("[", Some(hex)) => u32::from_str_radix(hex, 16).ok()?,
            ("[", None) => pair[1].parse().ok()?,
            (".v2", _) => 2,
            (".v4", _) => 4,
            _ => 1,
        };
        bytes = bytes.checked_mul(count)?;
    }
    Some(Parameter::of_size(bytes))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sizes(text: &str) -> Vec<(String, Option<Vec<u32>>)> {
        let sizes = |parameters: Vec<Parameter>| parameters.iter().map(|parameter| parameter.ty.size).collect();
        entries(text).into_iter().map(|(symbol, parameters)| (symbol, parameters.map(sizes))).collect()
    }

    #[test]
    fn every_form_of_parameter_gives_its_size() {
        let text = r#"
            // .entry commented(.param .u8 a)
            .version 8.4 /* .entry hidden() */
            .file 1 "a .entry b"
            .extern .entry declared(.param .u32 a);
            .func helper(.param .b32 a) { ret; }
            .visible .entry all(.param .u64 .ptr.global.align 16 p, .param .align 8 .b8 s[24],
                .param .f16x2 h, .param .s8 c, .param .v2 .f32 v, .param .b8 x[0x10]) .maxntid 64 { ret; }
            .entry none { ret; }
            .entry empty() { ret; }
            .entry opaque(.param .texref t) { ret; }"#;
        assert_eq!(version(text), Some("8.4"));
        let expected = [
            ("all", Some(vec![8, 24, 4, 1, 8, 16])),
            ("none", Some(vec![])),
            ("empty", Some(vec![])),
            ("opaque", None),
        ];
        assert_eq!(sizes(text), expected.map(|(symbol, sizes)| (symbol.to_owned(), sizes)));
    }

    #[test]
    fn a_required_block_belongs_to_its_own_kernel() {
        let text = ".entry a() .reqntid 128 {} .entry free() .maxntid 64 {} // .reqntid 1
            .entry b(.param .u8 x) .reqntid 0x10, 010, 2 .minnctapersm 1 {} .entry odd .reqntid 4, N {} .reqntid";
        let expected = [("a", [128, 1, 1]), ("b", [16, 8, 2])].map(|(symbol, block)| (symbol.to_owned(), block));
        assert_eq!(required_blocks(text), expected.into());
    }

    #[test]
    fn a_binary_is_not_taken_for_ptx() {
        assert_eq!(version("\x7fELF .version 8.0"), None);
    }

    proptest! {
        #[test]
        fn any_text_gives_at_most_one_kernel_for_each_entry(
            text in r#"(\.entry|\.param|\.b8|\.u4294967295x9|[(),;\[\]" é]|//|/\*|\*/|\n|[0-9]{1,11}|k){0,60}"#,
        ) {
            prop_assert!(entries(&text).len() <= text.matches(".entry").count());
        }
    }
}
