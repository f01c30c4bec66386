//! A JSON reader for GeoJSON. `serde_json` would do, but it may round a coordinate's last bit wrongly.

use crate::error::error;
use crate::shape::{MAX_NESTING, too_deep};
use crate::{Error, Result};

/// A collection takes an object and an array, and a multipolygon's coordinates a few arrays more.
const MAX_DEPTH: usize = 2 * MAX_NESTING + 8;

pub(super) enum Json {
    Number(f64),
    Text(String),
    Array(Vec<Json>),
    Object(Vec<(String, Json)>),
    /// `true`, `false` or `null`.
    Word,
}

impl Json {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let mut reader = JsonReader(text);
        let value = reader.value(0)?;
        if reader.0.trim_start().is_empty() { Ok(value) } else { Err(malformed()) }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        let Self::Object(members) = self else { return None };
        members.iter().rev().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    }

    pub(super) fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

fn malformed() -> Error {
    error!(Text, "invalid GeoJSON: it is not JSON")
}

struct JsonReader<'a>(&'a str);

impl JsonReader<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_start();
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    /// Reads items up to and including `end`.
    fn items(&mut self, end: &str, item: &mut dyn FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let mut first = true;
        while !self.eat(end) {
            if !std::mem::take(&mut first) && !self.eat(",") {
                return Err(malformed());
            }
            item(self)?;
        }
        Ok(())
    }

    fn string(&mut self) -> Result<String> {
        let mut strings = serde_json::Deserializer::from_str(self.0).into_iter::<String>();
        let text = strings.next().and_then(Result::ok).ok_or_else(malformed)?;
        self.0 = self.0.get(strings.byte_offset()..).ok_or_else(malformed)?;
        Ok(text)
    }

    fn value(&mut self, depth: usize) -> Result<Json> {
        if depth > MAX_DEPTH {
            Err(too_deep())
        } else if self.eat("[") {
            let mut items = Vec::new();
            self.items("]", &mut |reader| reader.value(depth + 1).map(|item| items.push(item)))?;
            Ok(Json::Array(items))
        } else if self.eat("{") {
            let mut members = Vec::new();
            self.items("}", &mut |reader| {
                let name = reader.string()?;
                let value = if reader.eat(":") { reader.value(depth + 1)? } else { return Err(malformed()) };
                members.push((name, value));
                Ok(())
            })?;
            Ok(Json::Object(members))
        } else if self.0.starts_with('"') {
            self.string().map(Json::Text)
        } else if ["true", "false", "null"].iter().any(|word| self.eat(word)) {
            Ok(Json::Word)
        } else {
            let (number, length) = fast_float2::parse_partial::<f64, _>(self.0).map_err(|_| malformed())?;
            self.0 = self.0.get(length..).ok_or_else(malformed)?;
            Ok(Json::Number(number))
        }
    }
}
