//! Works on parsed templates: finds what they call and read, and adds the calls that count their steps.

use gotmpl::parse::{ActionNode, CommandNode, Expr, ListNode, Node, Number, PipeNode, Pos, SmolStr};

use super::budget::steps_for;

/// These two functions return their last argument. No template can call them, since their names have a space.
/// This one takes as many steps as its first argument says.
pub const COUNT: &str = "count steps";
/// This one takes steps by the length of its argument.
pub const WEIGH: &str = "weigh value";

/// The library's own functions whose time grows with their arguments, and that make no text.
const COMPARISONS: [&str; 6] = ["eq", "ne", "lt", "le", "gt", "ge"];
const SLICE: &str = "slice";
const NOWHERE: Pos = Pos { offset: 0, line: 0 };

/// The names that lead from the parameters to a value. An empty path is all of them.
pub type Path = Vec<String>;

pub fn functions(list: &ListNode) -> Vec<String> {
    let mut names = Vec::new();
    each_argument(list, true, &mut |argument, _| {
        if let Expr::Identifier(_, name) = argument {
            names.push(name.to_string());
        }
    });
    names
}

/// Returns the paths that a template starts from. It can see only what is at or below one of them, since a
/// variable, the dot of a block, and the dot of a template that it calls all get their value from one.
pub fn paths(list: &ListNode) -> Vec<Path> {
    let mut paths = Vec::new();
    let path = |fields: &[SmolStr]| fields.iter().map(SmolStr::to_string).collect();
    each_argument(list, true, &mut |argument, dot_is_root| match argument {
        Expr::Dot(_) if dot_is_root => paths.push(Path::new()),
        Expr::Field(_, fields) if dot_is_root => paths.push(path(fields)),
        Expr::Variable(_, name, fields) if name == "$" => paths.push(path(fields)),
        _ => {}
    });
    paths
}

type Visit<'a> = dyn FnMut(&Expr, bool) + 'a;

fn each_argument(list: &ListNode, dot_is_root: bool, visit: &mut Visit) {
    fn in_pipe(pipe: &PipeNode, dot_is_root: bool, visit: &mut Visit) {
        for mut argument in pipe.commands.iter().flat_map(|command| &command.args) {
            while let Expr::Chain(_, inner, _) = argument {
                argument = inner;
            }
            match argument {
                Expr::Pipe(_, inner) => in_pipe(inner, dot_is_root, visit),
                other => visit(other, dot_is_root),
            }
        }
    }
    for node in &list.nodes {
        match node {
            Node::Action(action) => in_pipe(&action.pipe, dot_is_root, visit),
            Node::Template(call) => call.pipe.iter().for_each(|pipe| in_pipe(pipe, dot_is_root, visit)),
            Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                in_pipe(&branch.pipe, dot_is_root, visit);
                each_argument(&branch.body, dot_is_root && matches!(node, Node::If(_)), visit);
                branch.else_body.iter().for_each(|body| each_argument(body, dot_is_root, visit));
            }
            Node::List(inner) => each_argument(inner, dot_is_root, visit),
            Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => {}
        }
    }
}

/// Makes each block start by paying for its own words. Every round of a loop and every call of a template runs
/// a block, so no work goes uncounted.
pub fn meter(list: &mut ListNode) {
    meter_block(list, 0);
}

fn meter_block(list: &mut ListNode, entry_steps: usize) {
    let mut steps = 1 + entry_steps + list.nodes.len();
    for node in &mut list.nodes {
        match node {
            Node::Action(action) => steps += meter_pipe(&mut action.pipe),
            Node::Template(call) => steps += steps_for(call.name.len()) + call.pipe.as_mut().map_or(0, meter_pipe),
            Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                steps += meter_pipe(&mut branch.pipe);
                // A loop sets its variables in each round.
                meter_block(&mut branch.body, steps_of_names(&branch.pipe.decl));
                branch.else_body.iter_mut().for_each(meter);
            }
            Node::List(inner) => meter(inner),
            Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => {}
        }
    }
    list.nodes.insert(0, count(steps));
}

/// Returns the steps that the pipeline takes whatever its values, and has it pay for the rest as it runs.
fn meter_pipe(pipe: &mut PipeNode) -> usize {
    let mut steps = steps_of_names(&pipe.decl);
    for mut command in std::mem::take(&mut pipe.commands) {
        steps += command.args.iter_mut().map(meter_argument).sum::<usize>();
        let function = match command.args.first() {
            Some(Expr::Identifier(_, name)) => name.clone(),
            _ => SmolStr::default(),
        };
        // A comparison reads no more of a piped value than of the one that it is compared with.
        if COMPARISONS.contains(&function.as_str()) {
            let operands = command.args.split_off(1);
            command.args.extend(operands.into_iter().map(|it| Expr::Pipe(NOWHERE, pipe_of(call(WEIGH, [it])))));
        }
        pipe.commands.push(command);
        if function == SLICE {
            pipe.commands.push(call(WEIGH, []));
        }
    }
    steps
}

fn meter_argument(argument: &mut Expr) -> usize {
    1 + match argument {
        Expr::Pipe(_, pipe) => meter_pipe(pipe),
        Expr::Chain(_, inner, fields) => meter_argument(inner) + steps_of_names(fields),
        Expr::Field(_, fields) => steps_of_names(fields),
        Expr::Variable(_, name, fields) => steps_for(name.len()) + steps_of_names(fields),
        Expr::Dot(_) | Expr::Identifier(..) | Expr::String(..) | Expr::Number(..) | Expr::Bool(..) | Expr::Nil(_) => 0,
    }
}

fn steps_of_names(names: &[SmolStr]) -> usize {
    names.iter().map(|name| 1 + steps_for(name.len())).sum()
}

/// An action that takes steps, and prints nothing.
fn count(steps: usize) -> Node {
    action(call(COUNT, [number(steps), Expr::String(NOWHERE, "".into())]))
}

/// Returns a template that prints what a function makes of the elements of its dot.
pub fn call_with_elements(function: &str, elements: usize) -> ListNode {
    let element = |at| Expr::Pipe(NOWHERE, pipe_of(call("index", [Expr::Dot(NOWHERE), number(at)])));
    ListNode { pos: NOWHERE, nodes: vec![action(call(function, (0..elements).map(element)))] }
}

fn action(command: CommandNode) -> Node {
    Node::Action(ActionNode { pos: NOWHERE, pipe: pipe_of(command) })
}

fn pipe_of(command: CommandNode) -> PipeNode {
    PipeNode { pos: NOWHERE, decl: Vec::new(), commands: vec![command], is_assign: false }
}

fn call(function: &str, arguments: impl IntoIterator<Item = Expr>) -> CommandNode {
    let function = Expr::Identifier(NOWHERE, function.into());
    CommandNode { pos: NOWHERE, args: std::iter::once(function).chain(arguments).collect() }
}

fn number(number: usize) -> Expr {
    Expr::Number(NOWHERE, Number::Int(number as i64))
}
