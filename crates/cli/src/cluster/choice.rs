//! Which of a cluster's Components a command means.

use anyhow::{Result, bail, ensure};
use ballast_api::Component;

/// What a command may mean when no component is named.
#[derive(Clone, Copy)]
pub enum Unnamed<'a> {
    All,
    /// The only one that holds data.
    Main,
    /// The one that has this pod.
    Having(&'a str),
}

/// A component, a sharding, or one shard.
pub struct Chosen<'a> {
    /// As a request names it.
    pub name: &'a str,
    pub first: &'a Component,
    pub all: Vec<&'a Component>,
}

impl Chosen<'_> {
    pub fn primaries(&self) -> Vec<String> {
        self.all.iter().filter_map(|it| Some(it.status.as_ref()?.primary.as_ref()?.to_string())).collect()
    }
}

pub fn choose<'a>(
    components: &'a [Component],
    named: &[String],
    unnamed: Unnamed,
) -> Result<Vec<Chosen<'a>>> {
    ensure!(!components.is_empty(), "the cluster has no components yet; `ballast explain` says why");
    let names_of = |is_meant: &dyn Fn(&Component) -> bool| {
        let mut names: Vec<&str> =
            components.iter().filter(|it| is_meant(it)).map(|it| it.spec.entry_name()).collect();
        names.dedup();
        names
    };
    let (known, catalogue) = (names_of(&|_| true), ballast_api::catalogue());
    let names = match (named, unnamed) {
        ([_, ..], _) => named.iter().map(String::as_str).collect(),
        (_, Unnamed::All) => names_of(&|it| it.spec.pooler.is_none()),
        (_, Unnamed::Having(pod)) if known.len() > 1 => {
            let names = names_of(&|it| it.member(&pod.into()).is_some());
            ensure!(!names.is_empty(), "the cluster has no member {pod}");
            names
        }
        _ => match names_of(&|it| it.spec.has_roles(&catalogue))[..] {
            [only] => vec![only],
            _ => bail!("name a component with --components; choose from: {}", known.join(", ")),
        },
    };
    let find = |name: &str| {
        let is_it = |it: &&Component| it.spec.entry_name() == name || it.spec.short_name == name;
        let all: Vec<&Component> = components.iter().filter(is_it).collect();
        let Some(&first) = all.first() else {
            bail!("the cluster has no component {name:?}; choose from: {}", known.join(", "))
        };
        let name =
            if first.spec.short_name == name { &first.spec.short_name } else { first.spec.entry_name() };
        Ok(Chosen { name, first, all })
    };
    names.into_iter().map(find).collect()
}

#[cfg(test)]
pub mod tests {
    use ballast_api::{ComponentStatus, kubeblocks};
    use serde_json::json;

    use super::*;

    pub const WATCHED: &str = include_str!("../../../../examples/redis.yaml");
    pub const SHARDED: &str = include_str!("../../../../examples/redis-cluster.yaml");

    /// Each with its first member as the primary.
    pub fn components(manifest: &str) -> Vec<Component> {
        let cluster = serde_saphyr::from_str(manifest).unwrap();
        let lowered = kubeblocks::lower(&cluster, &ballast_api::catalogue(), &Default::default());
        let running = |(name, spec): (String, ballast_api::ComponentSpec)| {
            let members: Vec<_> = spec.members(&name).iter().map(|it| json!({"name": it})).collect();
            let services = [json!({"name": spec.naming.headless_service, "ready": true})];
            let status = json!({"primary": members[0]["name"], "members": members, "services": services});
            let status = serde_json::from_value::<ComponentStatus>(status).ok();
            let mut component = Component { status, ..Component::new(&name, spec) };
            component.metadata.namespace = Some("shop".into());
            component
        };
        lowered.blueprint.unwrap().components.into_iter().map(running).collect()
    }

    fn chosen(components: &[Component], named: &[&str], unnamed: Unnamed) -> Vec<(String, usize)> {
        let named: Vec<String> = named.iter().map(|it| (*it).to_owned()).collect();
        choose(components, &named, unnamed)
            .unwrap()
            .iter()
            .map(|it| (it.name.to_owned(), it.all.len()))
            .collect()
    }

    #[test]
    fn a_watcher_is_meant_only_by_name_or_by_its_pod() {
        let all = components(WATCHED);
        assert_eq!(chosen(&all, &[], Unnamed::Main), [("redis".into(), 1)]);
        assert_eq!(chosen(&all, &[], Unnamed::All).len(), 2);
        assert_eq!(
            chosen(&all, &[], Unnamed::Having("cache-redis-sentinel-1")),
            [("redis-sentinel".into(), 1)]
        );
    }

    #[test]
    fn a_sharding_is_one_choice_and_a_shard_another() {
        let all = components(SHARDED);
        let one = &all[1].spec.short_name;
        assert_eq!(chosen(&all, &[], Unnamed::All), [("shard".into(), 3)]);
        assert_eq!(chosen(&all, &[one], Unnamed::Main), [(one.clone(), 1)]);
    }
}
