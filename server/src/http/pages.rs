//! Runs the statements behind a page of the console, and gives their rows as JSON.
//!
//! The statements are those in `pages.sql`, and a request supplies only their parameters. So the
//! console can change nothing, and shows a role what the same views show it in SQL.

use arrow::array::RecordBatch;
use bytes::Bytes;
use seine_engine::StatementContext;
use seine_engine::session::{Client, CopyIn, CopyOut, Format, ResultField, Session};
use seine_types::{ColumnOutput, Oid, Result, Type, bail};
use serde_json::{Map, Value};

const STATEMENTS: &str = include_str!("pages.sql");
/// Comes before `page.list` on the line above each statement.
const MARK: &str = "\n--# ";
const TEXT: Oid = Oid(25);

/// An object with a list of rows for each of the page's statements.
pub(super) fn read(session: &mut Session, page: &str, arguments: [Option<&str>; 2]) -> Result<Value> {
    let arguments = arguments.map(|text| (Format::Text, text.map(|text| Bytes::from(text.to_owned()))));
    let mut lists = Map::new();
    for (name, statement) in STATEMENTS.split(MARK).skip(1).filter_map(|part| part.split_once('\n')) {
        let Some((_, list)) = name.trim().split_once('.').filter(|(owner, _)| *owner == page) else {
            continue;
        };
        let mut rows = Rows::default();
        run(session, statement, &arguments, &mut rows).inspect_err(|_| session.fail())?;
        lists.insert(list.into(), rows.0.into());
    }
    if lists.is_empty() {
        bail!(UNDEFINED_OBJECT, "page \"{page}\" does not exist");
    }
    Ok(lists.into())
}

fn run(
    session: &mut Session,
    text: &str,
    arguments: &[(Format, Option<Bytes>)],
    rows: &mut Rows,
) -> Result<()> {
    session.prepare("", text, &[TEXT; 2])?;
    let prepared = session.statement("")?;
    session.bind("", prepared, arguments, &[])?;
    session.execute("", u64::MAX, rows)?;
    session.sync()
}

#[derive(Default)]
struct Rows(Vec<Value>);

impl Client for Rows {
    fn describe(&mut self, _fields: &[ResultField]) {}

    fn rows(
        &mut self,
        batch: &RecordBatch,
        fields: &[ResultField],
        context: &StatementContext,
    ) -> Result<()> {
        let (mut rows, mut text) = (vec![Map::new(); batch.num_rows()], Vec::new());
        for (array, field) in batch.columns().iter().zip(fields) {
            let column = ColumnOutput::text(array, &field.ty, context)?;
            for (position, row) in rows.iter_mut().enumerate() {
                let mut value = Value::Null;
                if !column.is_null(position) {
                    text.clear();
                    column.write(position, &mut text)?;
                    value = cell(&text, &field.ty);
                }
                row.insert(field.name.clone(), value);
            }
        }
        self.0.extend(rows.into_iter().map(Value::Object));
        Ok(())
    }

    fn complete(&mut self, _tag: &str) {}

    fn copy_in(&mut self, _copy: &mut CopyIn) -> Result<()> {
        bail!(FEATURE_NOT_SUPPORTED, "the console cannot run COPY")
    }

    fn copy_out(&mut self, _copy: CopyOut) -> Result<u64> {
        bail!(FEATURE_NOT_SUPPORTED, "the console cannot run COPY")
    }
}

fn cell(text: &[u8], ty: &Type) -> Value {
    match ty {
        Type::Bool => (text == b"t").into(),
        Type::Int2 | Type::Int4 | Type::Int8 | Type::Float4 | Type::Float8 | Type::Numeric(_) => {
            serde_json::from_slice(text).unwrap_or_default()
        }
        _ => String::from_utf8_lossy(text).into(),
    }
}
