//! Calls of window functions, their windows and their frames.

use seine_functions::aggregates::{AggregateKind, WindowFunction, WindowKind};
use seine_parser::syntax::{self, Name, Over};
use seine_plan::cast::{self, Context};
use seine_plan::{
    Expr, Frame, FrameBound, FrameExclusion, FrameUnit, Plan, SortKey, Var, Window, WindowCall,
};
use seine_types::{Result, Type, bail, err};

use super::call::choose;
use crate::scope::pending::PendingWindow;
use crate::scope::{Binder, Clause};

/// A bound window specification.
struct BoundWindow {
    partition: Vec<Expr>,
    order: Vec<SortKey>,
    frame: Frame,
}

impl Binder<'_> {
    /// Records the windows of a WINDOW clause. Each is bound again where it is used.
    pub(crate) fn declare_windows(&mut self, windows: &[(Name, syntax::Window)]) -> Result<()> {
        for (name, window) in windows {
            if self.level.named_windows.iter().any(|(other, _)| other.text == name.text) {
                return Err(err!(WINDOWING_ERROR, "window \"{name}\" is already defined").at(window.position));
            }
            let whole = self.inherit(window)?;
            self.window(&whole)?;
            self.level.named_windows.push((name.clone(), whole));
        }
        Ok(())
    }

    pub(crate) fn window_call(&mut self, call: &syntax::FunctionCall, over: &Over) -> Result<Expr> {
        let before = self.level.uses;
        let mut arguments = self.call_arguments(call)?;
        let filter = self.aggregate_filter(call)?;
        let (function, ty) = self.choose_window_function(call, &mut arguments)?;
        if self.level.uses.windows > before.windows {
            bail!(WINDOWING_ERROR, "window function calls cannot be nested");
        }
        if self.level.uses.sets > before.sets {
            bail!(FEATURE_NOT_SUPPORTED, "window function calls cannot contain set-returning function calls");
        }
        if !self.level.clause.windows {
            bail!(WINDOWING_ERROR, "window functions are not allowed in {}", self.level.clause.name);
        }
        let window = match over {
            Over::Named(name) => self.named_window(name)?.clone(),
            Over::Window(window) => self.inherit(window)?,
        };
        let BoundWindow { partition, order, frame } = self.window(&window)?;
        self.level.uses.windows += 1;
        crate::scope::check_plan_parts(self.level.windows.len() + 1, "windows")?;

        let windows = &mut self.level.windows;
        let found = windows.iter().position(|other| other.partition == partition && other.order == order);
        let found = found.unwrap_or_else(|| {
            windows.push(PendingWindow { partition, order, calls: Vec::new() });
            windows.len() - 1
        });
        let bound = WindowCall { function, arguments, filter, frame };
        let volatile = bound.arguments.iter().any(Expr::is_volatile);
        if let Some((var, _)) = windows[found].calls.iter().find(|(_, other)| *other == bound && !volatile) {
            return Ok(var.expr());
        }
        let var = self.vars.fresh(bound.function.name(), ty);
        windows[found].calls.push((var.clone(), bound));
        Ok(var.expr())
    }

    fn choose_window_function(
        &mut self,
        call: &syntax::FunctionCall,
        arguments: &mut [Expr],
    ) -> Result<(WindowFunction, Type)> {
        let name = &call.name;
        let only = self.context.functions.window_functions(&name.name.text);
        let aggregates = self.context.functions.aggregates(&name.name.text);
        if only.is_empty() && aggregates.is_empty() {
            self.function_call(call)?;
            bail!(
                WRONG_OBJECT_TYPE,
                "OVER specified, but {name} is not a window function nor an aggregate function"
            );
        }
        if call.within_group && aggregates.iter().any(|function| function.kind != AggregateKind::Plain) {
            bail!(FEATURE_NOT_SUPPORTED, "OVER is not supported for ordered-set aggregate {name}");
        }
        if call.distinct || !call.order.is_empty() {
            let part = if call.distinct { "DISTINCT" } else { "aggregate ORDER BY" };
            bail!(FEATURE_NOT_SUPPORTED, "{part} is not implemented for window functions");
        }
        if only.is_empty() {
            let (function, ty) = self.choose_aggregate(call, arguments)?;
            return Ok((WindowFunction::Aggregate(function), ty));
        }
        let names: Vec<_> = call.argument_names.iter().map(|name| name.text.as_str()).collect();
        let chosen = choose(&mut only.iter().map(|f| (&f.signature).into()), arguments, &names, false);
        let function = &only[chosen.map_err(|why| self.unresolved_function(name, arguments, why))?];
        if call.filter.is_some() {
            bail!(FEATURE_NOT_SUPPORTED, "FILTER is not implemented for non-aggregate window functions");
        }
        Ok((
            WindowFunction::Only(function.clone()),
            self.coerce_arguments(&function.signature, None, arguments)?,
        ))
    }

    fn named_window(&self, name: &Name) -> Result<&syntax::Window> {
        let found = self.level.named_windows.iter().find(|(other, _)| other.text == name.text);
        let missing = || err!(UNDEFINED_OBJECT, "window \"{name}\" does not exist").at(name.span.start);
        found.map(|(_, window)| window).ok_or_else(missing)
    }

    /// A window with the parts of its base filled in.
    fn inherit(&self, window: &syntax::Window) -> Result<syntax::Window> {
        let mut whole = window.clone();
        let Some(name) = whole.base.take() else { return Ok(whole) };
        let base = self.named_window(&name)?;
        let refuse = |message: String| Err(err!(WINDOWING_ERROR, "{message}").at(window.position));
        if !window.partition.is_empty() {
            return refuse(format!("cannot override PARTITION BY clause of window \"{name}\""));
        }
        if !window.order.is_empty() && !base.order.is_empty() {
            return refuse(format!("cannot override ORDER BY clause of window \"{name}\""));
        }
        if base.frame.is_some() {
            return refuse(format!("cannot copy window \"{name}\" because it has a frame clause"));
        }
        whole.partition.clone_from(&base.partition);
        whole.order.extend(base.order.iter().cloned());
        Ok(whole)
    }

    fn window(&mut self, window: &syntax::Window) -> Result<BoundWindow> {
        let syntax::Window { base: _, partition, order, frame, position } = window;
        self.in_clause(Clause::WINDOW, |binder| {
            let mut keys = Vec::with_capacity(partition.len());
            for key in partition {
                let bound = binder.typed_expr(key)?;
                binder.require_comparable(&bound.ty, "equality").map_err(|error| error.at(key.position))?;
                keys.push(bound);
            }
            let order = order.iter().map(|item| binder.sort_key(item)).collect::<Result<Vec<_>>>()?;
            let frame = match frame {
                Some(frame) => binder.frame(frame, &order).map_err(|error| error.at(*position))?,
                None => frame_up_to(FrameBound::CurrentRow),
            };
            Ok(BoundWindow { partition: keys, order, frame })
        })
    }

    fn frame(&mut self, frame: &syntax::Frame, order: &[SortKey]) -> Result<Frame> {
        let syntax::Frame { unit, start, end, exclude } = frame;
        let unit = match unit {
            syntax::FrameUnit::Rows => FrameUnit::Rows,
            syntax::FrameUnit::Range => FrameUnit::Range,
            syntax::FrameUnit::Groups if order.is_empty() => {
                bail!(WINDOWING_ERROR, "GROUPS mode requires an ORDER BY clause")
            }
            syntax::FrameUnit::Groups => FrameUnit::Groups,
        };
        let mut bound = |bound: &syntax::FrameBound| -> Result<FrameBound> {
            Ok(match bound {
                syntax::FrameBound::Unbounded => FrameBound::Unbounded,
                syntax::FrameBound::CurrentRow => FrameBound::CurrentRow,
                syntax::FrameBound::Preceding(offset) => {
                    FrameBound::Preceding(self.frame_offset(unit, offset, order)?)
                }
                syntax::FrameBound::Following(offset) => {
                    FrameBound::Following(self.frame_offset(unit, offset, order)?)
                }
            })
        };
        let exclude = match exclude {
            syntax::FrameExclusion::NoOthers => FrameExclusion::NoOthers,
            syntax::FrameExclusion::CurrentRow => FrameExclusion::CurrentRow,
            syntax::FrameExclusion::Group => FrameExclusion::Group,
            syntax::FrameExclusion::Ties => FrameExclusion::Ties,
        };
        Ok(Frame { unit, start: bound(start)?, end: bound(end)?, exclude })
    }

    fn frame_offset(&mut self, unit: FrameUnit, offset: &syntax::Expr, order: &[SortKey]) -> Result<Expr> {
        let key = match (unit, order) {
            (FrameUnit::Rows, _) => return self.row_count("ROWS", offset),
            (FrameUnit::Groups, _) => return self.row_count("GROUPS", offset),
            (FrameUnit::Range, [key]) => &key.expr.ty,
            (FrameUnit::Range, _) => {
                bail!(
                    WINDOWING_ERROR,
                    "RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column"
                )
            }
        };
        let bound = self.without_columns("RANGE", offset, |binder| binder.expr(offset))?;
        let wanted = match key {
            Type::Int2 | Type::Int4 | Type::Int8 => Some(Type::Int8),
            Type::Float4 | Type::Float8 => Some(Type::Float8),
            Type::Numeric(_) => Some(Type::NUMERIC),
            Type::Date | Type::Time(_) | Type::Timestamp(_) | Type::TimestampTz(_) | Type::Interval(_) => {
                Some(Type::INTERVAL)
            }
            _ => None,
        };
        let fits =
            |ty: &Type| bound.ty == Type::Unknown || cast::context(&bound.ty, ty) == Some(Context::Implicit);
        match wanted.filter(fits) {
            Some(wanted) => self.cast(bound, &wanted),
            None => Err(err!(
                FEATURE_NOT_SUPPORTED,
                "RANGE with offset PRECEDING/FOLLOWING is not supported for column type {} and offset type {}",
                self.type_name(key),
                self.type_name(&bound.ty)
            )
            .at(offset.position)),
        }
    }
}

/// Adds a column that numbers the rows in the order in which they come.
pub(crate) fn numbered(plan: Plan, number: Var) -> Plan {
    let call = WindowCall {
        function: WindowFunction::builtin(WindowKind::RowNumber),
        arguments: Vec::new(),
        filter: None,
        frame: frame_up_to(FrameBound::CurrentRow),
    };
    Plan::Window(Window {
        input: Box::new(plan),
        partition: Vec::new(),
        order: Vec::new(),
        calls: vec![(number, call)],
    })
}

/// The frame from a partition's first row up to `end`.
pub(crate) fn frame_up_to(end: FrameBound) -> Frame {
    Frame { unit: FrameUnit::Range, start: FrameBound::Unbounded, end, exclude: FrameExclusion::NoOthers }
}
