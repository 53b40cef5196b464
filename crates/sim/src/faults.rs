//! What goes wrong, and what people ask for meanwhile.

use std::time::Duration;

use ballast_model::Durability;
use ballast_protocol::PromotionRequest;

use crate::{
    Violation,
    engine::Engine,
    network::{HOSTS, OUTSIDE, operator_host},
    operator::Operator,
    world::{NODES, OPERATORS, World},
};

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillServer,
    KillAgent,
    FreezeAgent,
    FreezeNode,
    PowerOff,
    PowerOffAll,
    DeletePod,
    Wipe,
    Cut,
    CutFromOperators,
    CutOneWay,
    SplitInTwo,
    StaleCache,
    KillOperator,
    ApiOutage,
    LoseRecord,
    Switchover,
    Cordon,
    Scale,
    ChangeDurability,
    TogglePause,
    RequestRebuild,
    Reconfigure,
    KillAllServers,
    VotersAway,
    PromoteStandby,
    /// The volume stays, and only the engine's folder on it goes.
    LoseFolder,
    /// A person does as a blocker's remedy says, in the middle of other faults.
    FollowRemedy,
    ChangeAccount,
    RaiseMajor,
    SetMajorBack,
}

use Fault::*;

/// The common ones are listed more than once.
#[rustfmt::skip]
const FAULTS: [Fault; 30] = [
    KillServer, KillServer, KillAgent, FreezeAgent, FreezeAgent, FreezeNode, PowerOff, PowerOff, PowerOffAll,
    DeletePod, Wipe, Cut, Cut, CutFromOperators, CutOneWay, CutOneWay, SplitInTwo, SplitInTwo, StaleCache, StaleCache,
    KillOperator, ApiOutage, LoseRecord, Switchover, Cordon, Scale, ChangeDurability, TogglePause, RequestRebuild,
    Reconfigure,
];

#[rustfmt::skip]
const OF_ELECTED: [Fault; 30] = [
    KillServer, KillServer, KillServer, KillAgent, KillAgent, KillAllServers, FreezeAgent, FreezeNode, PowerOff,
    PowerOffAll, DeletePod, Wipe, Cut, CutFromOperators, CutFromOperators, CutOneWay, SplitInTwo, SplitInTwo,
    VotersAway, VotersAway, StaleCache, KillOperator, ApiOutage, LoseRecord, Switchover, Switchover, Cordon, Scale,
    RequestRebuild, Reconfigure,
];

/// None of these is a reason to lose a write, even where replication waits for nobody.
#[rustfmt::skip]
const GENTLE: [Fault; 10] = [
    Switchover, Switchover, Cordon, Scale, Reconfigure, DeletePod, StaleCache, KillOperator, ApiOutage, LoseRecord,
];

/// They lose nothing and change nobody's membership.
#[rustfmt::skip]
const RESTARTS: [Fault; 16] = [
    KillServer, KillServer, KillAgent, KillAgent, FreezeAgent, FreezeNode, PowerOff, PowerOffAll, DeletePod, Cut,
    CutFromOperators, SplitInTwo, StaleCache, KillOperator, ApiOutage, Switchover,
];
const OF_ENSEMBLE: [Fault; 10] =
    [Scale, Scale, Scale, Wipe, LoseFolder, LoseRecord, FollowRemedy, FollowRemedy, Cordon, Reconfigure];
const OF_ADDON: [Fault; 9] =
    [Scale, Scale, Scale, Wipe, LoseRecord, ChangeAccount, ChangeAccount, Cordon, Reconfigure];

impl World {
    pub fn inject(&mut self) -> Result<(), Violation> {
        let (lists, longest): (&[&[Fault]], _) = match self.engine {
            Engine::Appointed if self.stored.spec.is_standby => (&[&FAULTS, &[PromoteStandby; 3]], 9000),
            Engine::Appointed if self.stored.spec.major.is_some() => {
                (&[&FAULTS, &[RaiseMajor; 15], &[SetMajorBack; 2]], 4000)
            }
            Engine::Appointed => (&[&FAULTS], 9000),
            Engine::Elected(_) if self.ledger.is_gentle => (&[&GENTLE], 9000),
            Engine::Elected(_) => (&[&OF_ELECTED], 20_000),
            Engine::Ensemble if self.ensemble.only_restarts => (&[&RESTARTS], 9000),
            Engine::Ensemble => (&[&RESTARTS, &OF_ENSEMBLE], 9000),
            Engine::AddOn => (&[&RESTARTS, &OF_ADDON], 9000),
        };
        let faults = lists.concat();
        let fault = faults[self.rng.usize(..faults.len())];
        let primary = self.stored.record.as_ref().and_then(|record| {
            self.nodes.iter().position(|it| it.name == record.assignment.primary_or_first_member().name)
        });
        let wanted = Vec::from_iter((0..NODES).filter(|it| self.stored.wants(*it)));
        let any = wanted[self.rng.usize(..wanted.len())];
        let node = primary.filter(|_| self.rng.bool()).unwrap_or(any);
        let until = self.now + Duration::from_millis(self.rng.u64(200..longest));
        self.trace(format_args!("FAULT {fault:?} on m{node}, until {:.3}", until.as_secs_f64()));
        self.tally.faults += 1;
        self.strike(fault, node, until);
        self.check()
    }

    fn strike(&mut self, fault: Fault, node: usize, until: Duration) {
        let (now, operator) = (self.now, self.rng.usize(..OPERATORS));
        match fault {
            KillServer => self.kill_server(node),
            KillAllServers => (0..NODES).for_each(|node| self.kill_server(node)),
            VotersAway => self.voters.away_until = until,
            KillAgent => self.kill_container(node),
            FreezeAgent => self.nodes[node].agent.iter_mut().for_each(|agent| agent.frozen_until = until),
            FreezeNode => self.nodes[node].frozen_until = until,
            PowerOff => self.power_off(node, until),
            PowerOffAll => {
                for node in 0..NODES {
                    let until = now + Duration::from_millis(self.rng.u64(..6000));
                    self.power_off(node, until);
                }
            }
            DeletePod => self.nodes[node].agent.iter_mut().for_each(|agent| agent.delete_pod(now)),

            Wipe => {
                self.kill_container(node);
                (self.nodes[node].volume, self.peers[node]) = (None, Default::default());
                self.ensemble.lose_folder(node);
                (self.losses.of_data, self.addon.wiped_at) = (true, now);
            }
            LoseFolder => {
                self.kill_container(node);
                self.ensemble.lose_folder(node);
                self.losses.of_data = true;
            }
            FollowRemedy => _ = self.follow_remedy(),
            PromoteStandby => self.promote_standby(),
            ChangeAccount => self.change_account(),
            RaiseMajor => _ = self.change_major(1),
            SetMajorBack => _ = self.change_major(0),
            Scale if self.engine == Engine::Ensemble => self.scale_ensemble(),
            Cut => self.sever(until, |a, _| a == node),
            CutFromOperators => self.sever(until, |a, b| a == node && (operator_host(0)..HOSTS).contains(&b)),
            CutOneWay => self.network.cut_until[node][self.rng.usize(..HOSTS)] = until,
            SplitInTwo => {
                let side = self.rng.u32(..);
                self.sever(until, |a, b| side >> a & 1 != side >> b & 1);
            }
            StaleCache => self.operators[operator].stale_until = until,
            KillOperator => self.operators[operator] = Operator::new(self.stored.clone(), now),
            ApiOutage => self.api_down_until = until,
            LoseRecord => {
                (self.stored.record, self.losses.of_record) = (None, true);
                self.stored.version += 1;
            }
            request => self.request(request, node),
        }
    }

    fn request(&mut self, request: Fault, node: usize) {
        let epoch = self.stored.record.as_ref().map(|record| record.assignment.epoch()).unwrap_or_default();
        let parameter = self.any_parameter();
        let (member, now, rng) = (self.nodes[node].name.clone(), self.wall_clock(), &mut self.rng);
        self.stored.edit(|spec| match request {
            Switchover => spec.requests.switchover = Some(PromotionRequest { member, epoch }),
            Reconfigure => spec.parameters = [parameter].into(),
            Cordon => spec.cordoned = Some(node),
            Scale => spec.replicas = [1, 2, 3, 5][rng.usize(..4)].min(spec.most_replicas()),
            ChangeDurability => {
                spec.durability =
                    [Durability::Preferred, Durability::Required, Durability::Async][rng.usize(..3)]
            }
            TogglePause => spec.requests.paused = !spec.requests.paused && rng.bool(),
            _ => spec.requests.rebuild_record = Some(now),
        });
        if self.stored.spec.durability == Durability::Async {
            self.promise.waive();
        }
        self.trace(format_args!("{:?}", self.stored.spec));
    }

    pub fn power_off(&mut self, node: usize, until: Duration) {
        self.sever(until, |a, _| a == node);
        self.nodes[node].down_until = until;
        self.kill_container(node);
    }

    fn sever(&mut self, until: Duration, is_cut: impl Fn(usize, usize) -> bool) {
        for (a, b) in (0..=OUTSIDE)
            .flat_map(|a| (0..=OUTSIDE).map(move |b| (a, b)))
            .filter(|&(a, b)| a != b && is_cut(a, b))
        {
            self.network.cut_until[a][b] = until;
            self.network.cut_until[b][a] = until;
        }
    }

    /// Late messages still arrive, and timed faults run their course.
    pub fn end_faults(&mut self) {
        self.trace(format_args!("CALM"));
        self.calm = true;
        self.stored.edit(|spec| spec.requests.paused = false);
        // A request for a member that is scaled away is a fault that only its author can mend.
        let wanted = Vec::from_iter(self.nodes[self.stored.spec.wanted()].iter().map(|it| it.name.clone()));
        if !self.is_appointed() {
            self.stored.edit(|spec| _ = spec.requests.switchover.take_if(|it| !wanted.contains(&it.member)));
        }
    }
}
