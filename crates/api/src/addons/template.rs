//! Go templates: which names one uses, and what it gives.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use ballast_model::Parameters;
use gotmpl::{
    MissingKey, TemplateError, Value,
    parse::{Expr, ListNode, Node, Parser, PipeNode},
};

use super::{
    budget::{self, Budget},
    sprig,
};

/// The name under which a template finds the cluster's parameters.
pub const PARAMETERS: &str = "parameters";
const GO_FUNCTIONS: &str =
    "and call eq ge gt html index js le len lt ne not or print printf println slice urlquery";
/// The most iterations that all the `range` loops of one template may make together.
const MOST_TURNS: u64 = 10_000;
/// These two bound the parsed trees, which the operator keeps.
const MOST_SOURCE_BYTES: usize = 256 << 10;
const MOST_EXPRESSIONS: usize = 10_000;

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
        if text.len() > MOST_SOURCE_BYTES {
            return Err(format!("{name}: it has {}", crate::excess(text.len(), MOST_SOURCE_BYTES)));
        }
        let written = gotmpl::Template::new(name).parse(text).map_err(|error| error.to_string())?;
        let (tree, definitions) =
            Parser::new(text, "{{", "}}").and_then(Parser::parse).map_err(|error| error.to_string())?;
        let mut names = Names::default();
        names.in_list(&tree, true);
        let needs = std::mem::take(&mut names.variables);
        // What the dot is in these depends on their callers.
        definitions.iter().for_each(|it| names.in_list(&it.body, false));
        if names.expressions > MOST_EXPRESSIONS {
            return Err(format!("{name}: it has over {MOST_EXPRESSIONS} expressions"));
        }
        let known = || GO_FUNCTIONS.split(' ').chain(sprig::FUNCTIONS.map(|it| it.0));
        match names.functions.iter().find(|name| known().all(|it| it != *name)) {
            Some(function) => Err(format!(
                "{name}: there is no function {function:?}; there are: {}",
                known().collect::<Vec<_>>().join(", ")
            )),
            None => Ok(Self { parsed: instrumented(&written, &tree), needs }),
        }
    }

    pub fn render(
        &self,
        variables: &BTreeMap<String, String>,
        parameters: &Parameters,
        budget: &Budget,
    ) -> Result<String, String> {
        let map = |all: &BTreeMap<String, String>| -> BTreeMap<String, Value> {
            all.iter().map(|(name, it)| (name.clone(), it.as_str().into())).collect()
        };
        let mut data = map(variables);
        data.insert(PARAMETERS.into(), map(parameters).into());
        budget.execute(&self.parsed, &data.into()).map_err(|error| match error {
            TemplateError::RangeIterLimit => {
                format!("{}: its ranges take over {MOST_TURNS} turns", self.parsed.name())
            }
            other => format!("{}: {other}", self.parsed.name()),
        })
    }
}

/// `written` lists its `top` under its own name, unless that is blank.
fn instrumented(written: &gotmpl::Template, top: &ListNode) -> gotmpl::Template {
    let blank = gotmpl::Template::new(written.name())
        .missing_key(MissingKey::Error)
        .max_range_iters(MOST_TURNS)
        .func("printf", sprig::printf);
    let able = sprig::FUNCTIONS.into_iter().fold(blank, |it, (name, function)| it.func(name, function));
    let names: BTreeSet<&str> = written.templates().into_iter().chain([written.name()]).collect();
    names.into_iter().fold(able, |it, name| {
        let mut tree = written.lookup(name).unwrap_or(top).clone();
        budget::instrument(&mut tree);
        it.add_parse_tree(name, tree)
    })
}

#[derive(Default)]
struct Names {
    variables: BTreeSet<String>,
    functions: BTreeSet<String>,
    expressions: usize,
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
        self.expressions += 1;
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
        let parameters = [("mode".into(), "say \"hi\"".into())].into();
        Template::parse("file", text)?.render(&variables, &parameters, &Budget::default())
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

    #[test]
    fn the_budget_changes_no_result() {
        let cases = [
            (" \n", " \n"),
            (r#"{{ "a" | printf "%03d %-3s|%[1]x %q" 10 }}"#, r#"010 a  |a "a""#),
            (r#"{{ or 1 (fail "not lazy") }} {{ and 0 (fail "not lazy") }} {{ eq nil nil }}"#, "1 0 true"),
            (
                r#"{{ $a := "" }}{{ range $i, $it := list 7 8 }}{{ $a = print $a $i "=" $it }}{{ end }}{{ $a }}"#,
                "0=71=8",
            ),
            (
                r#"{{ block "b" .BYTES }}{{ . }}{{ end }}{{ template "b" }} {{ len (.parameters).mode }}"#,
                "2048<no value> 8",
            ),
            (
                r#"{{ define "d" }}{{ if . }}{{ . }}{{ template "d" sub . 1 }}{{ end }}{{ end }}{{ template "d" 3 }}"#,
                "321",
            ),
        ];
        for (text, expected) in cases {
            assert_eq!(render(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_template_is_refused_by_name_before_it_exhausts_memory_or_time() {
        const VALUE: &str = "a value of over 1 MiB";
        const TOTAL: &str = "over 32 MiB in all";
        let with_wide = |rest: &str| format!(r#"{{{{ $a := printf "%60000s" "" }}}}{rest}"#);
        let doubling = |step: &str| {
            format!(r#"{{{{ $a := "\\ " }}}}{{{{ range 64 }}}}{{{{ $a = {step} }}}}{{{{ end }}}}"#)
        };
        let fork = |n: u32| {
            format!(
                r#"{{{{ define "{n}" }}}}{0}{0}{{{{ end }}}}"#,
                format_args!(r#"{{{{ template "{}" }}}}"#, n + 1)
            )
        };
        let forks: String = (0..64).map(fork).collect();
        let mut cases = vec![
            (with_wide("{{ range 9000 }}{{ $a }}{{ end }}"), VALUE),
            (format!("{{{{ range 9000 }}}}{}{{{{ end }}}}", "x".repeat(1000)), VALUE),
            (with_wide(r#"{{ replace "" $a $a }}"#), VALUE),
            (with_wide(r#"{{ splitList "" $a }}"#), VALUE),
            (with_wide(r#"{{ slice $a 40000 | splitList "" | join $a }}"#), VALUE),
            (with_wide(r#"{{ printf (replace " " "%[1]s" $a) $a }}"#), VALUE),
            (with_wide(r#"{{ printf (replace " " "%[1]*[1]d" $a) 60000 }}"#), VALUE),
            (format!(r#"{{{{ printf "{}" 1 }}}}"#, "%999999999[1]d".repeat(9000)), VALUE),
            (with_wide(&format!("{{{{ print {} }}}}", "$a ".repeat(9000))), TOTAL),
            (with_wide("{{ range 9000 }}{{ $b := upper $a }}{{ end }}"), TOTAL),
            (forks + r#"{{ define "64" }}{{ end }}{{ template "0" }}"#, TOTAL),
            (doubling("list $a"), "nests lists"),
            ("{{ range 999 }}{{ range 999 }}{{ end }}{{ end }}".into(), "over 10000 turns"),
            (r#"{{ template "file" }}"#.into(), "recursion limit"),
            ("{{1}}".repeat(10_001), "over 10000 expressions"),
            ("x".repeat(257 << 10), "it has 257 KiB, and may have 256"),
        ];
        let steps =
            ["print $a $a", "println $a $a", r#"printf "%s%s" $a $a"#, "list $a $a", "quote $a", "js $a"];
        cases.extend(steps.map(|step| (doubling(step), VALUE)));
        for (text, expected) in cases {
            let refusal = render(&text).map(|it| it.len()).unwrap_err();
            assert!(refusal.starts_with("file: ") && refusal.contains(expected), "{text:.200}: {refusal}");
        }
    }
}
