//! Sort keys of jsonb. They are the same for its binary form and for its text.

use super::value::{Json, Kind};
use crate::Result;

/// Appends bytes whose order and equality are those of a jsonb value.
pub fn sort_key(jsonb: &str, key: &mut Vec<u8>) -> Result<()> {
    // PostgreSQL puts an empty array before every scalar, but only at the top level.
    if jsonb == "[]" {
        key.push(0);
        return Ok(());
    }
    write_key(Json::new(jsonb), key)
}

fn write_key(json: Json<'_>, key: &mut Vec<u8>) -> Result<()> {
    key.push(json.kind() as u8 + 1);
    match json.kind() {
        Kind::Null => {}
        Kind::Boolean => key.push(u8::from(json.source() == "true")),
        Kind::String => key.extend(json.text()?.unwrap_or_default().bytes().chain([0])),
        Kind::Number => write_number_key(json.source(), key),
        Kind::Array => {
            key.extend((json.count() as u32).to_be_bytes());
            json.elements().try_for_each(|element| write_key(element, key))?;
        }
        Kind::Object => {
            key.extend((json.count() as u32).to_be_bytes());
            for member in json.members() {
                let (name, value) = member?;
                key.extend(name.bytes().chain([0]));
                write_key(value, key)?;
            }
        }
    }
    Ok(())
}

/// The sign, the number of whole digits, then the digits; all inverted for a negative number.
fn write_number_key(number: &str, key: &mut Vec<u8>) {
    let negative = number.starts_with('-');
    let unsigned = number.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = whole.bytes().chain(fraction.trim_end_matches('0').bytes());
    let magnitude = (whole.len() as u32).to_be_bytes().into_iter().chain(digits).chain([0]);
    key.push(u8::from(!negative));
    key.extend(magnitude.map(|byte| if negative { !byte } else { byte }));
}
