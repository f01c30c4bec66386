//! Where a password may lie in SQL text that does not parse.
//!
//! The text cannot be trusted to lex either: one stray quote turns the rest inside out. So this goes
//! by plain words, and errs towards hiding.

use seine_storage::Error;

const ROLE_WORDS: [&str; 3] = ["role", "user", "group"];
const PASSWORD: &str = "password";
/// Comes before the text that a syntax error quotes.
const NEAR: &str = " at or near \"";

/// The words of a text, each with the offset of its end.
fn words(text: &str) -> impl Iterator<Item = (&str, usize)> {
    let start = text.as_ptr().addr();
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    words.map(move |word| (word, word.as_ptr().addr() - start + word.len()))
}

fn is_among(word: &str, list: &[&str]) -> bool {
    list.iter().any(|other| word.eq_ignore_ascii_case(other))
}

/// The offset just past the first `CREATE ROLE`, `ALTER USER` or the like, or else past a `PASSWORD`
/// that comes after a word for a role. A password may be anywhere from there on.
pub(crate) fn role_statement(text: &str) -> Option<usize> {
    let mut previous = "";
    let mut has_role_word = false;
    for (word, end) in words(text) {
        let is_role_word = is_among(word, &ROLE_WORDS);
        if is_role_word && is_among(previous, &["create", "alter"])
            || has_role_word && is_among(word, &[PASSWORD])
        {
            return Some(end);
        }
        has_role_word |= is_role_word;
        previous = word;
    }
    None
}

/// The offset of the first quote, or just past the first `PASSWORD`, in a text that may be about a role.
pub(crate) fn possible_password(text: &str) -> Option<usize> {
    words(text).find(|(word, _)| is_among(word, &ROLE_WORDS) || is_among(word, &[PASSWORD]))?;
    let after_keyword = words(text).find(|(word, _)| is_among(word, &[PASSWORD])).map(|(_, end)| end);
    Some(text.find(['\'', '"', '$']).into_iter().chain(after_keyword).min().unwrap_or(text.len()))
}

/// A syntax error without the text that it quotes, if that may be a password. It keeps its position.
pub(super) fn without_password(error: Error, text: &str) -> Error {
    let fields = error.fields();
    let (Some((problem, quoted)), Some(position)) = (fields.message.split_once(NEAR), fields.position) else {
        return error;
    };
    let quoted_end = position + quoted.trim_end_matches('"').len();
    match role_statement(text).and_then(|_| possible_password(text)) {
        Some(start) if quoted_end > start => Error::new(fields.state, problem).at(position),
        _ => error,
    }
}
