//! Queries: WITH, set operations, SELECT and VALUES, and the clauses that sort and limit them.

use seine_types::keywords::KeywordCategory;
use seine_types::{Result, err};

use super::Parser;
use crate::lexer::{self, Kind};
use crate::syntax::{
    Cte, CteBody, Cycle, Distinct, Expr, ExprKind, FromItem, GroupItem, Literal, Name, NewTable, Query,
    QueryBody, RowLock, Search, Select, SelectItem, SetOperator, Statement, Window, With,
};

impl Parser<'_> {
    pub(super) fn next_is_query(&self) -> bool {
        self.peek(0).opens_query || lexer::starts_query(self.peek(0), self.peek(1))
    }

    /// A query in parentheses.
    pub(super) fn subquery(&mut self) -> Result<Box<Query>> {
        self.parenthesized(Self::query).map(Box::new)
    }

    pub(crate) fn query(&mut self) -> Result<Query> {
        self.nested(|parser| {
            let with = parser.with()?;
            parser.query_after(with)
        })
    }

    /// A query or a data-modifying statement. Both may begin with WITH.
    pub(super) fn query_or_change(&mut self) -> Result<Statement> {
        self.nested(|parser| {
            let with = parser.with()?;
            Ok(match parser.peek_syntax(0) {
                "insert" | "update" | "delete" | "merge" => Statement::Change(Box::new(parser.change(with)?)),
                _ => Statement::Query(Box::new(parser.query_after(with)?)),
            })
        })
    }

    fn with(&mut self) -> Result<Option<With>> {
        if !self.consume("with") {
            return Ok(None);
        }
        let into_allowed = std::mem::take(&mut self.into_allowed);
        let recursive = !matches!(self.peek_syntax(1), "as" | "(") && self.consume("recursive");
        let ctes = self.list(Self::cte)?;
        self.into_allowed = into_allowed;
        Ok(Some(With { recursive, ctes }))
    }

    fn cte(&mut self) -> Result<Cte> {
        let name = self.name()?;
        let columns = self.optional_parenthesized_list(Self::name)?;
        self.expect("as")?;
        let materialized = self.consume_choice(&[("materialized", true), ("not materialized", false)]);
        let body = match self.parenthesized(Self::query_or_change)? {
            Statement::Query(query) => CteBody::Query(query),
            Statement::Change(change) => CteBody::Change(change),
            _ => return Err(self.unexpected()),
        };
        let search = self.optional("search", Self::search)?;
        let cycle = self.optional("cycle", Self::cycle)?;
        Ok(Cte { name, columns, materialized, body, search, cycle })
    }

    fn search(&mut self) -> Result<Search> {
        let depth_first = self
            .consume_choice(&[("depth first by", true), ("breadth first by", false)])
            .ok_or_else(|| self.unexpected())?;
        let keys = self.list(Self::name)?;
        self.expect("set")?;
        Ok(Search { depth_first, keys, order: self.name()? })
    }

    fn cycle(&mut self) -> Result<Cycle> {
        let keys = self.list(Self::name)?;
        self.expect("set")?;
        let mark = self.name()?;
        let position = self.position();
        let mut values =
            [true, false].map(|value| Expr { kind: ExprKind::Literal(Literal::Bool(value)), position });
        if self.consume("to") {
            values[0] = self.expr()?;
            self.expect("default")?;
            values[1] = self.expr()?;
        }
        self.expect("using")?;
        Ok(Cycle { keys, mark, values, path: self.name()? })
    }

    fn query_after(&mut self, with: Option<With>) -> Result<Query> {
        let mut query = self.set_operations(
            &[("union", SetOperator::Union), ("except", SetOperator::Except)],
            |parser| {
                parser.nested(|parser| {
                    parser.set_operations(&[("intersect", SetOperator::Intersect)], Self::simple_query)
                })
            },
        )?;
        if with.is_some() {
            self.at_most_once("WITH", query.with.is_some())?;
            query.with = with;
        }
        if self.next_is("order") {
            self.at_most_once("ORDER BY", !query.order.is_empty())?;
            query.order = self.order_by()?;
        }
        self.row_locks(&mut query)?;
        self.limits(&mut query)?;
        self.row_locks(&mut query)?;
        Ok(query)
    }

    fn at_most_once(&self, clause: &str, present: bool) -> Result<()> {
        if present {
            Err(err!(SYNTAX_ERROR, "multiple {clause} clauses not allowed").at(self.position()))
        } else {
            Ok(())
        }
    }

    /// A chain of the operators of one precedence.
    fn set_operations(
        &mut self,
        operators: &[(&str, SetOperator)],
        input: fn(&mut Self) -> Result<Query>,
    ) -> Result<Query> {
        let mut left = input(self)?;
        let mut last = None;
        while let Some(operator) = self.consume_choice(operators) {
            let all = self.consume_choice(&[("all", true), ("distinct", false)]).unwrap_or(false);
            let right = input(self)?;
            match &mut left.body {
                QueryBody::SetOperation { inputs, .. }
                    if operator == SetOperator::Union && last == Some((operator, all)) =>
                {
                    inputs.push(right);
                }
                _ => {
                    self.count_level()?;
                    let position = left.position;
                    left = Query::of(
                        QueryBody::SetOperation { operator, all, inputs: vec![left, right] },
                        position,
                    );
                }
            }
            last = Some((operator, all));
        }
        Ok(left)
    }

    fn simple_query(&mut self) -> Result<Query> {
        let position = self.position();
        if self.next_is("(") {
            return self.parenthesized(Self::query);
        }
        let into_allowed = std::mem::take(&mut self.into_allowed);
        let body = if self.consume("values") {
            QueryBody::Values(self.list(|parser| parser.parenthesized_list(Self::expr))?)
        } else if self.consume("table") {
            let span = self.span_from(position);
            let items = vec![SelectItem {
                expr: Expr { kind: ExprKind::Star(Vec::new()), position },
                alias: None,
                span,
            }];
            let from = vec![FromItem::Table { name: self.relation()?, alias: None, sample: None }];
            QueryBody::Select(Box::new(Select { items, from, ..Select::default() }))
        } else {
            self.expect("select")?;
            QueryBody::Select(self.select(into_allowed)?)
        };
        Ok(Query::of(body, position))
    }

    fn select(&mut self, into_allowed: bool) -> Result<Box<Select>> {
        let mut select = Box::<Select>::default();
        if self.consume("distinct on") {
            select.distinct = Distinct::On(self.parenthesized_list(Self::expr)?);
        } else if self.consume_choice(&[("distinct", true), ("all", false)]) == Some(true) {
            select.distinct = Distinct::Rows;
        }
        if select.distinct != Distinct::No || !self.at_select_list_end() {
            select.items = self.list(Self::select_item)?;
        }
        if self.consume("into") {
            self.select_into(into_allowed)?;
        }
        select.from = self.list_after("from", Self::table_reference)?;
        select.filter = self.optional("where", Self::expr)?;
        if self.consume("group") {
            self.expect("by")?;
            select.group_distinct =
                self.consume_choice(&[("distinct", true), ("all", false)]).unwrap_or(false);
            select.group = self.list(Self::group_item)?;
        }
        select.having = self.optional("having", Self::expr)?;
        select.windows = self.list_after("window", Self::named_window)?;
        Ok(select)
    }

    /// The reserved words that cannot be bare labels are those that may follow a select list.
    fn at_select_list_end(&self) -> bool {
        let clause =
            self.peek(0).kind == Kind::Word { category: KeywordCategory::Reserved, bare_label: false };
        (clause && !self.next_is("array")) || self.next_is(")") || self.at_statement_end()
    }

    pub(super) fn select_item(&mut self) -> Result<SelectItem> {
        let position = self.position();
        if self.consume("*") {
            let expr = Expr { kind: ExprKind::Star(Vec::new()), position };
            return Ok(SelectItem { expr, alias: None, span: self.span_from(position) });
        }
        let expr = self.expr()?;
        let labelled = self.consume("as")
            || matches!(self.peek(0).kind, Kind::Word { bare_label: true, .. } | Kind::QuotedName);
        let alias = if labelled { Some(self.label()?) } else { None };
        Ok(SelectItem { expr, alias, span: self.span_from(position) })
    }

    fn select_into(&mut self, allowed: bool) -> Result<()> {
        if !allowed {
            return Err(err!(SYNTAX_ERROR, "SELECT ... INTO is not allowed here").at(self.position()));
        }
        // In `INTO temp FROM t`, the keyword is the table's name.
        let name_follows =
            matches!(self.peek(1).kind, Kind::Word { bare_label: true, .. } | Kind::QuotedName);
        let temporary = name_follows && self.temporary();
        self.consume("table");
        let name = self.qualified_name()?;
        self.into =
            Some(NewTable { name, temporary, if_not_exists: false, options: Vec::new(), on_commit: None });
        Ok(())
    }

    fn named_window(&mut self) -> Result<(Name, Window)> {
        let name = self.name()?;
        self.expect("as")?;
        Ok((name, self.window()?))
    }

    fn group_item(&mut self) -> Result<GroupItem> {
        if self.consume("( )") {
            return Ok(GroupItem::Keys(Vec::new()));
        }
        if self.consume("grouping sets") {
            return self.nested(|parser| parser.parenthesized_list(Self::group_item)).map(GroupItem::Sets);
        }
        let Some(cube) = self.consume_choice(&[("rollup (", false), ("cube (", true)]) else {
            return self.group_keys().map(GroupItem::Keys);
        };
        let elements = self.list(Self::group_keys)?;
        self.expect(")")?;
        Ok(if cube { GroupItem::Cube(elements) } else { GroupItem::Rollup(elements) })
    }

    /// Here `(a, b)` lists two keys, while `ROW(a, b)` is one.
    fn group_keys(&mut self) -> Result<Vec<Expr>> {
        let parenthesized = self.next_is("(");
        Ok(match self.expr()? {
            Expr { kind: ExprKind::Row(keys), .. } if parenthesized => keys,
            key => vec![key],
        })
    }

    fn limits(&mut self, query: &mut Query) -> Result<()> {
        loop {
            let position = self.position();
            if self.consume("offset") {
                self.at_most_once("OFFSET", query.offset.is_some())?;
                query.offset = Some(self.expr()?);
                self.consume_any(&["row", "rows"]);
            } else if self.consume("limit") {
                self.at_most_once("LIMIT", query.limit.is_some())?;
                let unlimited = Expr { kind: ExprKind::Literal(Literal::Null), position };
                query.limit = Some(if self.consume("all") { unlimited } else { self.expr()? });
                if self.next_is(",") {
                    let error = err!(SYNTAX_ERROR, "LIMIT #,# syntax is not supported");
                    return Err(error.hint("Write LIMIT count OFFSET start.").at(position));
                }
            } else if self.consume("fetch") {
                self.at_most_once("LIMIT", query.limit.is_some())?;
                self.fetch_first(query)?;
            } else {
                return Ok(());
            }
        }
    }

    fn fetch_first(&mut self, query: &mut Query) -> Result<()> {
        self.expect_choice(&[("first", ()), ("next", ())])?;
        let position = self.position();
        let one = Expr { kind: ExprKind::Literal(Literal::Integer(1)), position };
        query.limit =
            Some(if matches!(self.peek_syntax(0), "row" | "rows") { one } else { self.restricted_expr()? });
        self.expect_choice(&[("row", ()), ("rows", ())])?;
        query.with_ties = self.expect_choice(&[("only", false), ("with ties", true)])?;
        if query.with_ties && query.order.is_empty() {
            return Err(err!(SYNTAX_ERROR, "WITH TIES cannot be specified without ORDER BY clause"));
        }
        Ok(())
    }

    fn row_locks(&mut self, query: &mut Query) -> Result<()> {
        self.consume("for read only");
        while self.next_is("for") {
            let position = self.position();
            self.skip(1);
            let strengths =
                [("update", true), ("no key update", true), ("share", false), ("key share", false)];
            let exclusive = self.expect_choice(&strengths)?;
            let tables = self.list_after("of", Self::qualified_name)?;
            let nowait = self.consume("nowait");
            let skip_locked = !nowait && self.consume("skip locked");
            query.locks.push(RowLock { exclusive, tables, nowait, skip_locked, position });
        }
        Ok(())
    }
}
