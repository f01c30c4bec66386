//! Deparses stored SQL with the current names of its objects, by editing the text as it was written.

use std::collections::BTreeSet;

use seine_parser::syntax::{ExprKind, Span};
use seine_plan::QueryContext;
use seine_tables::catalog::{Relation, StoredSql};
use seine_types::{Oid, Result, Type, quote_identifier};

use super::ExprPurpose;
use crate::expression::coerce::UnknownLiterals;
use crate::postgis;
use crate::scope::Binder;
use crate::scope::references::{NameContext, ObjectReference, References};

type Edit = (Span, String);

/// A view's query, qualified where the search path would not find a name. It has no semicolon.
pub fn print_query(view: &Relation, sql: &StoredSql, context: &QueryContext) -> Result<String> {
    let query = seine_parser::query(&sql.text)?;
    let mut names_agree = false;
    let references = references_of(sql, context, |binder| {
        let output = binder.query(&query, UnknownLiterals::AsText)?;
        names_agree = output
            .columns
            .iter()
            .map(|column| &column.name)
            .eq(view.columns.iter().map(|column| &column.name));
        Ok(())
    })?;
    let mut edits = type_and_literal_edits(sql, context);
    edits.extend(postgis_edits(&references, context));
    let mut requalified = BTreeSet::new();
    for reference in &references.objects {
        if let Some(relation) = context.snapshot.relation(reference.oid) {
            relation_edits(reference, relation, &references, context, &mut edits, &mut requalified)?;
        }
    }
    let text = edited(&sql.text, edits);
    if names_agree {
        return Ok(text);
    }
    // The view's columns got their names from a list or a rename, and the query alone must give them.
    let names: Vec<_> = view.columns.iter().map(|column| quote_identifier(&column.name)).collect();
    Ok(format!("SELECT * FROM ({text}) {} ({})", quote_identifier(&view.name), names.join(", ")))
}

/// As [`print_query`], for an expression. One with an operator at its top is in parentheses.
pub fn print_expression(sql: &StoredSql, context: &QueryContext) -> Result<String> {
    let expr = seine_parser::expression(&sql.text)?;
    let mut edits = type_and_literal_edits(sql, context);
    let own_table =
        sql.names.iter().find(|name| name.end == 0).and_then(|name| context.snapshot.relation(name.oid));
    if let Some(table) = own_table {
        let references = references_of(sql, context, |binder| {
            binder.table_expression(&expr, ExprPurpose::IndexKey { table }, None).map(drop)
        })?;
        edits.extend(postgis_edits(&references, context));
        for (stored, var) in references.objects.iter().flat_map(|reference| &reference.columns) {
            let Some(column) = table.column(stored.id).filter(|column| column.name != stored.name) else {
                continue;
            };
            let spans = references
                .columns
                .iter()
                .filter(|(used, _)| Some(*used) == *var)
                .filter_map(|(_, span)| *span);
            edits.extend(spans.map(|span| (span, quote_identifier(&column.name).into_owned())));
        }
    } else if postgis::qualifier(context).is_some() {
        // Only a default names no table, and any value can be assigned to text.
        let purpose = ExprPurpose::Default { column: "", ty: &Type::Text };
        let references =
            references_of(sql, context, |binder| binder.table_expression(&expr, purpose, None).map(drop))?;
        edits.extend(postgis_edits(&references, context));
    }
    let text = edited(&sql.text, edits);
    let has_operator = matches!(
        expr.kind,
        ExprKind::Operator { .. }
            | ExprKind::And(_)
            | ExprKind::Or(_)
            | ExprKind::Not(_)
            | ExprKind::Is { .. }
            | ExprKind::IsDistinct { .. }
            | ExprKind::Between { .. }
            | ExprKind::InList { .. }
            | ExprKind::QuantifiedArray { .. }
    );
    let is_enclosed = || {
        text.strip_prefix('(')
            .and_then(|t| t.strip_suffix(')'))
            .is_some_and(|t| seine_parser::expression(t).is_ok())
    };
    Ok(if has_operator && !is_enclosed() { format!("({text})") } else { text })
}

fn references_of(
    sql: &StoredSql,
    context: &QueryContext,
    bind: impl FnOnce(&mut Binder<'_>) -> Result<()>,
) -> Result<References> {
    let mut binder = Binder::unchecked(context, None);
    binder.names = NameContext { stored: Some(sql.clone()), references: Some(References::of(&sql.text, 0)) };
    bind(&mut binder).map_err(|error| error.without_position())?;
    Ok(binder.names.references.unwrap_or_default())
}

fn type_and_literal_edits(sql: &StoredSql, context: &QueryContext) -> Vec<Edit> {
    let edits = sql.names.iter().filter_map(|name| {
        let span = Span { start: name.start as usize, end: name.end as usize };
        if context.snapshot.enumeration(name.oid).is_some() {
            return Some((span, seine_types::name(&Type::Enum(name.oid), context)));
        }
        let relation = context
            .snapshot
            .relation(name.oid)
            .filter(|_| sql.text[span.start..span.end].starts_with('\''))?;
        let cast = if sql.text[span.end..].trim_start().starts_with("::") { "" } else { "::regclass" };
        Some((span, format!("'{}'{cast}", visible_name(relation, context).replace('\'', "''"))))
    });
    edits.collect()
}

/// Qualifies PostGIS's names, where PostgreSQL would not find them on the search path.
fn postgis_edits(references: &References, context: &QueryContext) -> Vec<Edit> {
    let Some(schema) = postgis::qualifier(context).map(quote_identifier) else { return Vec::new() };
    let edit =
        |span: &Span| match references.text.get(span.start..span.end).filter(|name| !name.is_empty())? {
            name if name.contains(char::is_alphabetic) => Some((*span, format!("{schema}.{name}"))),
            symbol => Some((*span, format!(" OPERATOR({schema}.{symbol}) "))),
        };
    references.postgis_names.iter().filter_map(edit).collect()
}

/// Makes one item of FROM, and the qualifiers that name it, mean what they did when they were written.
fn relation_edits(
    reference: &ObjectReference,
    relation: &Relation,
    references: &References,
    context: &QueryContext,
    edits: &mut Vec<Edit>,
    requalified: &mut BTreeSet<Oid>,
) -> Result<()> {
    let written =
        seine_parser::qualified_name(&references.text[reference.span.start..reference.span.end])?.name.text;
    let mut item = visible_name(relation, context);
    let reshaped = is_reshaped(reference, relation, references);
    if reshaped {
        let columns = reference.columns.iter().map(|(stored, _)| match relation.column(stored.id) {
            Some(column) if column.name == stored.name => quote_identifier(&column.name).into_owned(),
            Some(column) => {
                format!("{} AS {}", quote_identifier(&column.name), quote_identifier(&stored.name))
            }
            None => format!("NULL AS {}", quote_identifier(&stored.name)),
        });
        item = format!("(SELECT {} FROM {item})", columns.collect::<Vec<_>>().join(", "));
    }
    if reference.alias.is_none() {
        // A new name that the text already holds might be taken for something else there.
        let keeps_name = reshaped || relation.name != written && mentions(&references.text, &relation.name);
        let qualifier = quote_identifier(if keeps_name { &written } else { &relation.name });
        let spans = references.qualifiers.iter().filter(|(oid, _): &&(Oid, Span)| *oid == relation.oid);
        if requalified.insert(relation.oid) {
            edits.extend(spans.map(|(_, span)| (*span, qualifier.to_string())));
        }
        if keeps_name {
            item = format!("{item} {qualifier}");
        }
    }
    edits.push((reference.span, item));
    Ok(())
}

/// Whether the relation's columns have changed so that the text, read afresh, would mean something else.
fn is_reshaped(reference: &ObjectReference, relation: &Relation, references: &References) -> bool {
    let text = &references.text;
    let known = || reference.columns.iter().map(|(stored, _)| stored);
    let is_new = |id, name: &String| !known().any(|stored| stored.id == id && stored.name == *name);
    let mut new = relation.columns.iter().filter(|column| is_new(column.id, &column.name)).peekable();
    let by_position = reference.alias.as_ref().is_some_and(|alias| !alias.columns.is_empty());
    let is_unnamed = |var| references.columns.contains(&(var, None));
    let may_be_starred =
        || reference.columns.iter().all(|(_, var)| var.is_some_and(is_unnamed)) || mentions(text, "natural");
    by_position && known().any(|stored| relation.column(stored.id).is_none())
        || new.peek().is_some() && may_be_starred()
        || new.any(|column| {
            mentions(text, &column.name) || known().any(|stored| stored.used && stored.id == column.id)
        })
}

/// Whether a name may be among the words of a text.
fn mentions(text: &str, name: &str) -> bool {
    let is_word_part = |c: char| c.is_alphanumeric() || c == '_';
    !name.chars().all(is_word_part)
        || text.split(|c| !is_word_part(c)).any(|word| word.eq_ignore_ascii_case(name))
}

fn visible_name(relation: &Relation, context: &QueryContext) -> String {
    let found = context.find_in(&context.search_path(), &relation.name);
    let name = quote_identifier(&relation.name);
    match context
        .snapshot
        .schema(relation.schema)
        .filter(|_| found.is_none_or(|found| found.oid() != relation.oid))
    {
        Some(schema) => format!("{}.{name}", quote_identifier(&schema.name)),
        None => name.into_owned(),
    }
}

fn edited(text: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(span, _)| span.start);
    let mut result = String::with_capacity(text.len());
    let mut done = 0;
    for (span, replacement) in edits {
        if span.start >= done {
            result.push_str(&text[done..span.start]);
            result.push_str(&replacement);
            done = span.end;
        }
    }
    result + &text[done..]
}
