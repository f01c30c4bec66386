//! Single values. An input's first byte picks the type and whether the rest is its text or binary form.

use seine_engine::StatementContext;
use seine_types::{ColumnOutput, Type, Value};
use tempfile::TempDir;

use super::{Sandbox, Target, refused, sandbox};

/// Types, each with a value's text.
type Samples = &'static [(&'static str, &'static str)];

const PLAIN: Samples = &[
    ("boolean", "true"),
    ("smallint", "-32768"),
    ("integer", "2147483647"),
    ("bigint", "-9223372036854775808"),
    ("real", "1.5e-7"),
    ("float8", "-2.25e300"),
    ("numeric", "-12345678901234567890.012300"),
    ("numeric", "1.50e-300"),
    ("numeric(12,3)", "123456789.001"),
    ("numeric(50,-2)", "123400"),
    ("text", "é日本"),
    ("varchar(4)", "ab"),
    ("char(4)", "ab"),
    ("name", "pg_class"),
    ("\"char\"", "r"),
    ("bytea", "\\x00ff"),
    ("bytea", "a\\001\\\\"),
    ("date", "4714-11-24 BC"),
    ("date", "Feb 29, 2024"),
    ("time(3)", "23:59:59.25"),
    ("timestamp", "1969-07-20T20:17:40.5"),
    ("timestamptz", "2024-07-01 03:00:00.26+02:30"),
    ("timestamptz(1)", "Mon Jul 1 3:00 pm 2024 Europe/Paris"),
    ("interval", "-1 year 2.5 days -00:00:03.5 ago"),
    ("interval day to second(2)", "P1Y2M3DT4H5M6.789S"),
    ("uuid", "6f1c2b3a-4d5e-4f60-8172-a3b4c5d6e7f8"),
    ("json", r#"{"b":  [1e5, "\u00e9"]}"#),
    ("jsonb", r#"{"b": -1.50e2, "a": [null, {"\ud83d\ude00": true}]}"#),
    ("oid", "4294967295"),
    ("mood", "ok"),
    ("integer[]", "[1:3]={1,NULL,3}"),
    ("text[]", r#"{"", "a \"b", null}"#),
    ("numeric[]", "{1.50,NaN}"),
    ("int2vector", "1 2"),
];

const SHAPES: Samples = &[
    ("geometry", "POINT(1.5 -2e10)"),
    ("geometry", "SRID=3857;LINESTRING Z (0 0 1, 1 1 3)"),
    ("geometry", "MULTIPOLYGON(((0 0,4 0,4 4,0 0),(2 1,3 1,3 2,2 1)),EMPTY)"),
    ("geometry", "GEOMETRYCOLLECTION(MULTIPOINT(1 2,(3 4)),POINT EMPTY,MULTILINESTRING((0 0,1 1)))"),
    ("geometry", r#"{"type":"Polygon","coordinates":[[[0,0,1],[1,0,1],[1,1,1],[0,0,1]]]}"#),
    ("geometry", "000000000140000000000000004010000000000000"),
    ("geometry(PointZ,4326)", "POINT(1 2 3)"),
    ("geography", "POINT(190 -45)"),
    ("geography", "POLYGON((170 10,-170 10,-170 20,170 10))"),
    ("geometry[]", r#"{"POINT(1 2)":NULL}"#),
];

pub struct Values {
    samples: Samples,
    types: Vec<Type>,
    context: StatementContext,
    _server: (Sandbox, TempDir),
}

impl Values {
    pub fn plain() -> Self {
        Self::of(PLAIN)
    }

    pub fn shapes() -> Self {
        Self::of(SHAPES)
    }

    fn of(samples: Samples) -> Self {
        let mut server = sandbox("CREATE TYPE mood AS ENUM ('sad', 'ok')");
        let nulls: Vec<_> = samples.iter().map(|(ty, _)| format!("NULL::{ty}")).collect();
        let (types, context) =
            server.0.run(&format!("SELECT {}", nulls.join(", ")), &[]).unwrap().result.unwrap();
        Self { samples, types, context, _server: server }
    }

    fn binary(&self, value: &Value, ty: &Type) -> Vec<u8> {
        let (array, mut bytes) = (value.to_array(&ty.layout()).unwrap(), Vec::new());
        ColumnOutput::binary(&array, ty, &self.context).unwrap().write(0, &mut bytes).unwrap();
        bytes
    }
}

impl Target for Values {
    fn samples(&mut self) -> Vec<Vec<u8>> {
        let both = |((position, (_, text)), ty): ((u8, &(&str, &str)), &Type)| {
            let binary = self.binary(&seine_types::parse_text(text, ty, &self.context).unwrap(), ty);
            [[&[2 * position], text.as_bytes()].concat(), [vec![2 * position + 1], binary].concat()]
        };
        (0..).zip(self.samples).zip(&self.types).flat_map(both).collect()
    }

    fn check(&mut self, input: &[u8]) -> bool {
        let [pick, data @ ..] = input else { return false };
        let (ty, context) = (&self.types[usize::from(pick / 2) % self.types.len()], &self.context);
        let read = match (pick % 2, str::from_utf8(data)) {
            (0, Ok(text)) => seine_types::parse_text(text, ty, context),
            _ => seine_types::parse_binary(data, ty, context),
        };
        let value = match read {
            Ok(value) => value,
            Err(error) => return refused(&error),
        };
        let (binary, text) = (self.binary(&value, ty), seine_types::to_text(&value, ty, context).unwrap());
        assert_eq!(
            seine_types::parse_binary(&binary, ty, context).unwrap(),
            value,
            "{ty:?} {text} in binary"
        );
        assert_eq!(seine_types::parse_text(&text, ty, context).unwrap(), value, "{ty:?} {text} as text");
        true
    }
}
