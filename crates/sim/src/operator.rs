//! Two operators that both believe that they lead, each with a cache of its own.

use std::{collections::BTreeSet, ops::Range, rc::Rc, time::Duration};

use ballast_model::{Blocker, Durability, Lineage, Origin, Parameters, Source, UpgradeStrategy};

use ballast_protocol::{
    Cause, DesiredSettings, GroupKind, GroupPhase, GroupState, LastReport, Link, Record, Report, Requests,
    View, messages::LeaseRequest, planner,
};
use jiff::Timestamp;

use crate::{
    Sabotage, Violation,
    network::{Message, operator_host},
    world::{NODES, World},
};

/// A node that stays down for longer is not ready.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Spec {
    pub replicas: usize,
    /// Only an ensemble has members that do not begin with the first node.
    pub first: usize,
    pub is_standby: bool,
    pub durability: Durability,
    pub requests: Requests,
    pub cordoned: Option<usize>,
    pub parameters: Parameters,
    /// In a schedule of upgrades: the major that it asks for, and the generation of that edit.
    pub major: Option<(u32, i64)>,
    pub strategy: UpgradeStrategy,
}

impl Spec {
    pub fn wanted(&self) -> Range<usize> {
        self.first..self.first + self.replicas
    }

    fn origin(&self) -> Origin {
        let source = || Source { host: "source".into(), port: 5432, user: "standby".into(), slot: None };
        if self.is_standby { Origin::Standby(source()) } else { Origin::Empty }
    }
}

#[derive(Clone)]
pub struct Object {
    pub version: u64,
    pub spec: Rc<Spec>,
    pub record: Option<Rc<Record>>,
}

impl Object {
    pub fn new(replicas: usize, durability: Durability) -> Self {
        let mut object = Self {
            version: 0,
            spec: Rc::new(Spec {
                replicas,
                first: 0,
                is_standby: false,
                durability,
                requests: Requests::default(),
                cordoned: None,
                parameters: Parameters::new(),
                major: None,
                strategy: UpgradeStrategy::InPlace,
            }),
            record: None,
        };
        object.edit(|_| ());
        object
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut Spec)) {
        let spec = Rc::make_mut(&mut self.spec);
        change(spec);
        // Lowering refuses this pair.
        if spec.replicas == 1 && spec.durability == Durability::Required {
            spec.durability = Durability::Preferred;
        }
        self.version += 1;
    }
}

#[derive(Clone, Default)]
struct Connection {
    report: Option<Rc<Report>>,
    silent_since: Option<Duration>,
    closed: bool,
    /// The version of the Component that the operator had when it sent the last answered ping.
    fresh_at: Option<u64>,
}

pub struct Operator {
    cached: Object,
    connections: [Connection; NODES],
    started: Duration,
    pub stale_until: Duration,
    /// When it must plan again even if it hears nothing new.
    next_pass: Duration,
    pub blockers: Vec<Blocker>,
}

impl Operator {
    pub fn new(cached: Object, started: Duration) -> Self {
        Self {
            cached,
            connections: Default::default(),
            started,
            stale_until: Duration::ZERO,
            next_pass: Duration::ZERO,
            blockers: Vec::new(),
        }
    }

    pub fn cached(&self) -> &Object {
        &self.cached
    }

    pub fn forget(&mut self, node: usize) {
        self.connections[node] = Connection::default();
    }

    pub fn knows(&self, node: usize, report: &Rc<Report>) -> bool {
        self.connections[node].report.as_ref().is_some_and(|known| Rc::ptr_eq(known, report))
    }
}

impl World {
    pub fn wall_clock(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.now
    }

    pub fn operator_hears(&mut self, index: usize, node: usize, report: Rc<Report>) {
        let operator = &mut self.operators[index];
        operator.connections[node] =
            Connection { report: Some(report), silent_since: None, closed: false, fresh_at: None };
        operator.next_pass = Duration::ZERO;
    }

    pub fn operator_considers(&mut self, index: usize, node: usize, lease_request: LeaseRequest) {
        let is_granted =
            self.stored.record.as_ref().is_some_and(|record| lease_request.is_granted_in(record));
        if is_granted && self.now >= self.api_down_until {
            self.send(operator_host(index), node, Message::LeaseGranted(lease_request));
        }
    }

    pub fn run_operator(&mut self, index: usize) -> Result<(), Violation> {
        if self.kubernetes.is_none() {
            self.run_protocol(index)?;
        } else if index == 0 {
            self.ping(index);
            self.run_passes()?;
            self.operators[index].cached = self.stored.clone();
            self.send_orders(index);
        }
        Ok(())
    }

    fn run_protocol(&mut self, index: usize) -> Result<(), Violation> {
        let (now, api_is_up) = (self.now, self.now >= self.api_down_until);
        self.ping(index);
        let operator = &mut self.operators[index];
        if api_is_up && now >= operator.stale_until && operator.cached.version != self.stored.version {
            (operator.cached, operator.next_pass) = (self.stored.clone(), Duration::ZERO);
        }
        if now >= operator.next_pass && !self.plan(index, api_is_up)? {
            return Ok(());
        }
        if self.mishap(80) {
            self.trace(format_args!("operator {index} crashes"));
            self.operators[index] = Operator::new(self.operators[index].cached.clone(), now);
            return Ok(());
        }
        self.send_orders(index);
        Ok(())
    }

    fn send_orders(&mut self, index: usize) {
        for node in 0..NODES {
            let record = self.operators[index].cached.record_of(node);
            if let Some(assignment) =
                record.map(|it| &it.assignment).filter(|it| self.needs_orders(node, it)).cloned()
            {
                self.send(operator_host(index), node, Message::Orders(assignment.into()));
            }
        }
    }

    /// Returns whether what it decided is stored.
    fn plan(&mut self, index: usize, api_is_up: bool) -> Result<bool, Violation> {
        let mut view = self.view(index);
        let mut cached = self.operators[index].cached.record.clone();
        if self.is_without(Sabotage::LastCopy) && cached.is_some() {
            view.with_volumes.clear();
        }
        if let Some(record) = cached.as_mut().filter(|it| {
            self.options.sabotage == Some(Sabotage::QuorumRule)
                && it.assignment.phase() == GroupPhase::Electing
        }) && let GroupState::Appointed(state) = &mut Rc::make_mut(record).assignment.state
        {
            state.quorum.copies = state.quorum.members.len();
            state.outgoing.clear();
        }
        let (decision, is_appointed) =
            (self.decide(index, cached.as_deref(), &mut view), self.is_appointed());
        let operator = &mut self.operators[index];
        operator.next_pass = self.now + decision.recheck.unwrap_or(Duration::from_secs(2));
        operator.blockers = decision.blockers;
        if let Some(record) = decision.record.as_ref().filter(|_| !is_appointed) {
            operator.blockers.extend(planner::settings_blockers(
                record,
                &planner::health(&record.assignment, &view),
                &view,
            ));
        }
        if self.losses.of_record || !is_appointed {
            let assignment = decision.record.as_ref().map(|record| &record.assignment);
            let of_members = view
                .reports
                .iter()
                .filter(|(name, _)| is_appointed || view.live(name).is_some())
                .filter_map(|(name, it)| planner::member_blocker(name, &it.report, assignment, &view));
            operator.blockers.extend(of_members);
        }
        if decision.record.as_ref() == cached.as_deref() {
            if operator.cached.version == self.stored.version {
                self.check_decision(cached.as_deref(), &view)?;
            }
            return Ok(true);
        }
        operator.next_pass = Duration::ZERO;
        if !api_is_up || operator.cached.version != self.stored.version {
            return Ok(false);
        }
        self.stored = Object {
            version: self.stored.version + 1,
            spec: self.stored.spec.clone(),
            record: decision.record.map(Rc::new),
        };
        operator.cached = self.stored.clone();
        self.trace(format_args!(
            "operator {index} records {:?}",
            self.stored.record.as_ref().map(|it| (
                &it.assignment,
                &it.election,
                it.engine_term,
                &it.online_upgrade
            ))
        ));
        self.check_decision(cached.as_deref(), &view).map(|()| true)
    }

    fn ping(&mut self, index: usize) {
        let is_appointed = self.is_appointed();
        for node in 0..NODES {
            let (now, connects) =
                (self.now, self.connects(operator_host(index), node) && !self.is_frozen(node));
            let is_dead = self.nodes[node].agent.is_none();
            let answers =
                connects && self.awake_agent(node).map(|agent| agent.member.heard_operator(now)).is_some();
            let operator = &mut self.operators[index];
            let is_abreast = self.nodes[node].agent.as_ref().is_some_and(|agent| {
                operator.knows(node, &agent.report)
                    && agent.report.assignment.as_ref().map(|it| it.version)
                        == agent.member.assignment().map(|it| it.version)
            });
            let connection = &mut operator.connections[node];
            if answers && is_abreast {
                connection.fresh_at = Some(operator.cached.version);
            }
            // An agent that reconnects begins with its report.
            let is_back = connection.closed || connection.silent_since.is_some();
            let answers = answers && (is_appointed || is_abreast || !is_back);
            let before = (connection.closed, connection.silent_since);
            connection.closed = (connection.closed && !answers) || (connects && is_dead);
            connection.silent_since = if answers { None } else { connection.silent_since.or(Some(now)) };
            if connection.report.is_some() && before != (connection.closed, connection.silent_since) {
                operator.next_pass = Duration::ZERO;
            }
        }
    }

    pub fn view(&mut self, index: usize) -> View {
        let operator = &self.operators[index];
        let spec = &operator.cached.spec;
        let heard = self.nodes.iter().zip(&operator.connections).filter_map(|(node, connection)| {
            let link = if connection.closed {
                Link::Closed
            } else {
                Link::Open(connection.silent_since.map_or(Duration::ZERO, |since| self.now - since))
            };
            Some((
                node.name.clone(),
                LastReport {
                    report: Report::clone(connection.report.as_ref()?),
                    link,
                    // The quickest that it could be: as if the probe had gone out with the first ping that was missed.
                    probed_for: connection.silent_since.map_or(Duration::ZERO, |since| self.now - since),
                    is_fresh: connection.fresh_at == Some(operator.cached.version),
                },
            ))
        });
        let names = |test: &dyn Fn(usize) -> bool| {
            (0..NODES).filter(|it| test(*it)).map(|it| self.nodes[it].name.clone()).collect::<BTreeSet<_>>()
        };
        View {
            kind: match self.kind() {
                GroupKind::Appointed { pooler_pauses, .. } => GroupKind::Appointed {
                    pooler_pauses,
                    upgrade: operator
                        .cached
                        .desired_upgrade()
                        .filter(|_| spec.strategy == UpgradeStrategy::InPlace),
                },
                kind => kind,
            },
            origin: spec.origin(),
            first_parameters: Parameters::new(),
            is_neighbour_switching_over: false,
            giver: Default::default(),
            group: String::new(),
            commands: Default::default(),
            now: self.wall_clock(),
            listening_for: self.now - operator.started,
            fresh_lineage: Lineage::from_random(self.rng.u64(..)),
            wanted: names(&|node| spec.wanted().contains(&node)),
            with_volumes: names(&|node| self.nodes[node].volume.is_some()),
            departing: spec
                .cordoned
                .map(|node| (self.nodes[node].name.clone(), Cause::NodeCordoned))
                .into_iter()
                .collect(),
            durability: spec.durability,
            suspect_after_ms: 2000,
            requests: spec.requests.clone(),
            settings: DesiredSettings {
                parameters: spec.parameters.clone(),
                on_sound_nodes: self
                    .nodes
                    .iter()
                    .filter(|it| it.agent.is_none() && it.down_until < self.now + LONGEST_BACK_OFF)
                    .map(|it| it.name.clone())
                    .collect(),
                ..DesiredSettings::default()
            },
            reports: heard.collect(),
        }
    }
}
