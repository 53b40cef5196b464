//! A definition's variables, and the templates that use them, as they are checked.

use k8s_openapi::api::core::v1::{EnvVar, EnvVarSource};
use regex_lite::Regex;

use super::{
    check_distinct,
    facts::Fact,
    indexed,
    kinds::*,
    template::{PARAMETERS, Template},
};
use crate::{
    Live,
    kubeblocks::{Findings, text},
    operations::each,
};

#[derive(Debug)]
pub(super) struct Declared {
    pub name: String,
    pub origin: Origin,
    pub expression: Option<Template>,
}

#[derive(Debug)]
pub(super) enum Origin {
    Text(String),
    /// The kubelet resolves it, so the operator never sees its value.
    Kubelet(Box<EnvVar>),
    Fact(Fact, Reference),
}

impl Declared {
    fn suits_templates(&self) -> bool {
        match &self.origin {
            Origin::Text(_) => true,
            Origin::Kubelet(_) => false,
            Origin::Fact(fact, _) => fact.suits_templates(),
        }
    }

    /// One that is about several components gives names that begin with its own.
    fn defines(&self, name: &str) -> bool {
        let is_stem =
            matches!(&self.origin, Origin::Fact(_, it) if it.multiple_cluster_object_option.is_some());
        name.strip_prefix(&self.name)
            .is_some_and(|rest| rest.is_empty() || (is_stem && rest.starts_with('_')))
    }
}

pub(super) enum Fragment<'a> {
    Text(&'a str),
    /// `$(NAME)`.
    Variable(&'a str),
}

/// As Kubernetes has it: `$$` is a dollar.
pub(super) fn fragments(text: &str) -> Vec<Fragment<'_>> {
    let Ok(reference) = Regex::new(r"\$\$|\$\(([A-Za-z_][A-Za-z0-9_]*)\)") else {
        return vec![Fragment::Text(text)];
    };
    let mut references = reference
        .captures_iter(text)
        .map(|found| found.get(1).map_or(Fragment::Text("$"), |name| Fragment::Variable(name.as_str())));
    reference
        .split(text)
        .flat_map(|between| [Some(Fragment::Text(between)), references.next()])
        .flatten()
        .collect()
}

pub(super) fn declare(spec: &ComponentDefinitionSpec, findings: &mut Findings) -> Vec<Declared> {
    check_distinct("spec.vars", each(&spec.vars), |it| &it.name, findings);
    let mut all = Vec::new();
    for (path, variable) in indexed("spec.vars", each(&spec.vars)) {
        let name = variable.name.clone();
        if name.is_empty()
            || name == PARAMETERS
            || name.starts_with("BALLAST_")
            || !name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        {
            findings.refuse(
                format!("{path}.name"),
                "use letters, digits and '_', and neither parameters nor a name that begins with BALLAST_",
            );
        }
        let origin = match &variable.value_from {
            Some(source) => source_of(&format!("{path}.valueFrom"), &name, source, spec, findings),
            None => Some(literal(&format!("{path}.value"), variable, &all, findings)),
        };
        all.push(Declared { name, origin: origin.unwrap_or(Origin::Text(String::new())), expression: None });
    }
    for (index, (path, variable)) in indexed("spec.vars", each(&spec.vars)).enumerate() {
        let (field, Some(expression)) = (format!("{path}.expression"), text(&variable.expression)) else {
            continue;
        };
        if !all[index].suits_templates() {
            findings.refuse(
                &field,
                "this variable is only in the environment, so nothing can be computed for it",
            );
        }
        all[index].expression = template(&field, &variable.name, expression, &all, findings);
    }
    all
}

fn literal(field: &str, variable: &Variable, earlier: &[Declared], findings: &mut Findings) -> Origin {
    let (value, mut is_known_here) = (variable.value.clone().unwrap_or_default(), true);
    for fragment in fragments(&value) {
        let Fragment::Variable(name) = fragment else { continue };
        match earlier.iter().find(|it| it.defines(name)) {
            Some(Declared { origin: Origin::Fact(Fact::OfRole(_), _), .. }) => {
                findings.refuse(field, format!("{name} changes while a pod runs"))
            }
            Some(other) => is_known_here &= other.suits_templates(),
            None => findings.refuse(field, format!("the variable {name} is not defined before it")),
        }
    }
    if is_known_here {
        Origin::Text(value)
    } else {
        Origin::Kubelet(EnvVar { name: variable.name.clone(), value: Some(value), value_from: None }.into())
    }
}

fn source_of(
    path: &str,
    name: &str,
    source: &Source,
    spec: &ComponentDefinitionSpec,
    findings: &mut Findings,
) -> Option<Origin> {
    let unsupported = [
        ("serviceRefVarRef", &source.service_ref_var_ref),
        ("hostNetworkVarRef", &source.host_network_var_ref),
    ];
    findings.refuse_unsupported(path, &unsupported);
    let references = [
        ("clusterVarRef", &source.cluster_var_ref),
        ("componentVarRef", &source.component_var_ref),
        ("credentialVarRef", &source.credential_var_ref),
        ("serviceVarRef", &source.service_var_ref),
        ("resourceVarRef", &source.resource_var_ref),
        ("tlsVarRef", &source.tls_var_ref),
    ];
    let references: Vec<_> =
        references.into_iter().filter_map(|(field, it)| Some((field, it.as_ref()?))).collect();
    let (field, reference) =
        match (&references[..], source.secret_key_ref.clone(), source.config_map_key_ref.clone()) {
            ([only], None, None) => *only,
            ([], secret_key_ref, config_map_key_ref)
                if secret_key_ref.is_some() != config_map_key_ref.is_some() =>
            {
                let value_from =
                    Some(EnvVarSource { secret_key_ref, config_map_key_ref, ..Default::default() });
                return Some(Origin::Kubelet(EnvVar { name: name.into(), value: None, value_from }.into()));
            }
            _ if unsupported.iter().any(|it| !it.1.is_unset()) => return None,
            _ => return findings.give_up(path, "name exactly one source"),
        };
    let path = format!("{path}.{field}");
    let fact = Fact::parse(field, text(&reference.name).unwrap_or_default(), &reference.facts)
        .map_err(|why| findings.refuse(&path, why))
        .ok()?;
    let (is_own, several) =
        (text(&reference.comp_def).is_none(), reference.multiple_cluster_object_option.as_ref());
    let why = match &fact {
        _ if several.is_some_and(|it| it.strategy != "individual" && it.strategy != "combined") => {
            "choose a strategy from: individual, combined".into()
        }
        _ if several.is_some() && !fact.suits_templates() => {
            "this fact can only be about one component".into()
        }
        Fact::OfRole(_) if !is_own => "roles are only known of the own component; leave compDef out".into(),
        Fact::OfRole(Live::Names(role) | Live::Hosts(role))
            if each(&spec.roles).iter().all(|it| it.name != *role) =>
        {
            format!("there is no role {role:?}")
        }
        Fact::Username(name) | Fact::Password(name)
            if is_own && each(&spec.system_accounts).iter().all(|it| it.name != *name) =>
        {
            format!("there is no account {name:?}")
        }
        Fact::Service(name, _)
            if is_own
                && !["", "headless"].contains(&name.as_str())
                && each(&spec.services).iter().all(|it| it.name != *name) =>
        {
            format!("there is no Service {name:?}")
        }
        _ => return Some(Origin::Fact(fact, reference.clone())),
    };
    findings.give_up(path, why)
}

/// Refuses one that needs a variable which it cannot have.
pub(super) fn template(
    field: &str,
    name: &str,
    text: &str,
    variables: &[Declared],
    findings: &mut Findings,
) -> Option<Template> {
    let template = Template::parse(name, text).map_err(|why| findings.refuse(field, why)).ok()?;
    let lacking = template.needs.iter().filter(|it| *it != PARAMETERS).filter_map(|needed| {
        match variables.iter().find(|it| it.defines(needed)) {
            Some(variable) => {
                (!variable.suits_templates()).then(|| format!("{needed} is only in the environment"))
            }
            None => Some(format!("the variable {needed} is not defined")),
        }
    });
    match lacking.collect::<Vec<_>>().join("; ") {
        why if why.is_empty() => Some(template),
        why => findings.give_up(field, format!("{name}: {why}")),
    }
}
