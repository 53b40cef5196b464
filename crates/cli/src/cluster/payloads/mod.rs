//! What each command asks for in its OpsRequest.

use anyhow::{Context, Result, bail, ensure};
use ballast_api::{Component, Opaque, operations::*};
use kube::ResourceExt;

use super::{
    choice::Chosen,
    create::gibibytes,
    flags::{Operation, pair},
};

/// A comma begins another parameter only if a name and `=` follow it, so lists need no quoting.
pub fn parameters(settings: &[String]) -> Result<Vec<Parameter>> {
    let mut all: Vec<(String, String)> = Vec::new();
    for (position, part) in settings.iter().flat_map(|setting| setting.split(',').enumerate()) {
        let is_name = |(name, _): (&str, &str)| {
            name.trim().chars().all(|it| it.is_alphanumeric() || "_.-".contains(it))
        };
        match all.last_mut().filter(|_| position > 0) {
            Some((_, value))
                if !part.split_once('=').is_some_and(is_name) || value.matches('\'').count() % 2 == 1 =>
            {
                value.extend([",", part])
            }
            _ => all.push(pair(part)?),
        }
    }
    Ok(all.into_iter().map(|(key, value)| Parameter { key, value: Opaque(value.into()) }).collect())
}

impl Operation {
    /// Adds the entry for one component or sharding.
    pub fn add_to(&self, spec: &mut OpsRequestSpec, chosen: &Chosen) -> Result<()> {
        fn add<T>(list: &mut Option<Vec<T>>, entry: T, kind: OpsType) -> OpsType {
            list.get_or_insert_default().push(entry);
            kind
        }
        let (component, component_name) = (chosen.first, chosen.name.to_owned());
        spec.type_ = match self {
            Self::Start(_) => add(&mut spec.start, ComponentName { component_name }, OpsType::Start),
            Self::Stop(_) => add(&mut spec.stop, ComponentName { component_name }, OpsType::Stop),
            Self::Restart(_) => add(&mut spec.restart, ComponentName { component_name }, OpsType::Restart),
            Self::ScaleOut { replicas, offline_instances, shards, .. } => {
                let shards = shards.map(|more| shards_after(chosen, more.into())).transpose()?;
                let scale_out = (replicas.is_some() || offline_instances.is_some()).then(|| ScaleOut {
                    replica_changes: *replicas,
                    offline_instances_to_online: offline_instances.clone(),
                    ..Default::default()
                });
                add(
                    &mut spec.horizontal_scaling,
                    HorizontalScaling { component_name, scale_out, shards, scale_in: None },
                    OpsType::HorizontalScaling,
                )
            }
            Self::ScaleIn { replicas, online_instances, shards, .. } => {
                let shards = shards.map(|fewer| shards_after(chosen, -i64::from(fewer))).transpose()?;
                let scale_in = (replicas.is_some() || online_instances.is_some()).then(|| ScaleIn {
                    replica_changes: *replicas,
                    online_instances_to_offline: online_instances.clone(),
                    instances: None,
                });
                add(
                    &mut spec.horizontal_scaling,
                    HorizontalScaling { component_name, scale_in, shards, scale_out: None },
                    OpsType::HorizontalScaling,
                )
            }
            Self::Vscale { cpu, memory, instance_tpl, .. } => add(
                &mut spec.vertical_scaling,
                vscale(component_name, cpu, memory, instance_tpl),
                OpsType::VerticalScaling,
            ),
            Self::VolumeExpand { storage, volume_claim_templates: names, .. } => {
                let names = if names.is_empty() {
                    std::slice::from_ref(&component.spec.data_claim.name)
                } else {
                    names
                };
                let volume_claim_templates = names
                    .iter()
                    .map(|name| ClaimSize { name: name.clone(), storage: gibibytes(storage) })
                    .collect();
                add(
                    &mut spec.volume_expansion,
                    VolumeExpansion { component_name, volume_claim_templates },
                    OpsType::VolumeExpansion,
                )
            }
            Self::Upgrade { service_version, component_def, .. } => {
                let entry = UpgradeComponent {
                    component_name,
                    service_version: service_version.clone(),
                    component_definition_name: component_def.clone(),
                };
                add(&mut spec.upgrade.get_or_insert_default().components, entry, OpsType::Upgrade)
            }
            Self::Promote { candidate, instance, .. } => {
                let instance_name =
                    instance.clone().map_or_else(|| primary(chosen, candidate.as_deref()), Ok)?;
                let entry = Switchover {
                    component_name: Some(component_name),
                    component_object_name: None,
                    instance_name,
                    candidate_name: candidate.clone(),
                };
                add(&mut spec.switchover, entry, OpsType::Switchover)
            }
            Self::Configure { set, unset, config_file, .. } => {
                check_config_file(component, config_file.as_deref())?;
                let removed =
                    unset.iter().map(|key| Parameter { key: key.clone(), value: Opaque::default() });
                let parameters = Some(parameters(set)?.into_iter().chain(removed).collect());
                add(
                    &mut spec.reconfigures,
                    Reconfigure { component_name, parameters },
                    OpsType::Reconfiguring,
                )
            }
            Self::Expose { kind, sub_type, enable, role_selector, annotations, .. } => {
                let would_be_public =
                    *enable && kind == "intranet" && sub_type == "LoadBalancer" && annotations.is_empty();
                ensure!(
                    !would_be_public,
                    "most clouds would make this load balancer public; give yours its annotation for an internal one with --annotations"
                );
                let annotations = (!annotations.is_empty()).then(|| annotations.iter().cloned().collect());
                let service = ExposedService {
                    name: kind.clone(),
                    service_type: Some(sub_type.clone()),
                    role_selector: role_selector.clone(),
                    annotations,
                    ..Default::default()
                };
                let switch = if *enable { Switch::Enable } else { Switch::Disable };
                add(
                    &mut spec.expose,
                    Expose { component_name: Some(component_name), switch, services: vec![service] },
                    OpsType::Expose,
                )
            }
            Self::RebuildInstance { instances, in_place, node, backup, .. } => {
                if let Some((stray, _)) = node.iter().find(|(instance, _)| !instances.contains(instance)) {
                    bail!("--node names {stray}, which is not among --instances");
                }
                let node_of = |name: &String| {
                    node.iter().find(|(instance, _)| instance == name).map(|(_, node)| node.clone())
                };
                let instances = instances
                    .iter()
                    .map(|name| RebuiltInstance { name: name.clone(), target_node_name: node_of(name) })
                    .collect();
                let entry = RebuildFrom {
                    component_name,
                    instances,
                    in_place: Some(*in_place),
                    backup_name: backup.clone(),
                    ..Default::default()
                };
                add(&mut spec.rebuild_from, entry, OpsType::RebuildInstance)
            }
        };
        Ok(())
    }
}

/// A request states the total.
fn shards_after(chosen: &Chosen, change: i64) -> Result<u32> {
    let Chosen { name, first, all } = chosen;
    ensure!(first.spec.shard.as_ref().is_some_and(|it| it.sharding == *name), "{name} is no sharding");
    let count = all.iter().filter(|it| !it.spec.is_leaving()).count();
    u32::try_from(count as i64 + change).ok().with_context(|| format!("{name} has {count} shards"))
}

/// Of a sharding's, it is the candidate's.
fn primary(chosen: &Chosen, candidate: Option<&str>) -> Result<String> {
    let has_candidate = |it: &&&Component| candidate.is_some_and(|pod| it.member(&pod.into()).is_some());
    let component = match (chosen.all.iter().find(has_candidate), &chosen.all[..], candidate) {
        (Some(component), ..) | (_, [component], _) => component,
        (_, _, Some(pod)) => bail!("{} has no member {pod}", chosen.name),
        _ => bail!(
            "each shard has a primary; give --candidate, or --instance with one of: {}",
            chosen.primaries().join(", ")
        ),
    };
    let name = component.name_any();
    ensure!(component.spec.has_roles(&ballast_api::catalogue()), "the members of {name} have no roles");
    let serving = component.status.as_ref().and_then(|status| status.primary.as_ref());
    // A primary that is briefly not serving is still the recorded one, and the request waits for it.
    let primary = serving.or(component.record().and_then(|it| it.assignment.primary_name()));
    primary
        .map(ToString::to_string)
        .with_context(|| format!("{name} has no primary to move; `ballast explain` says why"))
}

fn check_config_file(component: &Component, given: Option<&str>) -> Result<()> {
    let catalogue = ballast_api::catalogue();
    let own = catalogue.definition_of(&component.spec).map(|it| it.config_file.as_str());
    if let Some((given, own)) = given.zip(own) {
        ensure!(given == own, "{} has no file {given:?}; choose from: {own}", component.spec.entry_name());
    }
    Ok(())
}

fn vscale(
    component_name: String,
    cpu: &Option<String>,
    memory: &Option<String>,
    templates: &[String],
) -> VerticalScaling {
    let named = [("cpu", cpu.as_deref().map(Into::into)), ("memory", memory.as_deref().map(gibibytes))];
    let both =
        Some(named.into_iter().filter_map(|(name, amount)| Some((name.to_owned(), amount?))).collect());
    let amounts = Amounts { limits: both.clone(), requests: both };
    if templates.is_empty() {
        return VerticalScaling { component_name, amounts, instances: None };
    }
    let instances =
        templates.iter().map(|name| TemplateAmounts { name: name.clone(), amounts: amounts.clone() });
    VerticalScaling { component_name, amounts: Amounts::default(), instances: Some(instances.collect()) }
}

#[cfg(test)]
mod tests;
