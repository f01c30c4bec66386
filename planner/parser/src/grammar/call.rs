//! Function calls: the ordinary form with its aggregate and window clauses, and SQL's special forms.

use seine_types::{Error, Result, err};

use super::Parser;
use super::expr::{builtin_call, string_literal};
use crate::syntax::{
    Expr, ExprKind, Frame, FrameBound, FrameExclusion, FrameUnit, FunctionCall, Literal, OrderItem, Over,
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

/// The kinds of frame bound, in the order in which they lie in a partition.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum BoundOrder {
    UnboundedPreceding,
    Preceding,
    Current,
    Following,
    UnboundedFollowing,
}

impl Parser<'_> {
    /// A call, from its opening parenthesis on.
    pub(super) fn call(&mut self, name: QualifiedName) -> Result<FunctionCall> {
        let mut call = FunctionCall::plain(name, Vec::new());
        self.expect("(")?;
        call.star = self.consume("*");
        if !call.star && !self.next_is(")") {
            call.distinct = self.consume_choice(&[("distinct", true), ("all", false)]).unwrap_or(false);
            self.arguments(&mut call)?;
            call.order = self.order_by()?;
        }
        self.expect(")")?;
        let position = self.position();
        if self.consume("within group") {
            if !call.order.is_empty() || call.distinct || call.variadic {
                let error = err!(SYNTAX_ERROR, "cannot use ORDER BY, DISTINCT or VARIADIC with WITHIN GROUP");
                return Err(error.at(position));
            }
            call.within_group = true;
            self.expect("( order by")?;
            call.order = self.list(Self::order_item)?;
            self.expect(")")?;
        }
        if self.consume("filter (") {
            self.expect("where")?;
            call.filter = Some(self.expr()?);
            self.expect(")")?;
        }
        if self.consume("over") {
            call.over = Some(if self.next_is("(") {
                Over::Window(Box::new(self.window()?))
            } else {
                Over::Named(self.name()?)
            });
        }
        Ok(call)
    }

    fn arguments(&mut self, call: &mut FunctionCall) -> Result<()> {
        loop {
            call.variadic = self.consume("variadic");
            if self.next_is_function_name() && matches!(self.peek_syntax(1), "=>" | ":=") {
                call.argument_names.push(self.label()?);
                self.skip(1);
            } else if !call.argument_names.is_empty() {
                return Err(err!(SYNTAX_ERROR, "positional argument cannot follow named argument")
                    .at(self.position()));
            }
            call.arguments.push(self.expr()?);
            if call.variadic || !self.consume(",") {
                return Ok(());
            }
        }
    }

    pub(super) fn order_by(&mut self) -> Result<Vec<OrderItem>> {
        if !self.consume("order") {
            return Ok(Vec::new());
        }
        self.expect("by")?;
        self.list(Self::order_item)
    }

    fn order_item(&mut self) -> Result<OrderItem> {
        let expr = self.expr()?;
        let descending = if self.consume("using") {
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
        self.consume_choice(&[("asc", false), ("desc", true)]).unwrap_or(false)
    }

    pub(super) fn nulls_first(&mut self) -> Option<bool> {
        self.consume_choice(&[("nulls first", true), ("nulls last", false)])
    }

    pub(super) fn window(&mut self) -> Result<Window> {
        let position = self.position();
        self.expect("(")?;
        let has_base =
            self.next_is_name() && !matches!(self.peek_syntax(0), "partition" | "rows" | "range" | "groups");
        let base = if has_base { Some(self.name()?) } else { None };
        let partition = self.list_after("partition by", Self::expr)?;
        let order = self.order_by()?;
        let unit = self.consume_choice(&[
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
        let between = self.consume("between");
        let (start_side, start) = self.frame_bound()?;
        let (end_side, end) = if between {
            self.expect("and")?;
            self.frame_bound()?
        } else {
            (BoundOrder::Current, FrameBound::CurrentRow)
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
        let exclude =
            if self.consume("exclude") { self.expect_choice(&exclusions)? } else { FrameExclusion::NoOthers };
        Ok(Frame { unit, start, end, exclude })
    }

    fn frame_bound(&mut self) -> Result<(BoundOrder, FrameBound)> {
        if let Some(side) = self.consume_choice(&[
            ("unbounded preceding", BoundOrder::UnboundedPreceding),
            ("unbounded following", BoundOrder::UnboundedFollowing),
        ]) {
            return Ok((side, FrameBound::Unbounded));
        }
        if self.consume("current row") {
            return Ok((BoundOrder::Current, FrameBound::CurrentRow));
        }
        let offset = self.expr()?;
        Ok(
            match self.expect_choice(&[
                ("preceding", BoundOrder::Preceding),
                ("following", BoundOrder::Following),
            ])? {
                BoundOrder::Preceding => (BoundOrder::Preceding, FrameBound::Preceding(offset)),
                side => (side, FrameBound::Following(offset)),
            },
        )
    }

    /// A function with a grammar of its own, if one comes next.
    pub(super) fn special_call(&mut self) -> Result<Option<Expr>> {
        let position = self.position();
        if let Some(value) = TIMES.into_iter().find(|value| self.consume(value.name())) {
            let precision = if self.next_is("(") { Some(self.parenthesized(Self::integer)?) } else { None };
            return Ok(Some(Expr { kind: ExprKind::Special(value, precision), position }));
        }
        if self.consume("collation for") {
            return Ok(Some(builtin_call(
                "pg_collation_for",
                vec![self.parenthesized(Self::expr)?],
                position,
            )));
        }
        if self.peek_syntax(1) != "(" {
            let value = OTHER_SPECIAL_VALUES.into_iter().find(|value| self.consume(value.name()));
            return Ok(value.map(|value| Expr { kind: ExprKind::Special(value, None), position }));
        }
        let inside: fn(&mut Self, usize) -> Result<ExprKind> = match self.peek_syntax(0) {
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
        Ok(Some(Expr { kind: self.parenthesized(|parser| inside(parser, position))?, position }))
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
        let field = if self.next_is_string() { self.take_text() } else { self.name()?.text };
        self.expect("from")?;
        Ok(builtin_call("extract", vec![string_literal(field, field_position), self.expr()?], position).kind)
    }

    fn normalize(&mut self, position: usize) -> Result<ExprKind> {
        let mut arguments = vec![self.expr()?];
        arguments
            .extend(self.optional(",", |parser| parser.normal_form().ok_or_else(|| parser.unexpected()))?);
        Ok(builtin_call("normalize", arguments, position).kind)
    }

    fn overlay(&mut self, position: usize) -> Result<ExprKind> {
        let mut arguments = self.list(Self::expr)?;
        if arguments.len() == 1 && self.consume("placing") {
            arguments.push(self.expr()?);
            self.expect("from")?;
            arguments.push(self.expr()?);
            arguments.extend(self.optional("for", Self::expr)?);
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
            if self.consume("similar") {
                arguments.push(self.expr()?);
                self.expect("escape")?;
                arguments.push(self.expr()?);
            } else if self.consume("from") {
                arguments.push(self.expr()?);
                arguments.extend(self.optional("for", Self::expr)?);
            } else if let Some(length) = self.optional("for", Self::expr)? {
                // Without FROM, the cast keeps a quoted length from choosing the form that takes a pattern.
                arguments.extend(match self.optional("from", Self::expr)? {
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
        let function = self
            .consume_choice(&[("both", "btrim"), ("leading", "ltrim"), ("trailing", "rtrim")])
            .unwrap_or("btrim");
        let mut arguments = if self.next_is("from") { Vec::new() } else { self.list(Self::expr)? };
        if arguments.len() <= 1 {
            arguments.splice(..0, self.list_after("from", Self::expr)?);
        }
        Ok(builtin_call(function, arguments, position).kind)
    }
}

fn backward_frame(start: BoundOrder, end: BoundOrder) -> Option<Error> {
    let problem = match (start, end) {
        (BoundOrder::UnboundedFollowing, _) => "frame start cannot be UNBOUNDED FOLLOWING",
        (_, BoundOrder::UnboundedPreceding) => "frame end cannot be UNBOUNDED PRECEDING",
        _ if start <= end => return None,
        (BoundOrder::Current, _) => "frame starting from current row cannot have preceding rows",
        _ => "frame starting from following row cannot have preceding rows",
    };
    Some(err!(WINDOWING_ERROR, "{problem}"))
}
