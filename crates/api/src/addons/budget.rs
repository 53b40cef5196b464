//! Bounds the memory and the time that templates take. They run in the operator, beside every other cluster's passes.
//!
//! The interpreter has no hook for that. So each parsed tree is rewritten to pass every argument and every result
//! through a function, which charges it to a budget.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use gotmpl::{
    TemplateError, Value,
    parse::{CommandNode, Expr, ListNode, Node, Number, PipeNode, Pos, SmolStr},
};

/// For one value, and for one template's output.
const MOST_VALUE_BYTES: usize = 1 << 20;
const MOST_TOTAL_BYTES: usize = 32 << 20;
/// What a value costs besides its text, so that no step is free.
pub const OVERHEAD_BYTES: usize = 32;
/// Printing and dropping a list both recurse.
const DEEPEST_LIST: usize = 32;
/// It takes a number of bytes and a value, charges both, and returns the value. No template can spell this name.
const CHARGE: &str = "(charge)";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Excess {
    Value,
    Depth,
    Total,
}

impl fmt::Display for Excess {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value => write!(formatter, "it makes a value of over {} MiB", MOST_VALUE_BYTES >> 20),
            Self::Depth => write!(formatter, "it nests lists more than {DEEPEST_LIST} deep"),
            Self::Total => write!(
                formatter,
                "the component's variables and templates handle over {} MiB in all",
                MOST_TOTAL_BYTES >> 20
            ),
        }
    }
}

impl From<Excess> for TemplateError {
    fn from(excess: Excess) -> Self {
        Self::Exec(excess.to_string())
    }
}

/// For a function that knows the size of its result before it makes it.
pub fn check_value(bytes: usize) -> Result<(), Excess> {
    if bytes > MOST_VALUE_BYTES { Err(Excess::Value) } else { Ok(()) }
}

/// For a function that knows only a generous bound. Its result is checked as well.
pub fn check_estimate(bytes: usize) -> Result<(), Excess> {
    if bytes > MOST_TOTAL_BYTES { Err(Excess::Value) } else { Ok(()) }
}

/// No less than the length of its text. A list that has one item twice counts it twice.
pub fn size(value: &Value) -> Result<usize, Excess> {
    fn add(sum: usize, value: &Value, depth: usize) -> Result<usize, Excess> {
        let sum = sum + OVERHEAD_BYTES + value.as_str().map_or(0, str::len);
        check_value(sum)?;
        match value {
            Value::List(_) if depth == DEEPEST_LIST => Err(Excess::Depth),
            Value::List(items) => items.iter().try_fold(sum, |sum, it| add(sum, it, depth + 1)),
            Value::Map(map) => map.iter().try_fold(sum, |sum, (key, it)| add(sum + key.len(), it, depth)),
            _ => Ok(sum),
        }
    }
    add(0, value, 0)
}

/// The bytes that one component's variables and templates have handled. Clones share the count.
#[derive(Clone, Default)]
pub struct Budget(Arc<AtomicUsize>);

impl Budget {
    pub fn charge(&self, bytes: usize) -> Result<(), Excess> {
        let total = self.0.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if total > MOST_TOTAL_BYTES { Err(Excess::Total) } else { Ok(()) }
    }

    pub fn append(&self, text: &mut String, more: &str) -> Result<(), Excess> {
        check_value(text.len() + more.len())?;
        self.charge(more.len()).map(|()| text.push_str(more))
    }

    /// Every tree of `template` must have been through [`instrument`].
    pub fn execute(&self, template: &gotmpl::Template, data: &Value) -> gotmpl::Result<String> {
        self.charge(size(data)?)?;
        let budget = self.clone();
        let charge = move |arguments: &[Value]| {
            let [Value::Int(bytes), value] = arguments else { return Ok(Value::Nil) };
            budget.charge(*bytes as usize + size(value)?)?;
            Ok(value.clone())
        };
        let mut output = Output { text: String::new(), budget: self, excess: None };
        let outcome =
            template.clone().func(CHARGE, charge).execute_template_fmt(&mut output, template.name(), data);
        output.excess.map_or(outcome, |it| Err(it.into())).map(|()| output.text)
    }
}

struct Output<'a> {
    text: String,
    budget: &'a Budget,
    excess: Option<Excess>,
}

impl fmt::Write for Output<'_> {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        self.budget.append(&mut self.text, more).map_err(|excess| {
            self.excess = Some(excess);
            fmt::Error
        })
    }
}

/// Turns `f .a | g` into `f (charge .a) | charge | g | charge`.
pub fn instrument(list: &mut ListNode) {
    for node in &mut list.nodes {
        match node {
            Node::List(list) => instrument(list),
            Node::Action(action) => instrument_pipe(&mut action.pipe),
            Node::Template(call) => {
                call.pipe.iter_mut().for_each(instrument_pipe);
                // Templates that only call each other must run out too.
                let own =
                    charge(call.pos, call.name.len(), call.pipe.is_none().then_some(Expr::Nil(call.pos)));
                call.pipe.get_or_insert_with(|| pipe_of(call.pos, Vec::new())).commands.push(own);
            }
            Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                instrument_pipe(&mut branch.pipe);
                instrument(&mut branch.body);
                branch.else_body.iter_mut().for_each(instrument);
            }
            Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => {}
        }
    }
}

fn instrument_pipe(pipe: &mut PipeNode) {
    for mut command in std::mem::take(&mut pipe.commands) {
        let (at, bytes) =
            (command.pos, length(&pipe.decl) + command.args.iter_mut().map(descend).sum::<usize>());
        for argument in command.args.iter_mut().skip(1) {
            let written = std::mem::replace(argument, Expr::Nil(at));
            *argument = Expr::Pipe(at, pipe_of(at, vec![charge(at, 0, Some(written))]));
        }
        pipe.commands.extend([command, charge(at, bytes, None)]);
    }
}

/// Instruments the pipelines in it, and returns the length of its names, which take time to look up.
fn descend(expression: &mut Expr) -> usize {
    match expression {
        Expr::Pipe(_, pipe) => {
            instrument_pipe(pipe);
            0
        }
        Expr::Chain(_, inner, path) => descend(inner) + length(path),
        Expr::Variable(_, name, path) => name.len() + length(path),
        Expr::Field(_, path) => length(path),
        _ => 0,
    }
}

fn length(names: &[SmolStr]) -> usize {
    names.iter().map(|it| it.len()).sum()
}

/// Without a `value`, it takes the one that is piped in.
fn charge(pos: Pos, bytes: usize, value: Option<Expr>) -> CommandNode {
    let call = [Expr::Identifier(pos, CHARGE.into()), Expr::Number(pos, Number::Int(bytes as i64))];
    CommandNode { pos, args: call.into_iter().chain(value).collect() }
}

fn pipe_of(pos: Pos, commands: Vec<CommandNode>) -> PipeNode {
    PipeNode { pos, decl: Vec::new(), commands, is_assign: false }
}
