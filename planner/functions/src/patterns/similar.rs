//! SIMILAR TO: a pattern of SQL's wildcards and some regular operators, which must match the whole text.

use seine_types::{Result, bail};

/// Two escaped double quotes mark the part that `substring` returns. It becomes the only group, and
/// what comes before it matches as little as it can.
pub(super) fn to_regex(pattern: &str, escape: &str) -> Result<String> {
    let escape = super::escape_character(escape)?;
    let mut regex = String::from("^(?:");
    let mut separators = ["){1,1}?(", "){1,1}(?:"].into_iter();
    let mut bracket_depth = 0;
    let mut characters = pattern.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => match characters.next() {
                Some('"') if bracket_depth == 0 => match separators.next() {
                    Some(separator) => regex.push_str(separator),
                    None => bail!(
                        INVALID_USE_OF_ESCAPE_CHARACTER,
                        "a SIMILAR TO pattern may have at most two escaped double quotes"
                    ),
                },
                Some(escaped) => regex.extend(['\\', escaped]),
                None => {}
            },
            '\\' => regex.push_str("\\\\"),
            '[' => {
                regex.push('[');
                if bracket_depth == 0 {
                    regex.extend(characters.next_if_eq(&'^'));
                    regex.extend(characters.next_if_eq(&']'));
                }
                bracket_depth += 1;
            }
            _ if bracket_depth > 0 => {
                bracket_depth -= usize::from(character == ']');
                regex.push(character);
            }
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '(' => regex.push_str("(?:"),
            '.' | '^' | '$' => regex.extend(['\\', character]),
            _ => regex.push(character),
        }
    }
    Ok(regex + ")$")
}
