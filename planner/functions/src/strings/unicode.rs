//! Unicode's normal forms, which give one spelling to text that can be composed in several ways.

use seine_types::{Result, bail};
use unicode_normalization::UnicodeNormalization;

use crate::Table;
use crate::cells::Row;

pub(super) fn declare(table: &mut Table) {
    table.cell("normalize", "text, text -> text", |row| Ok(normalized(row)?.into())).defaults(["NFC".into()]);
    table
        .cell("is_normalized", "text, text -> bool", |row| Ok((normalized(row)? == row.text(0)).into()))
        .defaults(["NFC".into()]);
}

fn normalized(row: Row<'_>) -> Result<String> {
    let (text, form) = (row.text(0), row.text(1));
    Ok(match form.to_ascii_uppercase().as_str() {
        "NFC" => text.nfc().collect(),
        "NFD" => text.nfd().collect(),
        "NFKC" => text.nfkc().collect(),
        "NFKD" => text.nfkd().collect(),
        _ => bail!(INVALID_PARAMETER_VALUE, "invalid normalization form: {form}"),
    })
}
