//! Reads SQL/JSON paths: accessors, filters, methods and arithmetic.

use std::ops::RangeInclusive;

use seine_types::json::{Json, to_jsonb};
use seine_types::numeric::Rounding;
use seine_types::{Decimal, Error, Result, bail, err};

use crate::Comparison;

const MAX_NESTING: usize = 100;
/// The depth that is written `last`. As both bounds, it picks the scalars at any depth.
pub(super) const DEEPEST: u32 = u32::MAX;

pub(super) struct Path {
    pub(super) strict: bool,
    pub(super) body: PathNode,
}

pub(super) enum PathNode {
    Items(Start, Vec<Step>),
    Test(Box<Test>),
}

pub(super) enum Start {
    Root,
    Current,
    /// The last subscript of the array that is being subscripted.
    Last,
    Variable(String),
    /// In jsonb's normal form.
    Literal(String),
    /// A sign before each of a node's items.
    Signed {
        negative: bool,
        operand: Box<PathNode>,
    },
    /// Operators of one precedence, each with its right operand, applied from the left.
    Arithmetic(Box<PathNode>, Vec<(char, PathNode)>),
}

pub(super) enum Step {
    Member(String),
    AllMembers,
    /// What the item holds at these depths. It is itself at depth 0.
    Descendants(RangeInclusive<u32>),
    /// Subscripts, each perhaps with the end of a range.
    Elements(Vec<(PathNode, Option<PathNode>)>),
    AllElements,
    Filter(PathNode),
    Type,
    Size,
    /// A method that gives a number for a number.
    Numeric(fn(&Decimal) -> Decimal),
    Double,
}

pub(super) enum Test {
    Compare(Comparison, PathNode, PathNode),
    StartsWith(PathNode, PathNode),
    LikeRegex { subject: PathNode, pattern: String, flags: String },
    Exists(PathNode),
    IsUnknown(PathNode),
    Not(PathNode),
    All(Vec<PathNode>),
    Any(Vec<PathNode>),
}

impl From<Test> for PathNode {
    fn from(test: Test) -> Self {
        Self::Test(Box::new(test))
    }
}

pub(super) fn parse(text: &str) -> Result<Path> {
    let mut parser = Parser { rest: text, depth: 0, in_filter: false, in_subscript: false };
    let strict = !parser.eat_word("lax") && parser.eat_word("strict");
    let body = parser.disjunction()?;
    if parser.rest.trim_ascii().is_empty() { Ok(Path { strict, body }) } else { Err(parser.unexpected()) }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    in_filter: bool,
    in_subscript: bool,
}

fn unsupported(what: &str) -> Error {
    err!(FEATURE_NOT_SUPPORTED, "{what} in a JSON path is not supported")
}

impl<'a> Parser<'a> {
    fn eat(&mut self, mark: &str) -> bool {
        self.rest = self.rest.trim_ascii_start();
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, mark: &str) -> Result<()> {
        if self.eat(mark) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn unexpected(&self) -> Error {
        match self.rest.trim_ascii_start().chars().next() {
            Some(found) => err!(SYNTAX_ERROR, "syntax error at or near \"{found}\" of jsonpath input"),
            None => err!(SYNTAX_ERROR, "syntax error at end of jsonpath input"),
        }
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        taken
    }

    fn word(&mut self) -> &'a str {
        self.take_while(|c| c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii())
    }

    fn eat_word(&mut self, wanted: &str) -> bool {
        self.rest = self.rest.trim_ascii_start();
        let before = self.rest;
        let found = self.word() == wanted;
        if !found {
            self.rest = before;
        }
        found
    }

    /// A quoted string, as jsonb. A backslash before any other character than JSON's just drops out.
    fn string(&mut self) -> Result<String> {
        self.expect("\"")?;
        let mut json = String::from('"');
        loop {
            json.push_str(self.take_while(|c| c != '"' && c != '\\'));
            let mut characters = self.rest.chars();
            match (characters.next(), characters.next()) {
                (Some('"'), _) => return self.expect("\"").and_then(|()| to_jsonb(&(json + "\""))),
                (_, Some('x' | 'v')) => return Err(unsupported("this escape")),
                (_, Some(escaped)) => {
                    json.extend("\"\\bfnrtu".contains(escaped).then_some('\\').into_iter().chain([escaped]))
                }
                _ => bail!(SYNTAX_ERROR, "unterminated string in jsonpath input"),
            }
            self.rest = characters.as_str();
        }
    }

    fn text(&mut self) -> Result<String> {
        Ok(Json::new(&self.string()?).text()?.unwrap_or_default().into_owned())
    }

    fn condition(&self, node: PathNode) -> Result<PathNode> {
        if let PathNode::Test(_) = node { Ok(node) } else { Err(self.unexpected()) }
    }

    fn joined(
        &mut self,
        mark: &str,
        term: fn(&mut Self) -> Result<PathNode>,
        join: fn(Vec<PathNode>) -> Test,
    ) -> Result<PathNode> {
        let mut terms = vec![term(self)?];
        while self.eat(mark) {
            terms.push(term(self)?);
        }
        if terms.len() == 1 {
            return Ok(terms.remove(0));
        }
        Ok(join(terms.into_iter().map(|term| self.condition(term)).collect::<Result<_>>()?).into())
    }

    fn disjunction(&mut self) -> Result<PathNode> {
        self.joined("||", |this| this.joined("&&", Self::predicate, Test::All), Test::Any)
    }

    fn nested<T>(&mut self, rule: fn(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            bail!(STATEMENT_TOO_COMPLEX, "a JSON path is nested more than {MAX_NESTING} levels deep");
        }
        let inner = rule(self);
        self.depth -= 1;
        inner
    }

    fn parenthesized(&mut self) -> Result<PathNode> {
        self.expect("(")?;
        let inner = self.nested(Self::disjunction)?;
        self.expect(")").map(|()| inner)
    }

    fn predicate(&mut self) -> Result<PathNode> {
        let negated = self.eat("!");
        let left =
            if self.eat_word("exists") { Test::Exists(self.parenthesized()?).into() } else { self.sum()? };
        let comparisons = [
            ("==", Comparison::Equal),
            ("!=", Comparison::NotEqual),
            ("<>", Comparison::NotEqual),
            ("<=", Comparison::LessOrEqual),
            (">=", Comparison::GreaterOrEqual),
            ("<", Comparison::Less),
            (">", Comparison::Greater),
        ];
        let test = if negated {
            Test::Not(self.condition(left)?)
        } else if let Some((_, comparison)) = comparisons.into_iter().find(|(mark, _)| self.eat(mark)) {
            Test::Compare(comparison, left, self.sum()?)
        } else if self.eat_word("is") {
            self.expect("unknown")?;
            Test::IsUnknown(self.condition(left)?)
        } else if self.eat_word("starts") {
            self.expect("with")?;
            Test::StartsWith(left, self.operand()?)
        } else if self.eat_word("like_regex") {
            let pattern = self.text()?;
            let flags = if self.eat_word("flag") { self.text()? } else { String::new() };
            Test::LikeRegex { subject: left, pattern, flags: regex_flags(&flags)? }
        } else {
            return Ok(left);
        };
        Ok(test.into())
    }

    fn sum(&mut self) -> Result<PathNode> {
        self.arithmetic("+-", |this| this.arithmetic("*/%", Self::signed))
    }

    fn operator(&mut self, among: &str) -> Option<char> {
        self.rest = self.rest.trim_ascii_start();
        let operator = self.rest.chars().next().filter(|&found| among.contains(found))?;
        self.rest = &self.rest[1..];
        Some(operator)
    }

    fn value(&self, node: PathNode) -> Result<PathNode> {
        if let PathNode::Items(..) = node { Ok(node) } else { Err(self.unexpected()) }
    }

    fn arithmetic(&mut self, operators: &str, term: fn(&mut Self) -> Result<PathNode>) -> Result<PathNode> {
        let first = term(self)?;
        let mut rest = Vec::new();
        while let Some(operator) = self.operator(operators) {
            let right = term(self)?;
            rest.push((operator, self.value(right)?));
        }
        if rest.is_empty() {
            return Ok(first);
        }
        Ok(PathNode::Items(Start::Arithmetic(Box::new(self.value(first)?), rest), Vec::new()))
    }

    fn signed(&mut self) -> Result<PathNode> {
        let signs = std::iter::from_fn(|| self.operator("+-"));
        let negative = signs.map(|sign| sign == '-').reduce(|a, b| a != b);
        let operand = self.operand()?;
        let Some(negative) = negative else { return Ok(operand) };
        Ok(PathNode::Items(Start::Signed { negative, operand: Box::new(self.value(operand)?) }, Vec::new()))
    }

    fn operand(&mut self) -> Result<PathNode> {
        self.rest = self.rest.trim_ascii_start();
        let (start, mut steps) = match self.rest.bytes().next() {
            Some(b'(') => match self.parenthesized()? {
                PathNode::Items(start, steps) => (start, steps),
                test => return Ok(test),
            },
            _ => (self.start()?, Vec::new()),
        };
        while let Some(step) = self.step()? {
            steps.push(step);
        }
        Ok(PathNode::Items(start, steps))
    }

    fn start(&mut self) -> Result<Start> {
        if self.eat("$") {
            let name = if self.rest.starts_with('"') { self.text()? } else { self.word().to_owned() };
            return Ok(if name.is_empty() { Start::Root } else { Start::Variable(name) });
        }
        if self.in_subscript && self.eat_word("last") {
            return Ok(Start::Last);
        }
        if self.in_filter && self.eat("@") {
            return Ok(Start::Current);
        }
        if self.rest.starts_with('"') {
            return self.string().map(Start::Literal);
        }
        if let Some(word) = ["true", "false", "null"].into_iter().find(|word| self.eat_word(word)) {
            return Ok(Start::Literal(word.into()));
        }
        let before = self.rest;
        let digits = self.take_while(|c| matches!(c, '0'..='9' | '.' | 'e' | 'E'));
        to_jsonb(digits).map(Start::Literal).map_err(|_| {
            self.rest = before;
            self.unexpected()
        })
    }

    fn step(&mut self) -> Result<Option<Step>> {
        if self.eat("?") {
            let was_in_filter = std::mem::replace(&mut self.in_filter, true);
            let test = self.parenthesized()?;
            self.in_filter = was_in_filter;
            return Ok(Some(Step::Filter(self.condition(test)?)));
        }
        if self.eat("[") {
            let step =
                if self.eat("*") { Step::AllElements } else { Step::Elements(self.nested(Self::ranges)?) };
            return self.expect("]").map(|()| Some(step));
        }
        if !self.eat(".") {
            return Ok(None);
        }
        if self.eat("**") {
            return Ok(Some(Step::Descendants(if self.eat("{") { self.depths()? } else { 0..=DEEPEST })));
        }
        if self.eat("*") {
            return Ok(Some(Step::AllMembers));
        }
        if self.rest.starts_with('"') {
            return Ok(Some(Step::Member(self.text()?)));
        }
        let step = match (self.word(), self.eat("(")) {
            ("", _) => return Err(self.unexpected()),
            (name, false) => return Ok(Some(Step::Member(name.into()))),
            ("type", true) => Step::Type,
            ("size", true) => Step::Size,
            ("abs", true) => Step::Numeric(Decimal::abs),
            ("floor", true) => Step::Numeric(|number| number.rescale(0, Rounding::Down)),
            ("ceiling", true) => Step::Numeric(|number| number.rescale(0, Rounding::Up)),
            ("double", true) => Step::Double,
            (method, true) => return Err(unsupported(&format!("the method {method}()"))),
        };
        self.expect(")").map(|()| Some(step))
    }

    fn ranges(&mut self) -> Result<Vec<(PathNode, Option<PathNode>)>> {
        let was_in_subscript = std::mem::replace(&mut self.in_subscript, true);
        let index = |this: &mut Self| this.sum().and_then(|node| this.value(node));
        let mut ranges = Vec::new();
        while ranges.is_empty() || self.eat(",") {
            ranges.push((index(self)?, self.eat_word("to").then(|| index(self)).transpose()?));
        }
        self.in_subscript = was_in_subscript;
        Ok(ranges)
    }

    fn depths(&mut self) -> Result<RangeInclusive<u32>> {
        let depth = |this: &mut Self| match this.eat_word("last") {
            true => Ok(DEEPEST),
            false => this.word().parse().map_err(|_| this.unexpected()),
        };
        let least = depth(self)?;
        let most = if self.eat_word("to") { depth(self)? } else { least };
        self.expect("}").map(|()| least..=most)
    }
}

/// Turns XQuery's flags into those of SQL's regular expressions.
fn regex_flags(flags: &str) -> Result<String> {
    if !flags.chars().all(|flag| "imqs".contains(flag)) {
        return Err(unsupported("this like_regex flag"));
    }
    let newlines = match (flags.contains('s'), flags.contains('m')) {
        (true, true) => 'w',
        (true, false) => 's',
        (false, true) => 'n',
        (false, false) => 'p',
    };
    Ok(flags.chars().filter(|flag| "iq".contains(*flag)).chain([newlines]).collect())
}
