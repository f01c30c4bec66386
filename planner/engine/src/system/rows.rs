//! How a system relation is declared, and how its rows become columns.

use std::sync::Arc;

use arrow::array::ArrayRef;
use seine_functions::exact_type;
use seine_plan::{QueryContext, RowSource, SystemRelation, SystemRows};
use seine_tables::catalog::{self, Access, Column, ColumnDefault, OnCommit, RelationKind, Schema, oids};
use seine_tables::segment::ColumnId;
use seine_types::collation::{self, Collation};
use seine_types::{Oid, Result, Type, Value, bail};

use super::RelationRegistry;
use super::relations::FIRST_SYSTEM_VIEW;
use crate::context::StatementContext;

/// Each row has a value for every column that has no fixed one.
pub(super) type RowList = Vec<Vec<Value>>;

type FetchRows = fn(&StatementContext) -> Result<RowList>;

/// Makes a row from anything that is a [`Cell`].
macro_rules! row {
    ($($cell:expr),* $(,)?) => {
        vec![$($crate::system::rows::Cell::cell($cell)),*]
    };
}
pub(super) use row;

pub(super) trait Cell {
    fn cell(self) -> Value;
}

macro_rules! cells {
    ($($rust:ty: |$argument:ident| $value:expr;)+) => {$(
        impl Cell for $rust {
            fn cell(self) -> Value {
                let $argument = self;
                $value.into()
            }
        }
    )+};
}

cells! {
    Value: |v| v;
    bool: |v| v;
    i16: |v| v;
    i32: |v| v;
    i64: |v| v;
    u32: |v| v;
    u64: |v| v as i64;
    usize: |v| v as i64;
    f64: |v| v;
    char: |v| v.to_string();
    &str: |v| v;
    String: |v| v;
    &String: |v| v.as_str();
    Oid: |v| v;
    ColumnId: |v| v.0;
}

impl<T: Cell> Cell for Option<T> {
    fn cell(self) -> Value {
        self.map_or(Value::Null, Cell::cell)
    }
}

impl<T: Cell> Cell for Vec<T> {
    fn cell(self) -> Value {
        Value::List(self.into_iter().map(Cell::cell).collect())
    }
}

#[derive(Debug)]
enum ColumnOrigin {
    /// By position in a row.
    Row(usize),
    Fixed(Value),
}

#[derive(Debug)]
struct SystemRowSource {
    name: &'static str,
    columns: Vec<(Type, ColumnOrigin)>,
    fetch: FetchRows,
}

impl RowSource for SystemRowSource {
    fn name(&self) -> &str {
        self.name
    }

    fn read(&self, context: &QueryContext, positions: &[usize]) -> Result<(usize, Vec<ArrayRef>)> {
        let context = StatementContext::of(context);
        let rows = (self.fetch)(context)?;
        let width = self.columns.iter().filter(|(_, origin)| matches!(origin, ColumnOrigin::Row(_))).count();
        if rows.iter().any(|row| row.len() != width) {
            bail!(INTERNAL_ERROR, "a row of {} does not have {width} values", self.name);
        }
        let arrays = positions.iter().map(|&position| match &self.columns[position] {
            (ty, ColumnOrigin::Row(at)) => Value::array(&ty.layout(), rows.iter().map(|row| &row[*at])),
            (ty, ColumnOrigin::Fixed(value)) => Value::array(&ty.layout(), rows.iter().map(|_| value)),
        });
        Ok((rows.len(), arrays.collect::<Result<_>>()?))
    }
}

impl RelationRegistry {
    /// Declares a relation, which is in `pg_catalog` unless its name gives another schema.
    ///
    /// `columns` reads as in `"oid oid, relpages int4=0, relacl text[]=null"`. A column with `=` has
    /// that value in every row, and the rows that `fetch` gives leave it out.
    pub(super) fn add(&mut self, oid: u32, name: &'static str, columns: &'static str, fetch: FetchRows) {
        let (schema, name) = match name.split_once('.') {
            Some(("sys", name)) => (oids::SYS, name),
            Some((_, name)) => (oids::INFORMATION_SCHEMA, name),
            None => (oids::PG_CATALOG, name),
        };
        let mut source = SystemRowSource { name, columns: Vec::new(), fetch };
        let mut named = Vec::new();
        let mut width = 0;
        for (name, rest) in columns.split(',').filter_map(|column| column.trim().split_once(' ')) {
            let (ty, fixed) = rest.split_once('=').map_or((rest, None), |(ty, fixed)| (ty, Some(fixed)));
            let ty = exact_type(ty);
            let origin =
                fixed.map_or(ColumnOrigin::Row(width), |text| ColumnOrigin::Fixed(literal(text, &ty)));
            width += usize::from(fixed.is_none());
            named.push((name, ty.clone()));
            source.columns.push((ty, origin));
        }
        self.by_name.entry(name).or_default().push(self.relations.len());
        self.relations.push(SystemRelation {
            oid: Oid(oid),
            name,
            record: Arc::new(as_table(Oid(oid), schema, name, &named)),
            columns: named,
            rows: SystemRows(Arc::new(source)),
        });
    }
}

fn literal(text: &str, ty: &Type) -> Value {
    match (text, ty) {
        ("null", _) => Value::Null,
        (_, Type::Bool) => Value::Bool(text == "t"),
        (_, Type::Float4) => text.parse::<f64>().ok().into(),
        (_, Type::Text | Type::Name | Type::Varchar(_) | Type::SingleChar) => text.into(),
        _ => text.parse::<i64>().ok().into(),
    }
}

/// In PostgreSQL the text of catalog tables has the collation "C". These columns of views show such text.
const STORED_TEXT_IN_VIEWS: [&str; 4] = ["rolconfig", "useconfig", "passwd", "installed_version"];

fn as_table(oid: Oid, schema: Oid, name: &str, columns: &[(&str, Type)]) -> catalog::Relation {
    let access = Access::owned_by(oids::FIRST_ROLE);
    let schema = Schema {
        oid: schema,
        database: oids::EVERY,
        name: String::new(),
        access,
        comment: None,
        temporary: false,
    };
    let kind = RelationKind::Table(OnCommit::PreserveRows);
    let mut table = catalog::Relation::new(oid, &schema, name.into(), oids::FIRST_ROLE, kind);
    table.columns = (1..).zip(columns).map(|(number, (name, ty))| plain_column(number, name, ty)).collect();
    for column in table.columns.iter_mut().filter(|column| collation::of_type(&column.ty).is_some()) {
        let is_stored_text = oid < FIRST_SYSTEM_VIEW || STORED_TEXT_IN_VIEWS.contains(&column.name.as_str());
        if schema.oid == oids::INFORMATION_SCHEMA || schema.oid == oids::PG_CATALOG && is_stored_text {
            column.collation = collation::recorded(Collation::C, &column.ty);
        }
    }
    table.columns_made = columns.len() as u32;
    table
}

pub(super) fn plain_column(number: u32, name: &str, ty: &Type) -> Column {
    Column {
        id: ColumnId(number),
        name: name.into(),
        ty: ty.clone(),
        collation: None,
        not_null: false,
        fill: ColumnDefault::Null,
        missing: Value::Null,
        grants: Vec::new(),
        comment: None,
    }
}
