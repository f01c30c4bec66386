//! Where a password may lie in SQL text that does not parse.
//!
//! The text may not lex either: one stray quote swaps what is inside and outside the later strings. So the
//! search goes by plain words, and hides too much rather than too little.

use seine_types::Error;

const ROLE_WORDS: [&str; 3] = ["role", "user", "group"];
const PASSWORD: &str = "password";
/// Words that a password or a key may follow. The server takes no S3 key through SQL, but users try.
const SECRET_WORDS: [&str; 5] =
    [PASSWORD, "secret", "s3_access_key_id", "s3_secret_access_key", "s3_session_token"];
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
pub fn role_statement(text: &str) -> Option<usize> {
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

/// The offset just past the first word that a password or a key may follow.
pub fn secret_word(text: &str) -> Option<usize> {
    words(text).find(|(word, _)| is_among(word, &SECRET_WORDS)).map(|(_, end)| end)
}

/// The offset of the first quote, or just past the first word such as `PASSWORD`, in a text that may be
/// about a role or a key.
pub fn possible_password(text: &str) -> Option<usize> {
    words(text).find(|(word, _)| is_among(word, &ROLE_WORDS) || is_among(word, &SECRET_WORDS))?;
    let after_keyword = secret_word(text);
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
