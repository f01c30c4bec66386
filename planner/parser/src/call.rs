//! Function calls: the ordinary form with its aggregate and window clauses, and SQL's special forms.

use seine_types::{Error, Result, err};

use crate::expr::{builtin_call, string_literal};
use crate::parser::Parser;
use crate::syntax::{
    Call, Expr, ExprKind, Frame, FrameBound, FrameExclusion, FrameUnit, Literal, OrderItem, Over,
    QualifiedName, SpecialValue, TypeName, Window,
};

const TIMES: [SpecialValue; 4] = [
    SpecialValue::CurrentTime,
    SpecialValue::CurrentTimestamp,
    SpecialValue::LocalTime,
    SpecialValue::LocalTimestamp,
];

const OTHER_SPECIAL_VALUES: [SpecialValue; 7] = [
    SpecialValue::CurrentDate,
    SpecialValue::CurrentCatalog,
    SpecialValue::CurrentSchema,
    SpecialValue::CurrentRole,
    SpecialValue::CurrentUser,
    SpecialValue::SessionUser,
    SpecialValue::User,
];

/// Where a frame's bound lies, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    First,
    Before,
    Current,
    After,
    Last,
}

impl Parser<'_> {
    /// A call, from its opening parenthesis on.
    pub(super) fn call(&mut self, name: QualifiedName) -> Result<Call> {
        let mut call = Call::plain(name, Vec::new());
        self.expect("(")?;
        call.star = self.eat("*");
        if !call.star && !self.sees(")") {
            call.distinct = self.choose(&[("distinct", true), ("all", false)]).unwrap_or(false);
            self.arguments(&mut call)?;
            call.order = self.order_by()?;
        }
        self.expect(")")?;
        let position = self.position();
        if self.eat("within group") {
            if !call.order.is_empty() || call.distinct || call.variadic {
                let error = err!(SYNTAX_ERROR, "cannot use ORDER BY, DISTINCT or VARIADIC with WITHIN GROUP");
                return Err(error.at(position));
            }
            call.within_group = true;
            self.expect("( order by")?;
            call.order = self.list(Self::order_item)?;
            self.expect(")")?;
        }
        if self.eat("filter (") {
            self.expect("where")?;
            call.filter = Some(self.expr()?);
            self.expect(")")?;
        }
        if self.eat("over") {
            call.over = Some(if self.sees("(") {
                Over::Window(Box::new(self.window()?))
            } else {
                Over::Named(self.name()?)
            });
        }
        Ok(call)
    }

    fn arguments(&mut self, call: &mut Call) -> Result<()> {
        loop {
            call.variadic = self.eat("variadic");
            if self.sees_function_name() && matches!(self.word(1), "=>" | ":=") {
                call.argument_names.push(self.label()?);
                self.skip(1);
            } else if !call.argument_names.is_empty() {
                return Err(err!(SYNTAX_ERROR, "positional argument cannot follow named argument")
                    .at(self.position()));
            }
            call.arguments.push(self.expr()?);
            if call.variadic || !self.eat(",") {
                return Ok(());
            }
        }
    }

    pub(super) fn order_by(&mut self) -> Result<Vec<OrderItem>> {
        if !self.eat("order") {
            return Ok(Vec::new());
        }
        self.expect("by")?;
        self.list(Self::order_item)
    }

    fn order_item(&mut self) -> Result<OrderItem> {
        let expr = self.expr()?;
        let descending = if self.eat("using") {
            let position = self.position();
            match self.operator_name()?.as_str() {
                "<" | "~<~" => false,
                ">" | "~>~" => true,
                other => {
                    return Err(err!(WRONG_OBJECT_TYPE, "operator {other} is not a valid ordering operator")
                        .at(position));
                }
            }
        } else {
            self.descending()
        };
        Ok(OrderItem { expr, descending, nulls_first: self.nulls_first() })
    }

    pub(super) fn descending(&mut self) -> bool {
        self.choose(&[("asc", false), ("desc", true)]).unwrap_or(false)
    }

    pub(super) fn nulls_first(&mut self) -> Option<bool> {
        self.choose(&[("nulls first", true), ("nulls last", false)])
    }

    pub(super) fn window(&mut self) -> Result<Window> {
        let position = self.position();
        self.expect("(")?;
        let has_base = self.sees_name() && !matches!(self.word(0), "partition" | "rows" | "range" | "groups");
        let base = if has_base { Some(self.name()?) } else { None };
        let partition = self.list_after("partition by", Self::expr)?;
        let order = self.order_by()?;
        let unit = self.choose(&[
            ("rows", FrameUnit::Rows),
            ("range", FrameUnit::Range),
            ("groups", FrameUnit::Groups),
        ]);
        let frame = unit.map(|unit| self.frame(unit)).transpose()?;
        self.expect(")")?;
        Ok(Window { base, partition, order, frame, position })
    }

    fn frame(&mut self, unit: FrameUnit) -> Result<Frame> {
        let position = self.position();
        let between = self.eat("between");
        let (start_side, start) = self.frame_bound()?;
        let (end_side, end) = if between {
            self.expect("and")?;
            self.frame_bound()?
        } else {
            (Side::Current, FrameBound::CurrentRow)
        };
        if let Some(error) = backward_frame(start_side, end_side) {
            return Err(error.at(position));
        }
        let exclusions = [
            ("current row", FrameExclusion::CurrentRow),
            ("group", FrameExclusion::Group),
            ("ties", FrameExclusion::Ties),
            ("no others", FrameExclusion::NoOthers),
        ];
        let exclude = if self.eat("exclude") { self.one_of(&exclusions)? } else { FrameExclusion::NoOthers };
        Ok(Frame { unit, start, end, exclude })
    }

    fn frame_bound(&mut self) -> Result<(Side, FrameBound)> {
        if let Some(side) =
            self.choose(&[("unbounded preceding", Side::First), ("unbounded following", Side::Last)])
        {
            return Ok((side, FrameBound::Unbounded));
        }
        if self.eat("current row") {
            return Ok((Side::Current, FrameBound::CurrentRow));
        }
        let offset = self.expr()?;
        Ok(match self.one_of(&[("preceding", Side::Before), ("following", Side::After)])? {
            Side::Before => (Side::Before, FrameBound::Preceding(offset)),
            side => (side, FrameBound::Following(offset)),
        })
    }

    /// A function with a grammar of its own, if one comes next.
    pub(super) fn special_call(&mut self) -> Result<Option<Expr>> {
        let position = self.position();
        if let Some(value) = TIMES.into_iter().find(|value| self.eat(value.name())) {
            let precision = if self.sees("(") { Some(self.enclosed(Self::integer)?) } else { None };
            return Ok(Some(Expr { kind: ExprKind::Special(value, precision), position }));
        }
        if self.eat("collation for") {
            return Ok(Some(builtin_call("pg_collation_for", vec![self.enclosed(Self::expr)?], position)));
        }
        if self.word(1) != "(" {
            let value = OTHER_SPECIAL_VALUES.into_iter().find(|value| self.eat(value.name()));
            return Ok(value.map(|value| Expr { kind: ExprKind::Special(value, None), position }));
        }
        let inside: fn(&mut Self, usize) -> Result<ExprKind> = match self.word(0) {
            "cast" => Self::cast,
            "coalesce" => |parser, _| parser.list(Self::expr).map(ExprKind::Coalesce),
            "greatest" => |parser, _| parser.list(Self::expr).map(ExprKind::Greatest),
            "least" => |parser, _| parser.list(Self::expr).map(ExprKind::Least),
            "grouping" => |parser, _| parser.list(Self::expr).map(ExprKind::Grouping),
            "nullif" => Self::null_if,
            "extract" => Self::extract,
            "normalize" => Self::normalize,
            "overlay" => Self::overlay,
            "position" => Self::position_in,
            "substring" => Self::substring,
            "trim" => Self::trim,
            word if word == "treat" || word.starts_with("xml") => {
                return Err(self.unsupported(&word.to_uppercase()));
            }
            _ => return Ok(None),
        };
        self.skip(1);
        Ok(Some(Expr { kind: self.enclosed(|parser| inside(parser, position))?, position }))
    }

    fn cast(&mut self, _position: usize) -> Result<ExprKind> {
        let value = Box::new(self.expr()?);
        self.expect("as")?;
        Ok(ExprKind::Cast(value, Box::new(self.type_name()?)))
    }

    fn null_if(&mut self, _position: usize) -> Result<ExprKind> {
        let value = Box::new(self.expr()?);
        self.expect(",")?;
        Ok(ExprKind::NullIf(value, Box::new(self.expr()?)))
    }

    fn extract(&mut self, position: usize) -> Result<ExprKind> {
        let field_position = self.position();
        let field = if self.sees_string() { self.take_text() } else { self.name()?.text };
        self.expect("from")?;
        Ok(builtin_call("extract", vec![string_literal(field, field_position), self.expr()?], position).kind)
    }

    fn normalize(&mut self, position: usize) -> Result<ExprKind> {
        let mut arguments = vec![self.expr()?];
        arguments.extend(self.after(",", |parser| parser.normal_form().ok_or_else(|| parser.unexpected()))?);
        Ok(builtin_call("normalize", arguments, position).kind)
    }

    fn overlay(&mut self, position: usize) -> Result<ExprKind> {
        let mut arguments = self.list(Self::expr)?;
        if arguments.len() == 1 && self.eat("placing") {
            arguments.push(self.expr()?);
            self.expect("from")?;
            arguments.push(self.expr()?);
            arguments.extend(self.after("for", Self::expr)?);
        }
        Ok(builtin_call("overlay", arguments, position).kind)
    }

    fn position_in(&mut self, position: usize) -> Result<ExprKind> {
        let needle = self.restricted_expr()?;
        self.expect("in")?;
        Ok(builtin_call("position", vec![self.restricted_expr()?, needle], position).kind)
    }

    fn substring(&mut self, position: usize) -> Result<ExprKind> {
        let mut arguments = self.list(Self::expr)?;
        if arguments.len() == 1 {
            if self.eat("similar") {
                arguments.push(self.expr()?);
                self.expect("escape")?;
                arguments.push(self.expr()?);
            } else if self.eat("from") {
                arguments.push(self.expr()?);
                arguments.extend(self.after("for", Self::expr)?);
            } else if let Some(length) = self.after("for", Self::expr)? {
                // Without FROM, the cast keeps a quoted length from choosing the form that takes a pattern.
                arguments.extend(match self.after("from", Self::expr)? {
                    Some(start) => [start, length],
                    None => [
                        ExprKind::Literal(Literal::Integer(1)),
                        ExprKind::Cast(Box::new(length), Box::new(TypeName::builtin("int4", position))),
                    ]
                    .map(|kind| Expr { kind, position }),
                });
            }
        }
        Ok(builtin_call("substring", arguments, position).kind)
    }

    fn trim(&mut self, position: usize) -> Result<ExprKind> {
        let function =
            self.choose(&[("both", "btrim"), ("leading", "ltrim"), ("trailing", "rtrim")]).unwrap_or("btrim");
        let mut arguments = if self.sees("from") { Vec::new() } else { self.list(Self::expr)? };
        if arguments.len() <= 1 {
            arguments.splice(..0, self.list_after("from", Self::expr)?);
        }
        Ok(builtin_call(function, arguments, position).kind)
    }
}

fn backward_frame(start: Side, end: Side) -> Option<Error> {
    let problem = match (start, end) {
        (Side::Last, _) => "frame start cannot be UNBOUNDED FOLLOWING",
        (_, Side::First) => "frame end cannot be UNBOUNDED PRECEDING",
        _ if start <= end => return None,
        (Side::Current, _) => "frame starting from current row cannot have preceding rows",
        _ => "frame starting from following row cannot have preceding rows",
    };
    Some(err!(WINDOWING_ERROR, "{problem}"))
}
