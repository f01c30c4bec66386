//! Arrays and records: constructors, subscripts and field selection.

use seine_parser::syntax::{self, Name, Subscript};
use seine_plan::{Expr, ExprKind, cast};
use seine_types::{Error, Result, Type, Value, bail, err};

use super::LetBindings;
use super::coerce::array_of;
use crate::scope::whole_row::KnownField;
use crate::scope::{Binder, Column, record};

impl Binder<'_> {
    pub(crate) fn array(&mut self, items: &[syntax::Expr]) -> Result<Expr> {
        if items.is_empty() {
            return Err(err!(INDETERMINATE_DATATYPE, "cannot determine type of empty array")
                .hint("Give it a type with a cast, as in ARRAY[]::integer[]."));
        }
        let mut bound = self.exprs(items)?;

        let element =
            self.coerce_to_common_type(&mut bound.iter_mut().collect::<Vec<_>>(), "ARRAY", |i| items.get(i))?;
        Ok(Expr { kind: ExprKind::Array(bound), ty: array_of(element)? })
    }

    /// `ARRAY[...]::element[]` casts each item by itself, so the items need no common type.
    pub(crate) fn array_as(&mut self, items: &[syntax::Expr], element: &Type) -> Result<Expr> {
        let mut cast_items = Vec::with_capacity(items.len());
        for item in items {
            let bound = self.expr(item)?;
            array_of(bound.ty.clone())?;
            let bound = self.infer_parameter(bound, element);
            cast_items.push(
                cast::cast(bound, element, true, self.context).map_err(|error| error.at(item.position))?,
            );
        }
        Ok(Expr { kind: ExprKind::Array(cast_items), ty: Type::array_of(element.clone()) })
    }

    pub(crate) fn row(&mut self, items: &[syntax::Expr]) -> Result<Expr> {
        let items = self.exprs_with_stars(items)?;
        self.anonymous_record(items)
    }

    pub(crate) fn anonymous_record(&mut self, items: Vec<Expr>) -> Result<Expr> {
        let mut fields = Vec::with_capacity(items.len());
        for (i, item) in items.into_iter().enumerate() {
            fields.push((format!("f{}", i + 1), self.unknown_as_text(item)?));
        }
        Ok(record(fields))
    }

    /// Binds a list in which `t.*` and `(value).*` stand for many items.
    pub(crate) fn exprs_with_stars(&mut self, items: &[syntax::Expr]) -> Result<Vec<Expr>> {
        let mut bound = Vec::with_capacity(items.len());
        for item in items {
            match self.expand_star(item)? {
                Some(columns) => bound.extend(columns.into_iter().map(|column| self.operand(column))),
                None => bound.push(self.expr(item)?),
            }
        }
        Ok(bound)
    }

    /// The columns that a star stands for; `None` for any other expression.
    pub(crate) fn expand_star(&mut self, item: &syntax::Expr) -> Result<Option<Vec<Column>>> {
        let columns = match &item.kind {
            syntax::ExprKind::Star(qualifier) => self.star(qualifier, item.position),
            syntax::ExprKind::AllFields(value) => self.all_fields(value),
            _ => return Ok(None),
        };
        columns.map(Some).map_err(|error| error.at(item.position))
    }

    fn all_fields(&mut self, value: &syntax::Expr) -> Result<Vec<Column>> {
        let (bound, collation) = self.collated_expr(value)?;
        let ty = bound.ty;
        let Type::Record(fields) = &ty else {
            bail!(WRONG_OBJECT_TYPE, "type {} is not composite", self.type_name(&ty));
        };
        let mut columns = Vec::new();
        for (index, field) in self.known_fields(value, fields).into_iter().enumerate() {
            let Some(position) = field.position else { continue };
            self.record_field(fields, index);
            // Each field binds the value afresh, since a subquery's variables may be defined only once.
            let (row, _) = self.collated_expr(value)?;
            columns.push(
                Column::new(&field.name, field_at(row, position)).collated(collation.field(&field.name)),
            );
        }
        Ok(columns)
    }

    /// The fields of a record, for use inside `shared.wrap`.
    pub(crate) fn fields(&mut self, value: Expr, shared: &mut LetBindings) -> Vec<Expr> {
        if let ExprKind::Record(fields) = value.kind {
            return fields;
        }
        let count = if let Type::Record(fields) = &value.ty { fields.len() } else { 0 };
        let value = self.evaluate_once(value, shared);
        (0..count).map(|position| field_at(value.clone(), position)).collect()
    }

    pub(crate) fn field(&mut self, value: &syntax::Expr, name: &Name) -> Result<Expr> {
        let record = self.expr(value)?;
        let Type::Record(fields) = &record.ty else {
            let ty = self.type_name(&record.ty);
            bail!(
                WRONG_OBJECT_TYPE,
                "column notation .{name} applied to type {ty}, which is not a composite type"
            );
        };
        let mut known = self.known_fields(value, fields).into_iter().enumerate();
        let found = known.find(|(_, field)| field.name == name.text);
        let Some((index, KnownField { position: Some(position), .. })) = found else {
            bail!(UNDEFINED_COLUMN, "could not identify column \"{name}\" in record data type");
        };
        self.record_field(fields, index);
        Ok(field_at(record, position))
    }

    pub(crate) fn subscript(&mut self, value: &syntax::Expr, subscripts: &[Subscript]) -> Result<Expr> {
        let value = self.expr(value)?;
        if value.ty == Type::Jsonb {
            return subscripts
                .iter()
                .try_fold(value, |value, subscript| self.jsonb_subscript(value, subscript));
        }
        if let (Type::Name, [Subscript::Index(index)]) = (&value.ty, subscripts) {
            let index = self.array_index(index)?;
            return self.builtin("name_subscript", vec![value, index]);
        }
        let Some(element) = value.ty.element().cloned() else {
            return Err(self.no_subscripts(&value.ty));
        };
        match subscripts {
            [Subscript::Index(index)] => {
                let index = self.array_index(index)?;
                self.builtin("array_subscript", vec![value, index])
            }
            [Subscript::Slice(low, high)] => {
                let bounds = self.slice_bounds(low, high)?;
                self.builtin("array_slice", [value].into_iter().chain(bounds).collect())
            }
            // Every array has one dimension, so more subscripts find nothing.
            _ if subscripts.iter().all(|subscript| matches!(subscript, Subscript::Index(_))) => {
                Ok(Expr::null(element))
            }
            _ => bail!(FEATURE_NOT_SUPPORTED, "multidimensional arrays are not supported"),
        }
    }

    /// An array or a jsonb value with one element or slice replaced.
    pub(crate) fn with_element(
        &mut self,
        array: Expr,
        subscripts: &[Subscript],
        value: &syntax::Expr,
    ) -> Result<Expr> {
        let (function, element, mut arguments) = match (array.ty.element().cloned(), subscripts) {
            (Some(element), [Subscript::Index(index)]) => {
                ("array_assign", element, vec![self.array_index(index)?])
            }
            (Some(_), [Subscript::Slice(low, high)]) => {
                ("array_assign_slice", array.ty.clone(), self.slice_bounds(low, high)?)
            }
            (Some(_), _) => bail!(FEATURE_NOT_SUPPORTED, "multidimensional arrays are not supported"),
            _ if array.ty == Type::Jsonb => {
                let keys = subscripts.iter().map(|key| self.jsonb_key(key));
                ("jsonb_assign", Type::Jsonb, keys.collect::<Result<_>>()?)
            }
            _ => return Err(self.no_subscripts(&array.ty)),
        };
        let value = self.expr(value)?;
        let value = self.assign(value, &element, |wanted, found| {
            format!("subscripted assignment requires type {wanted} but expression is of type {found}")
        })?;
        // The path comes last for jsonb, since it can have any length.
        arguments.insert(if array.ty == Type::Jsonb { 0 } else { arguments.len() }, value);
        arguments.insert(0, array);
        self.builtin(function, arguments)
    }

    fn no_subscripts(&self, ty: &Type) -> Error {
        let ty = self.type_name(ty);
        err!(DATATYPE_MISMATCH, "cannot subscript type {ty} because it does not support subscripting")
    }

    fn array_index(&mut self, index: &syntax::Expr) -> Result<Expr> {
        let bound = self.expr(index)?;
        self.assign(bound, &Type::Int4, |_, _| "array subscript must have type integer".to_owned())
            .map_err(|error| error.at(index.position))
    }

    /// The least and the greatest integer stand for bounds that are left out.
    fn slice_bounds(&mut self, low: &Option<syntax::Expr>, high: &Option<syntax::Expr>) -> Result<Vec<Expr>> {
        let bound = |(bound, omitted): (&Option<syntax::Expr>, i32)| match bound {
            Some(bound) => self.array_index(bound),
            None => Ok(Expr::constant(omitted, Type::Int4)),
        };
        [(low, i32::MIN), (high, i32::MAX)].into_iter().map(bound).collect()
    }

    fn jsonb_subscript(&mut self, value: Expr, subscript: &Subscript) -> Result<Expr> {
        let key = self.jsonb_key(subscript)?;
        self.builtin("jsonb_subscript", vec![value, key])
    }

    fn jsonb_key(&mut self, subscript: &Subscript) -> Result<Expr> {
        let Subscript::Index(key) = subscript else {
            bail!(DATATYPE_MISMATCH, "jsonb subscript does not support slices");
        };
        let key = self.typed_expr(key)?;
        if ![Type::Int4, Type::Text]
            .iter()
            .any(|ty| cast::context(&key.ty, ty) == Some(cast::Context::Implicit))
        {
            bail!(DATATYPE_MISMATCH, "subscript type {} is not supported", self.type_name(&key.ty));
        }
        Ok(key)
    }
}

/// A field of an expression of a record type.
pub(crate) fn field_at(value: Expr, position: usize) -> Expr {
    match (value.kind, value.ty) {
        (ExprKind::Record(mut fields), _) => fields.swap_remove(position),
        // Push the selection into a whole-row reference under an outer join, so that the record is never
        // built.
        (ExprKind::Case { arms, otherwise }, _)
            if matches!(otherwise.kind, ExprKind::Record(_))
                && arms.iter().all(|(_, then)| then.as_const().is_some_and(Value::is_null)) =>
        {
            let field = field_at(*otherwise, position);
            let arms = arms.into_iter().map(|(when, _)| (when, Expr::null(field.ty.clone()))).collect();
            Expr { ty: field.ty.clone(), kind: ExprKind::Case { arms, otherwise: Box::new(field) } }
        }
        (kind, Type::Record(fields)) => {
            let ty = fields[position].1.clone();
            Expr { kind: ExprKind::Field(Box::new(Expr { kind, ty: Type::Record(fields) }), position), ty }
        }
        (kind, ty) => Expr { kind, ty },
    }
}
