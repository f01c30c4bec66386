//! Takes a value of either JSON type apart.

use std::borrow::Cow;

use super::binary::{Container, is_array_tag, is_object_tag};
use super::text::{skip_separators, unescape, value_length, write_string};
use crate::{Result, bail};

/// In the order that jsonb sorts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    String,
    Number,
    Boolean,
    Array,
    Object,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::String => "string",
            Self::Number => "number",
            Self::Boolean => "boolean",
            Self::Array => "array",
            Self::Object => "object",
        }
    }

    pub fn is_scalar(self) -> bool {
        !matches!(self, Self::Array | Self::Object)
    }
}

/// One valid JSON value, as text without space around it or in the binary form.
#[derive(Clone, Copy, Debug)]
pub struct Json<'a>(&'a str);

pub type Member<'a> = (Cow<'a, str>, Json<'a>);

impl<'a> Json<'a> {
    /// `stored` is a value of either JSON type. The binary form ends with a value's text, so trimming spares it.
    #[inline]
    pub fn new(stored: &'a str) -> Self {
        Self(stored.trim_ascii())
    }

    /// The value as it is stored, which for a jsonb container is not text. See [`Self::to_text`].
    #[inline]
    pub fn source(self) -> &'a str {
        self.0
    }

    #[inline]
    pub fn kind(self) -> Kind {
        match self.0.as_bytes().first() {
            Some(&tag) if tag == b'{' || is_object_tag(tag) => Kind::Object,
            Some(&tag) if tag == b'[' || is_array_tag(tag) => Kind::Array,
            Some(b'"') => Kind::String,
            Some(b't' | b'f') => Kind::Boolean,
            Some(b'n') | None => Kind::Null,
            Some(_) => Kind::Number,
        }
    }

    /// The number of elements or members.
    #[inline]
    pub fn count(self) -> usize {
        match Container::open(self.0) {
            Some(container) => container.count,
            None => self.elements().count() + self.children(Kind::Object).count() / 2,
        }
    }

    /// None, unless this is an array.
    pub fn elements(self) -> impl Iterator<Item = Json<'a>> {
        let binary = self.binary(Kind::Array).into_iter();
        binary
            .flat_map(|array| (0..array.count).map(move |at| Json(array.child(at))))
            .chain(self.children(Kind::Array))
    }

    /// None, unless this is an object.
    pub fn members(self) -> impl Iterator<Item = Result<Member<'a>>> {
        let binary = self.binary(Kind::Object).into_iter().flat_map(|object| {
            (0..object.count)
                .map(move |at| Ok((object.child(at).into(), Json(object.child(object.count + at)))))
        });
        binary.chain(self.text_members())
    }

    /// Where a key repeats, the last one counts.
    #[inline]
    pub fn member(self, wanted: &str) -> Result<Option<Json<'a>>> {
        match self.binary(Kind::Object) {
            Some(object) => Ok(object.find(wanted).map(Json)),
            None => self.text_member(wanted),
        }
    }

    /// A negative index counts from the end.
    #[inline]
    pub fn element(self, index: i64) -> Option<Json<'a>> {
        let index = usize::try_from(if index < 0 { index + self.count() as i64 } else { index }).ok()?;
        match self.binary(Kind::Array) {
            Some(array) => (index < array.count).then(|| Json(array.child(index))),
            None => self.children(Kind::Array).nth(index),
        }
    }

    /// The value as SQL text: a string without its quotes, and nothing for null.
    #[inline]
    pub fn text(self) -> Result<Option<Cow<'a, str>>> {
        match self.kind() {
            Kind::Null => Ok(None),
            Kind::String => unescape(self.0).map(Some),
            _ => Ok(Some(self.to_text())),
        }
    }

    /// The value as JSON text, which is jsonb's output.
    #[inline]
    pub fn to_text(self) -> Cow<'a, str> {
        if Container::open(self.0).is_none() {
            return self.0.into();
        }
        let mut text = String::with_capacity(2 * self.0.len());
        self.write_text(&mut text);
        text.into()
    }

    pub fn write_text(self, out: &mut String) {
        let Some(container) = Container::open(self.0) else { return out.push_str(self.0) };
        let is_object = self.kind() == Kind::Object;
        let first_value = if is_object { container.count } else { 0 };
        out.push(if is_object { '{' } else { '[' });
        for position in 0..container.count {
            if position > 0 {
                out.push_str(", ");
            }
            if is_object {
                write_string(container.child(position), out);
                out.push_str(": ");
            }
            Json(container.child(first_value + position)).write_text(out);
        }
        out.push(if is_object { '}' } else { ']' });
    }

    #[inline]
    fn binary(self, of: Kind) -> Option<Container<'a>> {
        Container::open(self.0).filter(|_| self.kind() == of)
    }

    fn text_member(self, wanted: &str) -> Result<Option<Json<'a>>> {
        self.text_members().try_fold(None, |found, member| {
            let (key, value) = member?;
            Ok(if key == wanted { Some(value) } else { found })
        })
    }

    fn text_members(self) -> impl Iterator<Item = Result<Member<'a>>> {
        let mut children = self.children(Kind::Object);
        std::iter::from_fn(move || {
            let key = children.next()?;
            let value = children.next()?;
            Some(unescape(key.0).map(|key| (key, value)))
        })
    }

    /// The values, and any keys between them, of a container in text form.
    fn children(self, of: Kind) -> impl Iterator<Item = Json<'a>> {
        let mut rest = self.0.strip_prefix(if of == Kind::Object { '{' } else { '[' }).unwrap_or("");
        std::iter::from_fn(move || {
            rest = skip_separators(rest);
            let (child, after) = rest.split_at(value_length(rest.as_bytes()));
            rest = after;
            (!child.is_empty()).then_some(Json(child))
        })
    }
}

/// For a cast from jsonb to `target`: the text of a scalar of the `wanted` kind, numeric or boolean.
pub fn scalar_text<'a>(jsonb: &'a str, wanted: &str, target: &str) -> Result<&'a str> {
    let found = match Json::new(jsonb).kind() {
        Kind::Number => "numeric",
        other => other.name(),
    };
    if found != wanted {
        bail!(INVALID_PARAMETER_VALUE, "cannot cast jsonb {found} to type {target}");
    }
    Ok(jsonb)
}
