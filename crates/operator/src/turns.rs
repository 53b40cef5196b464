//! Shares the API server out among passes, so that a crowd of them holds up neither a failover nor the lease.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex},
    time::Duration,
};

use ballast_api::Phase;
use futures::future::OptionFuture;
use tokio::{
    sync::{Notify, oneshot},
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::cache::{Key, lock};

/// In each lane.
const AT_ONCE: usize = 4;
/// A pass that takes longer goes on, but no longer keeps another waiting. The API server gives Services their
/// addresses one at a time, so creating more at once would only run into deadlines.
const LONGEST_TURNS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(10)];
/// With more than this waiting, they all stand back while a primary is being replaced.
const CROWD: usize = 8;
/// From one step of a failover to the next.
const LULL: Duration = Duration::from_millis(400);
/// For an object in a crowd, so that several changes take one write.
const BETWEEN_PASSES: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// So that a group that never settles cannot starve the rest.
const AFTER_A_PAUSE: Duration = Duration::from_secs(1);
/// A plan that has waited longer is made again.
const FRESH_FOR: Duration = Duration::from_millis(20);

/// What runs has a lane of its own. In the other, what was begun is finished before more is begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Established,
    /// Backups, whose store may be slow to answer.
    Upkeep,
    Underway,
    New,
}

impl Rank {
    pub fn of(phase: Phase) -> Self {
        if phase == Phase::Creating { Self::Underway } else { Self::Established }
    }

    fn lane(self) -> usize {
        usize::from(self > Self::Upkeep)
    }
}

/// Dropping it ends the turn.
type Turn = oneshot::Sender<()>;

#[derive(Default)]
pub struct Turns {
    state: Mutex<State>,
    arrived: [Notify; 2],
}

struct Waiter {
    rank: Rank,
    owner: Option<Key>,
    grant: oneshot::Sender<Turn>,
}

#[derive(Default)]
struct State {
    lanes: [BTreeMap<(Rank, u64), Waiter>; 2],
    /// An owner has one place or turn at a time, and an entry here for as long. Its other passes wait in that
    /// entry, where they neither make a crowd nor get ahead of anybody else's.
    backlogs: BTreeMap<Key, VecDeque<Waiter>>,
    arrivals: u64,
    hurried_until: Option<Instant>,
}

impl Turns {
    /// Says that a write which takes no turn is being made.
    pub fn hurry(&self) {
        lock(&self.state).hurried_until = Some(Instant::now() + LULL);
    }

    pub fn waiting(&self) -> usize {
        lock(&self.state).lanes.iter().map(BTreeMap::len).sum()
    }

    pub async fn grant(self: &Arc<Self>) -> ! {
        tokio::select! {
            never = self.grant_in(0) => never,
            never = self.grant_in(1) => never,
        }
    }

    async fn grant_in(self: &Arc<Self>, lane: usize) -> ! {
        let (mut running, mut owed_until) = (JoinSet::new(), Instant::now());
        loop {
            if running.len() == AT_ONCE {
                running.join_next().await;
            }
            if owed_until <= Instant::now() && timeout(LONGEST_PAUSE, self.stand_back()).await.is_err() {
                owed_until = Instant::now() + AFTER_A_PAUSE;
            }
            let Some((_, waiter)) = lock(&self.state).lanes[lane].pop_first() else {
                self.arrived[lane].notified().await;
                continue;
            };
            let (turn, ended) = oneshot::channel();
            let (_, turns) = (waiter.grant.send(turn), self.clone());
            running.spawn(async move {
                let _ = timeout(LONGEST_TURNS[lane], ended).await;
                waiter.owner.inspect(|owner| turns.admit_next(owner));
            });
        }
    }

    async fn stand_back(&self) {
        let hurried_until = || lock(&self.state).hurried_until.filter(|until| Instant::now() < *until);
        while let Some(until) = hurried_until().filter(|_| self.waiting() > CROWD) {
            sleep_until(until).await;
        }
    }

    fn join(&self, rank: Rank, owner: Option<Key>) -> oneshot::Receiver<Turn> {
        let ((grant, granted), mut state) = (oneshot::channel(), lock(&self.state));
        let waiter = Waiter { rank, owner, grant };
        if let Some(backlog) = waiter.owner.as_ref().and_then(|it| state.backlogs.get_mut(it)) {
            backlog.push_back(waiter);
        } else {
            state.backlogs.extend(waiter.owner.clone().map(|it| (it, VecDeque::new())));
            self.admit(&mut state, waiter);
        }
        granted
    }

    fn admit_next(&self, owner: &Key) {
        let mut state = lock(&self.state);
        match state.backlogs.get_mut(owner).and_then(VecDeque::pop_front) {
            Some(waiter) => self.admit(&mut state, waiter),
            None => drop(state.backlogs.remove(owner)),
        }
    }

    fn admit(&self, state: &mut State, waiter: Waiter) {
        state.arrivals += 1;
        let lane = waiter.rank.lane();
        state.lanes[lane].insert((waiter.rank, state.arrivals), waiter);
        self.arrived[lane].notify_one();
    }
}

/// One object's place in the queue. It keeps it while it is planned again.
pub struct Place {
    turns: Arc<Turns>,
    changed: Arc<Notify>,
    /// Objects with the same owner take their turns one after the other.
    owner: Option<Key>,
    queue_state: QueueState,
    lane: usize,
}

enum QueueState {
    Outside,
    Waiting(Rank, oneshot::Receiver<Turn>),
    Served { _turn: Option<Turn> },
}

/// The pass has to begin again, with a fresh look.
#[derive(Debug, PartialEq)]
pub struct Interrupted;

impl Place {
    pub fn new(turns: Arc<Turns>, changed: Arc<Notify>, owner: Option<Key>) -> Self {
        Self { turns, changed, owner, queue_state: QueueState::Outside, lane: 0 }
    }

    /// A change or the end of `patience` interrupts it, since what the pass is to do may have become urgent.
    pub async fn wait(&mut self, rank: Rank, patience: Option<Duration>) -> Result<(), Interrupted> {
        let started = Instant::now();
        self.lane = rank.lane();
        loop {
            match &mut self.queue_state {
                QueueState::Served { .. } if started.elapsed() > FRESH_FOR => return Err(Interrupted),
                QueueState::Served { .. } => return Ok(()),
                QueueState::Waiting(known, granted) if *known <= rank => tokio::select! {
                    biased;
                    turn = granted => self.queue_state = QueueState::Served { _turn: turn.ok() },
                    () = self.changed.notified() => return Err(Interrupted),
                    Some(()) = OptionFuture::from(patience.map(sleep)) => return Err(Interrupted),
                },
                QueueState::Waiting(..) | QueueState::Outside => {
                    self.queue_state = QueueState::Waiting(rank, self.turns.join(rank, self.owner.clone()))
                }
            }
        }
    }

    /// Gives up the place, and lets changes gather if many are waiting in its lane.
    pub async fn linger(&mut self) {
        self.queue_state = QueueState::Outside;
        if lock(&self.turns.state).lanes[self.lane].len() > CROWD {
            sleep(BETWEEN_PASSES).await;
        }
    }

    /// Gives up the place, and waits for a change.
    pub async fn rest(&mut self, longest: Duration) {
        self.queue_state = QueueState::Outside;
        let _ = timeout(longest, self.changed.notified()).await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn start() -> Arc<Turns> {
        let turns = Arc::new(Turns::default());
        let granting = turns.clone();
        tokio::spawn(async move { granting.grant().await });
        turns
    }

    fn queued(turns: &Arc<Turns>, rank: Rank) -> Place {
        queued_for(turns, rank, None)
    }

    fn queued_for(turns: &Arc<Turns>, rank: Rank, owner: Option<Key>) -> Place {
        let mut place = Place::new(turns.clone(), Arc::default(), owner);
        assert!(place.wait(rank, None).now_or_never().is_none());
        place
    }

    fn is_served(place: &mut Place) -> bool {
        place.wait(Rank::New, None).now_or_never().is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn creating_holds_up_nothing_that_runs_and_a_slow_pass_starves_nobody() {
        let turns = start();
        let mut new: Vec<Place> = (0..AT_ONCE).map(|_| queued(&turns, Rank::New)).collect();
        let mut others = [Rank::Underway, Rank::Established].map(|rank| queued(&turns, rank));
        sleep(LONGEST_TURNS[1] / 2).await;
        assert!(others.iter_mut().all(is_served) && !is_served(&mut new[AT_ONCE - 1]));
        sleep(LONGEST_TURNS[1]).await;
        assert!(new.iter_mut().all(is_served));
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowd_stands_back_for_a_failover_but_not_for_ever() {
        let turns = start();
        let mut crowd: Vec<Place> = (0..100).map(|_| queued(&turns, Rank::Established)).collect();
        let started = Instant::now();
        while !crowd.is_empty() {
            crowd.retain_mut(|it| !is_served(it));
            turns.hurry();
            sleep(LULL / 2).await;
        }
        assert!((LONGEST_PAUSE..LONGEST_PAUSE * 10).contains(&started.elapsed()));
    }

    #[tokio::test(start_paused = true)]
    async fn one_clusters_backlog_is_no_crowd_and_holds_up_no_other() {
        let turns = start();
        let of = |cluster: &str| queued_for(&turns, Rank::Established, Some(("shop".into(), cluster.into())));
        let mut backlog: Vec<Place> = (0..200).map(|_| of("busy")).collect();
        let mut other = of("calm");
        assert_eq!(turns.waiting(), 2);
        sleep(FRESH_FOR).await;
        assert!(is_served(&mut other));
        for left in (0..200).rev() {
            backlog.retain_mut(|it| !is_served(it));
            assert_eq!(backlog.len(), left);
            sleep(FRESH_FOR).await;
        }
        assert!(lock(&turns.state).backlogs.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_interrupts_the_wait_and_costs_no_place() {
        let turns = Arc::new(Turns::default());
        let mut place = queued(&turns, Rank::New);
        place.changed.notify_one();
        assert_eq!(place.wait(Rank::New, None).await, Err(Interrupted));
        assert_eq!(place.wait(Rank::New, Some(LULL)).await, Err(Interrupted));
        assert_eq!(turns.waiting(), 1);
    }
}
