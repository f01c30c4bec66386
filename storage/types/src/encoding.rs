//! The text encodings that clients, files and `convert` may use. All text inside the server is UTF-8.

use std::borrow::Cow;

use encoding_rs::{WINDOWS_1252, mem};

use crate::{Error, Result, Type, bail, err};

/// The discriminants are PostgreSQL's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// No conversion is done, so the text must be UTF-8.
    SqlAscii = 0,
    Utf8 = 6,
    Latin1 = 8,
    Windows1252 = 24,
}

impl Encoding {
    pub const ALL: [Self; 4] = [Self::Utf8, Self::SqlAscii, Self::Latin1, Self::Windows1252];

    /// Takes a name or one of PostgreSQL's aliases. As there, only letters and digits count, in any case.
    pub fn parse(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "").as_str() {
            "sqlascii" => Some(Self::SqlAscii),
            "utf8" | "unicode" => Some(Self::Utf8),
            "latin1" | "iso88591" => Some(Self::Latin1),
            "win1252" | "windows1252" => Some(Self::Windows1252),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::SqlAscii => "SQL_ASCII",
            Self::Utf8 => "UTF8",
            Self::Latin1 => "LATIN1",
            Self::Windows1252 => "WIN1252",
        }
    }

    pub const fn number(self) -> i32 {
        self as i32
    }

    /// The hint for a name that [`Self::parse`] refuses.
    pub fn hint() -> String {
        format!("Available values: {}.", Self::ALL.map(Self::name).join(", "))
    }

    /// Whether text must be converted between this encoding and the server's.
    #[inline]
    pub fn needs_conversion(self) -> bool {
        !matches!(self, Self::Utf8 | Self::SqlAscii)
    }

    /// Whether a value's text form, or its binary form, must be converted.
    #[inline]
    pub fn converts(self, ty: &Type, is_binary: bool) -> Result<bool> {
        if !self.needs_conversion() || !is_binary {
            return Ok(self.needs_conversion());
        }
        if matches!(ty, Type::Record(_)) || ty.element().is_some_and(is_sent_as_text) {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "records and arrays of text in binary form need client_encoding UTF8"
            );
        }
        Ok(is_sent_as_text(ty))
    }

    pub fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>> {
        match self {
            Self::Utf8 | Self::SqlAscii => str::from_utf8(bytes).map(Cow::Borrowed).map_err(|cause| {
                let byte = bytes[cause.valid_up_to()];
                err!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": 0x{byte:02x}")
            }),
            Self::Latin1 => Ok(mem::decode_latin1(bytes)),
            Self::Windows1252 => Ok(WINDOWS_1252.decode_without_bom_handling(bytes).0),
        }
    }

    pub fn encode(self, text: &str) -> Result<Cow<'_, [u8]>> {
        match self {
            Self::Utf8 | Self::SqlAscii => Ok(text.as_bytes().into()),
            Self::Latin1 if mem::is_str_latin1(text) => Ok(mem::encode_latin1_lossy(text)),
            Self::Latin1 => Err(self.untranslatable(text)),
            Self::Windows1252 => match WINDOWS_1252.encode(text) {
                (bytes, _, false) => Ok(bytes),
                (_, _, true) => Err(self.untranslatable(text)),
            },
        }
    }

    /// Encodes a name or a message, which must reach the client even if some characters have to become `?`.
    pub fn encode_lossy(self, text: &str) -> Cow<'_, [u8]> {
        self.encode(text).unwrap_or_else(|_| {
            let one = |c: char| self.encode(c.encode_utf8(&mut [0; 4])).map_or(b'?', |bytes| bytes[0]);
            text.chars().map(one).collect()
        })
    }

    fn untranslatable(self, text: &str) -> Error {
        let is_missing = |character: &char| match self {
            Self::Windows1252 => WINDOWS_1252.encode(character.encode_utf8(&mut [0; 4])).2,
            _ => u8::try_from(*character).is_err(),
        };
        let character = text.chars().find(is_missing).unwrap_or_default();
        err!(
            UNTRANSLATABLE_CHARACTER,
            "character \"{character}\" has no equivalent in encoding \"{}\"",
            self.name()
        )
    }
}

/// Whether a type's binary form is its text. That of jsonb adds only an ASCII byte.
fn is_sent_as_text(ty: &Type) -> bool {
    use Type::{Char, Enum, Json, Jsonb, Name, Text, Unknown, Varchar};
    matches!(ty, Text | Varchar(_) | Char(_) | Name | Json | Jsonb | Enum(_) | Unknown)
}
