//! A client's text encoding. All text inside the server is UTF-8.

use std::borrow::Cow;

use encoding_rs::{WINDOWS_1252, mem};
use seine_engine::session::Format;
use seine_types::{Error, Result, Type, bail, err};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    /// Also SQL_ASCII, which asks for no conversion.
    Utf8,
    Latin1,
    Windows1252,
}

impl Encoding {
    /// From the value of `client_encoding`.
    pub(crate) fn named(name: &str) -> Self {
        match name {
            "LATIN1" => Self::Latin1,
            "WIN1252" => Self::Windows1252,
            _ => Self::Utf8,
        }
    }

    /// Whether a value's bytes are text that must be converted.
    pub(crate) fn converts(self, ty: &Type, format: Format) -> Result<bool> {
        if self == Self::Utf8 || format == Format::Text {
            return Ok(self != Self::Utf8);
        }
        if matches!(ty, Type::Record(_)) || ty.element().is_some_and(is_sent_as_text) {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "records and arrays of text in binary form need client_encoding UTF8"
            );
        }
        Ok(is_sent_as_text(ty))
    }

    pub(crate) fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>> {
        match self {
            Self::Utf8 => str::from_utf8(bytes).map(Cow::Borrowed).map_err(|cause| {
                let byte = bytes[cause.valid_up_to()];
                err!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": 0x{byte:02x}")
            }),
            Self::Latin1 => Ok(mem::decode_latin1(bytes)),
            Self::Windows1252 => Ok(WINDOWS_1252.decode_without_bom_handling(bytes).0),
        }
    }

    pub(crate) fn encode(self, text: &str) -> Result<Cow<'_, [u8]>> {
        match self {
            Self::Utf8 => Ok(text.as_bytes().into()),
            Self::Latin1 if mem::is_str_latin1(text) => Ok(mem::encode_latin1_lossy(text)),
            Self::Latin1 => Err(untranslatable("LATIN1")),
            Self::Windows1252 => match WINDOWS_1252.encode(text) {
                (bytes, _, false) => Ok(bytes),
                (_, _, true) => Err(untranslatable("WIN1252")),
            },
        }
    }

    /// For names and messages, which must get through even if a character does not.
    pub(crate) fn encode_lossy(self, text: &str) -> Cow<'_, [u8]> {
        self.encode(text).unwrap_or_else(|_| {
            let one = |c: char| self.encode(c.encode_utf8(&mut [0; 4])).map_or(b'?', |bytes| bytes[0]);
            text.chars().map(one).collect()
        })
    }
}

/// Whether a type's binary form is its text. That of jsonb adds only an ASCII byte.
fn is_sent_as_text(ty: &Type) -> bool {
    use Type::{Char, Enum, Json, Jsonb, Name, Text, Unknown, Varchar};
    matches!(ty, Text | Varchar(_) | Char(_) | Name | Json | Jsonb | Enum(_) | Unknown)
}

fn untranslatable(encoding: &str) -> Error {
    err!(
        UNTRANSLATABLE_CHARACTER,
        "a character in encoding \"UTF8\" has no equivalent in encoding \"{encoding}\""
    )
}
