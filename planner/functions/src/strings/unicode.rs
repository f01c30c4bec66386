//! Unicode's normal forms, which give one spelling to text that can be composed in several ways.

use seine_types::{Result, bail};
use unicode_normalization::UnicodeNormalization;

use crate::FunctionRegistry;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    registry
        .scalar("normalize", "text, text -> text", kernel!(|text, form| normalized(text, form)))
        .defaults(["NFC".into()]);
    registry
        .scalar(
            "is_normalized",
            "text, text -> bool",
            kernel!(|text: &str, form: &str| Ok(normalized(text, form)? == text)),
        )
        .defaults(["NFC".into()]);
}

fn normalized(text: &str, form: &str) -> Result<String> {
    Ok(match form.to_ascii_uppercase().as_str() {
        "NFC" => text.nfc().collect(),
        "NFD" => text.nfd().collect(),
        "NFKC" => text.nfkc().collect(),
        "NFKD" => text.nfkd().collect(),
        _ => bail!(INVALID_PARAMETER_VALUE, "invalid normalization form: {form}"),
    })
}
