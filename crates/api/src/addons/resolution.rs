//! The values of a definition's variables, for one group.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{EnvVar, EnvVarSource, SecretKeySelector};

use super::{
    budget::{Budget, Excess},
    facts::{Fact, Subject, Value},
    kinds::*,
    variables::{Declared, Fragment, Origin, fragments},
};
use crate::{
    Live,
    kubeblocks::{is_of_series, text},
};

#[derive(Default)]
pub(super) struct Resolved {
    pub texts: BTreeMap<String, String>,
    /// For the pod, in order. The texts are there without their values.
    pub env: Vec<EnvVar>,
    pub live: BTreeMap<String, Live>,
    pub secrets: BTreeSet<String>,
}

/// A variable of the same name in the cluster's manifest goes first.
pub(super) fn resolve(
    variables: &[Declared],
    own: Subject,
    all: &[Subject],
    budget: &Budget,
) -> Result<Resolved, String> {
    let mut resolved = Resolved::default();
    let users = |name: &str| own.spec.pod.env.iter().find(|it| it.name == name);
    for Declared { name, origin, .. } in variables {
        let values = match origin {
            _ if let Some(users) = users(name) => {
                Vec::from_iter(users.value.clone().map(|it| (name.clone(), Value::Text(it))))
            }
            Origin::Text(text) => {
                let text = expand(text, &resolved.texts, budget)
                    .map_err(|why| format!("the variable {name}: {why}"))?;
                vec![(name.clone(), Value::Text(text))]
            }
            Origin::Fact(fact, reference) => select(name, fact, reference, own, all)
                .map_err(|why| format!("the variable {name}: {why}"))?,
            Origin::Kubelet(variable) => {
                resolved.secrets.extend(variable.value.as_ref().map(|_| name.clone()));
                resolved.env.push(EnvVar::clone(variable));
                continue;
            }
        };
        for (name, value) in values {
            let mut variable = EnvVar { name: name.clone(), ..EnvVar::default() };
            match value {
                Value::Text(text) => drop(resolved.texts.insert(name, text)),
                Value::Live(live) => drop(resolved.live.insert(name, live)),
                Value::Password(secret, account) => {
                    let is_own = own.spec.accounts.iter().any(|it| it.secret == secret);
                    resolved.live.extend(is_own.then_some((name, Live::Password(account))));
                    let secret_key_ref =
                        Some(SecretKeySelector { name: secret, key: "password".into(), optional: None });
                    variable.value_from = Some(EnvVarSource { secret_key_ref, ..Default::default() });
                }
            }
            // Those of single shards come and go, which must replace no pod.
            resolved.env.extend(variables.iter().any(|it| it.name == variable.name).then_some(variable));
        }
    }
    for (name, expression) in variables
        .iter()
        .filter(|it| users(&it.name).is_none())
        .filter_map(|it| Some((&it.name, it.expression.as_ref()?)))
    {
        let value = expression.render(&resolved.texts, &own.spec.parameters, budget)?;
        resolved.texts.insert(name.clone(), value);
    }
    Ok(resolved)
}

fn expand(text: &str, earlier: &BTreeMap<String, String>, budget: &Budget) -> Result<String, Excess> {
    let mut expanded = String::new();
    for fragment in fragments(text) {
        let more = match fragment {
            Fragment::Text(text) => text,
            Fragment::Variable(name) => earlier.get(name).map_or("", String::as_str),
        };
        budget.append(&mut expanded, more)?;
    }
    Ok(expanded)
}

fn select(
    name: &str,
    fact: &Fact,
    reference: &Reference,
    own: Subject,
    all: &[Subject],
) -> Result<Vec<(String, Value)>, String> {
    let pattern = text(&reference.comp_def);
    let chosen: Vec<&Subject> = all
        .iter()
        .filter(|it| pattern.map_or(it.name == own.name, |pattern| is_of_series(pattern, it.spec)))
        .collect();
    let of_each = |it: &&Subject| match it.value(fact)? {
        Value::Text(text) => Ok((it.spec.short_name.clone(), text)),
        Value::Password(..) | Value::Live(_) => Err("it can only be about one component".to_owned()),
    };
    let found = match (&reference.multiple_cluster_object_option, &chosen[..]) {
        (_, []) => Err(format!("the cluster has no component of {:?}", pattern.unwrap_or_default())),
        (None, [only]) => only.value(fact).map(|it| vec![(name.into(), it)]),
        (None, _) if chosen.iter().any(|it| it.name == own.name) => {
            own.value(fact).map(|it| vec![(name.into(), it)])
        }
        (None, _) => Err("several components match; add a multipleClusterObjectOption".into()),
        (Some(several), _) => chosen
            .iter()
            .map(of_each)
            .collect::<Result<Vec<_>, _>>()
            .map(|values| gather(name, several, values)),
    };
    let is_optional = reference.optional == Some(true)
        || reference.facts.values().any(|it| it.0 == "Optional" || it.0["option"] == "Optional");
    found.or_else(
        |why| if is_optional { Ok(vec![(name.into(), Value::Text(String::new()))]) } else { Err(why) },
    )
}

fn gather(name: &str, several: &Several, values: Vec<(String, String)>) -> Vec<(String, Value)> {
    let blank = (name.to_owned(), Value::Text(String::new()));
    if several.strategy == "individual" {
        let each = |(component, value): (String, String)| {
            (format!("{name}_{}", component.replace('-', "_").to_uppercase()), Value::Text(value))
        };
        return [blank].into_iter().chain(values.into_iter().map(each)).collect();
    }
    let option = several.combined_option.clone().unwrap_or_default();
    let format = option.flatten_format.unwrap_or_default();
    let pairs = values.into_iter().map(|(component, value)| {
        [component, value].join(format.key_value_delimiter.as_deref().unwrap_or(":"))
    });
    let combined = Value::Text(pairs.collect::<Vec<_>>().join(format.delimiter.as_deref().unwrap_or(",")));
    match text(&option.new_var_suffix) {
        Some(suffix) => vec![blank, (format!("{name}_{suffix}"), combined)],
        None => vec![(name.into(), combined)],
    }
}
