//! Stand-ins for one group's agents: the real state machine, and real connections to every operator.
//! Heartbeats between them are function calls.

use std::{
    convert::Infallible,
    net::SocketAddr,
    time::{Duration, Instant},
};

use ballast_link::{Error, Identity, Peer, Wire};
use ballast_model::{Incarnation, MemberId};
use ballast_protocol::{
    MemberState, Report,
    member::{Data, Member, Reception},
    messages::{Hello, Orders, ToAgent, ToOperator},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::database::Databases;

/// As the agent's.
const TICK: Duration = Duration::from_millis(200);
/// After this long without a change their clock stops, since thousands of heartbeats would take the lab's cores.
const ASLEEP_AFTER: Duration = Duration::from_secs(3);
/// A step, a heartbeat and a probe each lead to the next.
const ROUNDS: usize = 3;
const REDIAL: Duration = Duration::from_secs(5);

pub enum Input {
    Started(Hello),
    /// For the agent with this position.
    Orders(usize, Box<Orders>),
    /// The primary falls silent for good, as in a power cut. The answer says when another admits clients.
    LosePrimary(oneshot::Sender<Instant>),
}

struct Agent {
    member: Member,
    /// Empty once it is lost.
    report: watch::Sender<Option<Report>>,
    hello: Hello,
    has_credentials: bool,
}

struct Group {
    agents: Vec<Agent>,
    databases: Databases,
    awaits_successor: Option<oneshot::Sender<Instant>>,
}

pub fn start(
    identity: Identity,
    operators: watch::Receiver<Vec<SocketAddr>>,
) -> mpsc::UnboundedSender<Input> {
    let (sender, inputs) = mpsc::unbounded_channel();
    tokio::spawn(run(Line { identity, operators, inputs: sender.clone() }, inputs));
    sender
}

async fn run(line: Line, mut inputs: mpsc::UnboundedReceiver<Input>) {
    let mut group = Group { agents: Vec::new(), databases: Databases::default(), awaits_successor: None };
    let (mut epoch, mut changed_at) = (Instant::now(), Instant::now());
    loop {
        let input = if changed_at.elapsed() < ASLEEP_AFTER {
            timeout(TICK, inputs.recv()).await.ok().flatten()
        } else {
            let (fell_asleep, input) = (Instant::now(), inputs.recv().await);
            epoch += fell_asleep.elapsed();
            input
        };
        let (now, has_input) = (epoch.elapsed(), input.is_some());
        input.into_iter().for_each(|input| group.handle(input, &line, now));
        (0..ROUNDS).for_each(|_| group.advance(now));
        if group.publish(now) || has_input {
            changed_at = Instant::now();
        }
    }
}

impl Agent {
    fn is_lost(&self) -> bool {
        self.report.borrow().is_none()
    }

    fn leads(&self) -> bool {
        self.report
            .borrow()
            .as_ref()
            .is_some_and(|it| matches!(&it.state, MemberState::Primary(primary) if primary.open))
    }

    fn obey(&mut self, orders: Orders, now: Duration) {
        self.member.heard_operator(now);
        orders.sizes.get(&self.hello.member).inspect(|sizes| self.member.resized(**sizes));
        if orders.credentials.is_some() && !std::mem::replace(&mut self.has_credentials, true) {
            self.member.credentials_changed();
        }
        if self.member.consider(&orders.assignment) != Reception::Refuse {
            self.member.assign(orders.assignment, now);
        }
    }
}

impl Group {
    fn handle(&mut self, input: Input, line: &Line, now: Duration) {
        match input {
            Input::Started(hello) => {
                let id = MemberId {
                    name: hello.member.clone(),
                    incarnation: Incarnation::from_random(rand::random()),
                };
                let member = Member::new(id, None, Data::None, now);
                let (report, reports) = watch::channel(Some(member.report(now)));
                tokio::spawn(line.clone().keep(self.agents.len(), hello.clone(), reports));
                self.agents.push(Agent { member, report, hello, has_credentials: false });
            }
            Input::Orders(position, orders) => self.agents[position].obey(*orders, now),
            Input::LosePrimary(answer) => {
                for agent in self.agents.iter().filter(|it| it.leads()) {
                    agent.report.send_replace(None);
                    self.databases.lose(&agent.member.id().incarnation);
                }
                self.awaits_successor = Some(answer);
            }
        }
    }

    fn advance(&mut self, now: Duration) {
        let mut living: Vec<&mut Agent> = self.agents.iter_mut().filter(|it| !it.is_lost()).collect();
        for from in 0..living.len() {
            let Some(heartbeat) = living[from].member.heartbeat(now) else { continue };
            let address = living[from].hello.address;
            for to in (0..living.len()).filter(|to| *to != from) {
                let ack = living[to].member.heard_heartbeat(&heartbeat, address, now);
                ack.inspect(|ack| living[from].member.heard_ack(ack));
            }
        }
        for Agent { member, .. } in living {
            let id = member.id().incarnation.clone();
            while let Some(step) = member.begin(now) {
                let outcome = self.databases.perform(&id, &step);
                member.finish(outcome, self.databases.data(&id), now);
            }
            if member.wants_probes() {
                member.probed(self.databases.health(&id).into(), now);
            }
        }
    }

    /// Returns whether any report has changed.
    fn publish(&mut self, now: Duration) -> bool {
        let living = self.agents.iter().filter(|it| !it.is_lost());
        let changed = living.filter(|it| {
            let report = Some(it.member.report(now));
            it.report.send_if_modified(|known| std::mem::replace(known, report) != *known)
        });
        let has_changed = changed.count() > 0;
        if let Some(answer) = self.awaits_successor.take_if(|_| self.agents.iter().any(Agent::leads)) {
            let _ = answer.send(Instant::now());
        }
        has_changed
    }
}

#[derive(Clone)]
struct Line {
    identity: Identity,
    operators: watch::Receiver<Vec<SocketAddr>>,
    inputs: mpsc::UnboundedSender<Input>,
}

impl Line {
    /// Keeps one agent connected to each operator that there is.
    async fn keep(mut self, position: usize, hello: Hello, reports: watch::Receiver<Option<Report>>) {
        let (mut sessions, mut dialled) = (JoinSet::new(), Vec::new());
        loop {
            let addresses = self.operators.borrow_and_update().clone();
            for address in addresses.iter().copied().filter(|it| !dialled.contains(it)) {
                let (line, hello, reports) = (self.clone(), hello.clone(), reports.clone());
                sessions.spawn(async move {
                    while line.operators.borrow().contains(&address) && reports.borrow().is_some() {
                        let Err(_) = line.converse(address, position, &hello, reports.clone()).await;
                        sleep(REDIAL.mul_f64(rand::random())).await;
                    }
                });
            }
            dialled = addresses;
            if self.operators.changed().await.is_err() {
                return;
            }
        }
    }

    async fn converse(
        &self,
        address: SocketAddr,
        position: usize,
        hello: &Hello,
        mut reports: watch::Receiver<Option<Report>>,
    ) -> Result<Infallible, Error> {
        let mut wire: Wire<Hello, ()> = self.identity.dial(address, Peer::Operator).await?;
        wire.send(hello).await?;
        let mut wire: Wire<ToOperator, ToAgent> = wire.then();
        reports.mark_changed();
        loop {
            tokio::select! {
                biased;
                Ok(()) = reports.changed() => {
                    let report = reports.borrow_and_update().clone();
                    // A machine with no power does not hang up.
                    let Some(report) = report else { return std::future::pending().await };
                    wire.send(&ToOperator::Report(report.into())).await?;
                }
                message = wire.receive() => match message? {
                    ToAgent::Ping => wire.send(&ToOperator::Pong).await?,
                    ToAgent::Orders(orders) => self.inputs.send(Input::Orders(position, orders)).map_err(|_| Error::Closed)?,
                    ToAgent::Pong | ToAgent::Lease(_) => {}
                },
            }
        }
    }
}
