//! Go templates: which names one uses, and what it gives.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use ballast_model::Parameters;
use gotmpl::{
    MissingKey, Value,
    parse::{Expr, ListNode, Node, Parser, PipeNode},
};

use super::sprig;

/// The name under which a template finds the cluster's parameters.
pub const PARAMETERS: &str = "parameters";
const GO_FUNCTIONS: &str =
    "and call eq ge gt html index js le len lt ne not or print printf println slice urlquery";
/// A template runs in the operator, beside every other cluster's passes.
const MOST_TURNS: u64 = 10_000;

pub struct Template {
    parsed: gotmpl::Template,
    /// The variables that it cannot do without.
    pub needs: BTreeSet<String>,
}

impl fmt::Debug for Template {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.parsed.name())
    }
}

impl Template {
    pub fn parse(name: &str, text: &str) -> Result<Self, String> {
        let blank = gotmpl::Template::new(name).missing_key(MissingKey::Error).max_range_iters(MOST_TURNS);
        let able = sprig::FUNCTIONS.into_iter().fold(blank, |it, (name, function)| it.func(name, function));
        let parsed = able.parse(text).map_err(|error| error.to_string())?;
        let (tree, definitions) =
            Parser::new(text, "{{", "}}").and_then(Parser::parse).map_err(|error| error.to_string())?;
        let mut names = Names::default();
        names.in_list(&tree, true);
        let needs = std::mem::take(&mut names.variables);
        // What the dot is in these depends on their callers.
        definitions.iter().for_each(|it| names.in_list(&it.body, false));
        let known = || GO_FUNCTIONS.split(' ').chain(sprig::FUNCTIONS.map(|it| it.0));
        match names.functions.iter().find(|name| known().all(|it| it != *name)) {
            Some(function) => Err(format!(
                "{name}: there is no function {function:?}; there are: {}",
                known().collect::<Vec<_>>().join(", ")
            )),
            None => Ok(Self { parsed, needs }),
        }
    }

    pub fn render(
        &self,
        variables: &BTreeMap<String, String>,
        parameters: &Parameters,
    ) -> Result<String, String> {
        let map = |all: &BTreeMap<String, String>| -> BTreeMap<String, Value> {
            all.iter().map(|(name, it)| (name.clone(), it.as_str().into())).collect()
        };
        let mut data = map(variables);
        data.insert(PARAMETERS.into(), map(parameters).into());
        self.parsed
            .execute_to_string(&data.into())
            .map_err(|error| format!("{}: {error}", self.parsed.name()))
    }
}

#[derive(Default)]
struct Names {
    variables: BTreeSet<String>,
    functions: BTreeSet<String>,
}

impl Names {
    /// `is_at_top` if the dot is still the map of variables.
    fn in_list(&mut self, list: &ListNode, is_at_top: bool) {
        for node in &list.nodes {
            match node {
                Node::List(list) => self.in_list(list, is_at_top),
                Node::Action(action) => self.in_pipe(&action.pipe, is_at_top),
                Node::Template(call) => call.pipe.iter().for_each(|pipe| self.in_pipe(pipe, is_at_top)),
                Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                    self.in_pipe(&branch.pipe, is_at_top);
                    self.in_list(&branch.body, is_at_top && matches!(node, Node::If(_)));
                    branch.else_body.iter().for_each(|list| self.in_list(list, is_at_top));
                }
                Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => {}
            }
        }
    }

    fn in_pipe(&mut self, pipe: &PipeNode, is_at_top: bool) {
        pipe.commands.iter().flat_map(|it| &it.args).for_each(|it| self.in_expression(it, is_at_top));
    }

    fn in_expression(&mut self, expression: &Expr, is_at_top: bool) {
        match expression {
            Expr::Field(_, path) if is_at_top => self.variables.extend(path.first().map(ToString::to_string)),
            Expr::Variable(_, name, path) if name == "$" => {
                self.variables.extend(path.first().map(ToString::to_string))
            }
            Expr::Identifier(_, name) => drop(self.functions.insert(name.to_string())),
            Expr::Pipe(_, pipe) => self.in_pipe(pipe, is_at_top),
            Expr::Chain(_, inner, _) => self.in_expression(inner, is_at_top),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(text: &str) -> Result<String, String> {
        let variables = [("HOSTS".into(), "a,b".into()), ("BYTES".into(), "2048".into())].into();
        Template::parse("file", text)?.render(&variables, &[("mode".into(), "say \"hi\"".into())].into())
    }

    #[test]
    fn names_are_found_in_branches_that_do_not_run() {
        let text = "{{ if false }}{{ .A }}{{ end }}{{ range .B }}{{ .inner }}{{ (len $.C) }}{{ else }}{{ .D }}{{ end }}";
        assert_eq!(Vec::from_iter(Template::parse("file", text).unwrap().needs), ["A", "B", "C", "D"]);
        assert!(
            render("{{ if false }}{{ lookup 1 }}{{ end }}").unwrap_err().contains("no function \"lookup\"")
        );
    }

    #[test]
    fn functions_take_their_arguments_in_sprigs_order() {
        let text = r#"{{ splitList "," .HOSTS | join ";" | replace "a" "c" }} {{ div .BYTES 1024 | max 1 }} {{ index .parameters "none" | default 7 }} {{ .parameters.mode | quote }}"#;
        assert_eq!(render(text).unwrap(), r#"c;b 2 7 "say \"hi\"""#);
    }

    #[test]
    fn a_template_that_cannot_end_well_is_an_error() {
        for text in [
            "{{ div 1 0 }}",
            "{{ range 100000000 }}{{ end }}",
            r#"{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}"#,
        ] {
            assert!(render(text).is_err(), "{text}");
        }
    }
}
