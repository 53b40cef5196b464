//! An add-on's shards join and leave one at a time, by its actions. Each shard's record says how far it is.

use ballast_api::{Component, ComponentSpec};
use ballast_model::ShardingRecord;
use ballast_protocol::{addon::ShardTransition, list};

use super::Observed;

#[derive(Default)]
struct Shard<'a> {
    name: String,
    is_leaving: bool,
    component: Option<&'a Component>,
    asked: Option<ShardTransition>,
    /// One of its volumes has held a group that served.
    has_served: bool,
}

impl Shard<'_> {
    fn done(&self) -> Option<&ShardTransition> {
        self.component?.record()?.assignment.actions()?.transition.as_ref()
    }

    fn is_busy(&self) -> bool {
        self.asked.is_some() && self.asked.as_ref() != self.done()
    }

    /// Whether the shard is provisioned and healthy, with no action pending.
    fn is_ready(&self) -> bool {
        let actions = self.component.and_then(|it| it.record()?.assignment.actions());
        actions.is_some_and(|it| it.is_provisioned && it.pending.is_none())
            && self.component.and_then(Component::current_summary).is_some_and(|it| it.is_true("Available"))
    }

    /// Whether it may hold some of the sharding's data.
    fn is_inside(&self, formation: Option<&ShardTransition>) -> bool {
        let lineage = self.component.and_then(Component::record).map(|it| &it.assignment.lineage);
        let is_first = matches!((formation, lineage), (Some(ShardTransition::Form(all)), Some(own)) if all.contains(own));
        self.done().map_or(is_first, |it| *it != ShardTransition::Leave)
    }
}

/// Whether these shards are formed into one whole, and none is joining, leaving or at an action.
pub fn are_settled(components: &[&Component]) -> bool {
    let shard = |component| Shard { component: Some(component), ..Shard::default() };
    let shards = Vec::from_iter(components.iter().copied().map(shard));
    let formation = shards.iter().filter_map(Shard::done).find(|it| matches!(it, ShardTransition::Form(_)));
    components.iter().all(|it| !it.spec.is_leaving())
        && shards.iter().all(|it| it.is_ready() && it.is_inside(formation))
}

pub struct Decision {
    pub record: ShardingRecord,
    /// By the name of the shard.
    pub asked: Vec<(String, Option<ShardTransition>)>,
    /// What is under way or awaited.
    pub progress: Option<String>,
}

/// `specs` are in the order of their ordinals. A sharding is held while a shard is stopped or paused.
pub fn decide(
    mut record: ShardingRecord,
    specs: &[(&str, &ComponentSpec)],
    is_held: bool,
    observed: &Observed,
) -> Decision {
    let existing = observed.existing();
    let shard = |&(name, spec): &(&str, &ComponentSpec)| {
        let component = observed.own_component(name);
        Shard {
            name: name.into(),
            is_leaving: spec.is_leaving(),
            has_served: existing.get(name).is_some_and(|it| it.data.is_some()),
            component,
            asked: component.and_then(|it| it.spec.addon.as_ref()?.transition.clone()),
        }
    };
    let mut shards = Vec::from_iter(specs.iter().map(shard));
    let progress = if is_held { None } else { advance(&mut shards, &mut record) };
    Decision { record, asked: shards.into_iter().map(|it| (it.name, it.asked)).collect(), progress }
}

/// Returns what is under way or awaited.
fn advance(shards: &mut [Shard], record: &mut ShardingRecord) -> Option<String> {
    let first = shards.first()?;
    let (formation, is_known) =
        (first.done().cloned(), first.component.and_then(Component::record).is_some());
    let underway = first.asked.clone().filter(|_| first.is_busy());
    // Kept claims may hold data until their record says otherwise.
    let is_spent = |it: &Shard| {
        let is_heard = is_known && (it.component.and_then(Component::record).is_some() || !it.has_served);
        it.is_leaving && is_heard && !it.is_busy() && !it.is_inside(formation.as_ref().or(underway.as_ref()))
    };
    record.retired.extend(shards.iter().filter(|it| is_spent(it)).map(|it| it.name.clone()));
    if !record.retired.is_empty() {
        return Some(format!("removing {}, which holds nothing", list(&record.retired)));
    }
    if let Some(busy) = shards.iter().find(|it| it.is_busy()) {
        return Some(format!("{} runs its action", busy.name));
    }
    let unready = |all: &[Shard]| {
        Some(list(all.iter().filter(|it| !it.is_ready()).map(|it| &it.name)))
            .filter(|_| !all.iter().all(Shard::is_ready))
    };
    if formation.is_none() {
        if let Some(names) = unready(shards) {
            return Some(format!("the shards are formed once {names} can serve"));
        }
        let lineages =
            shards.iter().filter_map(|it| Some(it.component?.record()?.assignment.lineage.clone())).collect();
        shards.first_mut()?.asked = Some(ShardTransition::Form(lineages));
        return Some("the shards are being formed".into());
    }
    let is_due = |it: &Shard| it.is_leaving || !it.is_inside(formation.as_ref());
    let entering = shards.iter().position(|it| !it.is_leaving && is_due(it));
    let next = &mut shards[entering.or(shards.iter().rposition(is_due))?];
    if !next.is_ready() {
        return Some(format!("{} joins or leaves once it can serve", next.name));
    }
    next.asked = Some(if next.is_leaving { ShardTransition::Leave } else { ShardTransition::Enter });
    Some(format!("{} runs its action", next.name))
}
