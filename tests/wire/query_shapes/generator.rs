//! Writes random, well-typed statements that have exactly one right answer.
//!
//! Nothing in them can fail, and nothing depends on row order: a LIMIT sorts by every column, and
//! a window function gives all peers the same value.

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};

/// How deeply queries nest.
const MAX_DEPTH: u32 = 3;
const MAX_SOURCES_WITH_TWO_LARGE: usize = 2;
const MAX_SOURCES_WITH_ONE_LARGE: usize = 5;

const COMPARISONS: [&str; 8] = ["=", "=", "=", "<>", "<", "<=", ">", ">="];

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Int,
    Text,
}

/// The columns that may be named, each as SQL.
type Scope = Vec<(String, Type)>;

/// Every table, subquery and CTE in a FROM clause has these columns.
const COLUMNS: [(&str, Type); 4] = [("id", Type::Int), ("a", Type::Int), ("b", Type::Int), ("s", Type::Text)];

pub(super) struct Generator {
    random: StdRng,
    depth: u32,
    names: u32,
    ctes: Vec<String>,
    /// How many tables and functions the FROM clauses have named so far.
    sources: usize,
    /// Which of those, by position, are large tables.
    large: Vec<usize>,
}

impl Generator {
    fn new(seed: u64, large: Vec<usize>) -> Self {
        Self { random: StdRng::seed_from_u64(seed), depth: 0, names: 0, ctes: Vec::new(), sources: 0, large }
    }

    /// A statement over the small tables, and then the same one with a large table in place of one or two of
    /// them. The second is left out if a plan of nested loops might take too long.
    pub(super) fn statements(seed: u64) -> Vec<String> {
        let mut generator = Self::new(seed, Vec::new());
        let small = generator.statement();
        let large_tables = match generator.sources {
            sources if sources <= MAX_SOURCES_WITH_TWO_LARGE => 2,
            sources if sources <= MAX_SOURCES_WITH_ONE_LARGE => 1,
            _ => 0,
        };
        let large = (0..generator.sources).choose_multiple(&mut generator.random, large_tables);
        let mut statements = vec![small, Self::new(seed, large).statement()];
        statements.dedup();
        statements
    }

    fn statement(&mut self) -> String {
        let target = columns_of("t0");
        match self.roll(25) {
            0 => format!("DELETE FROM t0 WHERE {} RETURNING id", self.condition(&target, 2)),
            1 => {
                let (value, condition) = (self.value(Type::Int, &target, 2), self.condition(&target, 2));
                format!("UPDATE t0 SET a = {value}, b = a WHERE {condition}")
            }
            2 => {
                let (source, scope) = self.source(&Scope::new(), &Scope::new());
                format!("DELETE FROM t0 USING {source} WHERE {}", self.link(&target, &scope))
            }
            3 => format!(
                "INSERT INTO t0 SELECT id, max(a), min(b), max(s) FROM {} q (id, a, b, s) WHERE id IS NOT NULL \
                 GROUP BY id ON CONFLICT (id) DO UPDATE SET a = excluded.a WHERE {}",
                self.table_query(&Scope::new()),
                self.condition(&target, 1)
            ),
            _ => {
                let types: Vec<_> = (0..=self.roll(3)).map(|_| self.any_type()).collect();
                self.query(&types, &Scope::new())
            }
        }
    }

    fn roll(&mut self, sides: u32) -> u32 {
        self.random.random_range(0..sides)
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices.choose(&mut self.random).unwrap()
    }

    fn any_type(&mut self) -> Type {
        if self.roll(4) == 0 { Type::Text } else { Type::Int }
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("r{}", self.names)
    }

    /// Whether to nest a query here: once in `sides` at the top, and more rarely further down.
    fn nests(&mut self, sides: u32) -> bool {
        self.depth < MAX_DEPTH && self.roll(sides * self.depth.max(1).pow(2)) == 0
    }

    /// A query in parentheses.
    fn subquery(&mut self, types: &[Type], outer: &Scope) -> String {
        format!("({})", self.query(types, outer))
    }

    fn table_query(&mut self, outer: &Scope) -> String {
        self.subquery(&COLUMNS.map(|(_, ty)| ty), outer)
    }

    fn query(&mut self, types: &[Type], outer: &Scope) -> String {
        self.depth += 1;
        let ctes = self.ctes.len();
        let with = if self.nests(8) { self.with(outer) } else { String::new() };
        let mut body = if self.nests(8) {
            let operator =
                self.pick(&["UNION", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL"]);
            format!("{} {operator} {}", self.subquery(types, outer), self.subquery(types, outer))
        } else {
            self.select(types, outer)
        };
        if self.roll(6) == 0 {
            let directions = ["", " DESC", " NULLS FIRST", " DESC NULLS LAST"];
            let keys: Vec<_> =
                (1..=types.len()).map(|key| format!("{key}{}", self.pick(&directions))).collect();
            let limit = self.pick(&[
                "LIMIT 1",
                "LIMIT 3",
                "OFFSET 1",
                "LIMIT 2 OFFSET 1",
                "FETCH FIRST ROW WITH TIES",
            ]);
            body = format!("{body} ORDER BY {} {limit}", keys.join(", "));
        }
        self.ctes.truncate(ctes);
        self.depth -= 1;
        with + &body
    }

    fn with(&mut self, outer: &Scope) -> String {
        let (name, mut query) = (self.name(), self.table_query(outer));
        let recursive = self.roll(3) == 0;
        if recursive {
            let scope = [columns_of(&name), outer.clone()].concat();
            let (union, value) = (self.pick(&["UNION", "UNION ALL"]), self.value(Type::Int, &scope, 1));
            query = format!(
                "({query} {union} SELECT id + 2, {value}, a, s FROM {name} WHERE id BETWEEN 0 AND 2)"
            );
        }
        self.ctes.push(name.clone());
        format!("WITH {}{name} (id, a, b, s) AS {query} ", if recursive { "RECURSIVE " } else { "" })
    }

    fn select(&mut self, types: &[Type], outer: &Scope) -> String {
        let (from, own) = self.source(outer, &Scope::new());
        // The query's own columns are twice as likely as outer ones.
        let scope = [own.clone(), own.clone(), outer.clone()].concat();
        let mut terms = Vec::new();
        if !outer.is_empty() && self.roll(3) > 0 {
            terms.push(self.link(&own, outer));
        }
        if self.roll(2) == 0 {
            terms.push(self.condition(&scope, 2));
        }
        let mut tail =
            if terms.is_empty() { String::new() } else { format!(" WHERE {}", terms.join(" AND ")) };
        let scope = match self.roll(8) {
            0 | 1 => [self.grouping(&own, outer, &mut tail), outer.clone()].concat(),
            2 => {
                let window = (self.window(&own), Type::Int);
                [vec![window; own.len()], scope].concat()
            }
            _ => scope,
        };
        // A subquery cannot name the window functions of the query around it.
        let depth = self.depth;
        if scope.iter().any(|(sql, _)| sql.contains(" OVER ")) {
            self.depth = MAX_DEPTH;
        }
        let items: Vec<_> = types.iter().map(|&ty| self.value(ty, &scope, 2)).collect();
        self.depth = depth;
        format!(
            "SELECT {}{} FROM {from}{tail}",
            if self.roll(8) == 0 { "DISTINCT " } else { "" },
            items.join(", ")
        )
    }

    /// Adds GROUP BY and HAVING to `tail`, and gives what may be named above them.
    fn grouping(&mut self, own: &Scope, outer: &Scope, tail: &mut String) -> Scope {
        let mut scope: Scope =
            (0..self.roll(3)).map(|_| own.choose(&mut self.random).unwrap().clone()).collect();
        let keys = scope.iter().map(|(sql, _)| sql.as_str()).collect::<Vec<_>>().join(", ");
        *tail += &match self.roll(6) {
            _ if keys.is_empty() => " GROUP BY ()".to_owned(),
            0 => format!(" GROUP BY ROLLUP ({keys})"),
            1 => format!(" GROUP BY CUBE ({keys})"),
            _ => format!(" GROUP BY {keys}"),
        };
        let (number, text) = (self.column(Type::Int, own), self.column(Type::Text, own));
        let function = self.pick(&["count(", "count(DISTINCT ", "sum(", "min(", "max("]);
        let filter = match self.roll(4) {
            0 => format!(" FILTER (WHERE {})", self.condition(own, 0)),
            _ => String::new(),
        };
        scope.push((format!("({function}{number}){filter})::int"), Type::Int));
        scope.push((format!("max({text})"), Type::Text));
        if self.roll(3) == 0 {
            let having = self.condition(&[scope.clone(), outer.clone()].concat(), 1);
            *tail += &format!(" HAVING count(*) <> {} AND {having}", self.roll(4));
        }
        scope
    }

    fn window(&mut self, own: &Scope) -> String {
        let [value, partition, order] = [(); 3].map(|()| self.column(Type::Int, own));
        let call =
            self.pick(&["rank()", "dense_rank()", "count(*)", "sum(#)", "min(#)"]).replace('#', &value);
        let partition = if self.roll(2) == 0 { format!("PARTITION BY {partition} ") } else { String::new() };
        let frame =
            self.pick(&["", " DESC", " RANGE 1 PRECEDING", " GROUPS BETWEEN 1 FOLLOWING AND 2 FOLLOWING"]);
        format!("({call} OVER ({partition}ORDER BY {order}{frame}))::int")
    }

    /// An item of FROM and its columns. `left` is what LATERAL may name.
    fn source(&mut self, outer: &Scope, left: &Scope) -> (String, Scope) {
        let (mut sql, mut scope) = self.leaf(outer, left);
        while scope.len() < 3 * COLUMNS.len() && self.roll(2 + self.depth.max(1)) == 0 {
            let kind = self.pick(&["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
            let lateral = if matches!(kind, "JOIN" | "LEFT JOIN") { scope.clone() } else { Scope::new() };
            let (right, added) =
                if self.nests(6) { self.source(outer, &lateral) } else { self.leaf(outer, &lateral) };
            let both = [scope.clone(), added.clone()].concat();
            let mut on = match kind {
                "FULL JOIN" => {
                    format!("{} = {}", self.column(Type::Int, &scope), self.column(Type::Int, &added))
                }
                _ => self.link(&scope, &added),
            };
            if self.roll(3) == 0 {
                on = format!("{on} AND {}", self.condition(&[both.clone(), outer.clone()].concat(), 1));
            }
            (sql, scope) = (format!("({sql} {kind} {right} ON {on})"), both);
        }
        (sql, scope)
    }

    fn leaf(&mut self, outer: &Scope, left: &Scope) -> (String, Scope) {
        let name = self.name();
        let visible = [outer.clone(), left.clone()].concat();
        let item = if self.nests(3) {
            format!("LATERAL {}", self.table_query(&visible))
        } else if self.roll(12) == 0 {
            let [x, y] = [(); 2].map(|()| self.column(Type::Int, &visible));
            self.sources += 1;
            format!(
                "ROWS FROM (generate_series(1, least({x}, 3)), abs({y}), unnest(ARRAY[{y}, 2]), upper('a'))"
            )
        } else if !self.ctes.is_empty() && self.roll(3) > 0 {
            // It may be large, and so may be each further use of it.
            self.sources += 2;
            self.ctes.choose(&mut self.random).unwrap().clone()
        } else {
            self.table().to_owned()
        };
        let renames = if item.starts_with(['L', 'R']) { " (id, a, b, s)" } else { "" };
        (format!("{item} {name}{renames}"), columns_of(&name))
    }

    fn table(&mut self) -> &'static str {
        let small = self.pick(&["t0", "t0", "t0", "t1", "t1", "t1", "t2", "t2", "t3"]);
        let is_large = self.large.contains(&self.sources);
        self.sources += 1;
        match small {
            "t0" | "t2" if is_large => "large0",
            _ if is_large => "large1",
            _ => small,
        }
    }

    /// A comparison of a column from each scope.
    fn link(&mut self, left: &Scope, right: &Scope) -> String {
        let ty = self.any_type();
        let operator = if self.roll(10) == 0 { "IS NOT DISTINCT FROM" } else { self.pick(&COMPARISONS) };
        format!("{} {operator} {}", self.column(ty, left), self.column(ty, right))
    }

    fn column(&mut self, ty: Type, scope: &Scope) -> String {
        let fitting: Vec<_> = scope.iter().filter(|(_, other)| *other == ty).collect();
        match fitting.choose(&mut self.random) {
            Some((sql, _)) => sql.clone(),
            None => self.literal(ty),
        }
    }

    fn literal(&mut self, ty: Type) -> String {
        let choices = match ty {
            Type::Int => ["0", "1", "2", "3", "NULL::int"],
            Type::Text => ["text 'a'", "text 'b'", "text 'c'", "text ''", "NULL::text"],
        };
        self.pick(&choices).to_owned()
    }

    fn value(&mut self, ty: Type, scope: &Scope, size: u32) -> String {
        if size > 0 && self.nests(8) {
            let (query, name) = (self.subquery(&[ty], scope), self.name());
            return match (self.roll(3), ty) {
                (0, Type::Int) => format!("(SELECT count(v) FROM {query} {name} (v))::int"),
                (0 | 1, _) => format!("(SELECT max(v) FROM {query} {name} (v))"),
                _ => format!("(SELECT v FROM {query} {name} (v) ORDER BY v LIMIT 1)"),
            };
        }
        let operand = |generator: &mut Self| generator.value(ty, scope, size - 1);
        match self.roll(if size == 0 { 8 } else { 12 }) {
            0 => self.literal(ty),
            8 => {
                format!("({} {} {})", operand(self), if ty == Type::Int { "-" } else { "||" }, operand(self))
            }
            9 => format!(
                "{}({}, {})",
                self.pick(&["coalesce", "nullif", "least"]),
                operand(self),
                operand(self)
            ),
            10 => format!(
                "CASE WHEN {} THEN {} ELSE {} END",
                self.condition(scope, size - 1),
                operand(self),
                operand(self)
            ),
            _ => self.column(ty, scope),
        }
    }

    fn condition(&mut self, scope: &Scope, size: u32) -> String {
        let ty = self.any_type();
        let operand = |generator: &mut Self| generator.value(ty, scope, size.saturating_sub(1));
        if size > 0 && self.nests(3) {
            let not = self.pick(&["", "NOT "]);
            return match self.roll(6) {
                0 | 1 => format!("{not}EXISTS {}", self.subquery(&[ty], scope)),
                2 | 3 => format!("{} {not}IN {}", operand(self), self.subquery(&[ty], scope)),
                4 => format!(
                    "({}, {}) {not}IN {}",
                    operand(self),
                    operand(self),
                    self.subquery(&[ty, ty], scope)
                ),
                _ => {
                    let (operator, quantifier) = (self.pick(&COMPARISONS), self.pick(&["ANY", "ALL"]));
                    format!("{} {operator} {quantifier} {}", operand(self), self.subquery(&[ty], scope))
                }
            };
        }
        let part = |generator: &mut Self| generator.condition(scope, size - 1);
        match self.roll(if size == 0 { 6 } else { 10 }) {
            0 => format!("{} IS {}NULL", operand(self), self.pick(&["", "NOT "])),
            1 => format!(
                "{} {}IN ({}, {})",
                operand(self),
                self.pick(&["", "NOT "]),
                self.literal(ty),
                self.literal(ty)
            ),
            2 => format!("{} IS DISTINCT FROM {}", operand(self), operand(self)),
            6 => format!("({} AND {})", part(self), part(self)),
            7 => format!("({} OR {})", part(self), part(self)),
            8 => format!("NOT ({})", part(self)),
            9 => format!("({}) IS NOT {}", part(self), self.pick(&["TRUE", "FALSE"])),
            _ => format!("{} {} {}", operand(self), self.pick(&COMPARISONS), operand(self)),
        }
    }
}

fn columns_of(name: &str) -> Scope {
    COLUMNS.iter().map(|(column, ty)| (format!("{name}.{column}"), *ty)).collect()
}
