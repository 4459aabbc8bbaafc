//! A store that stalls, answers late, breaks connections and goes away, as a script says.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock::algorithm::Limit;
use penstock::model::clock::{Clock, Micros};
use penstock::store::fallback::{Fallback, Knowledge, Settler};
use penstock::store::{
    Charge, Charges, CounterKey, DecidedBy, MemorySettings, MemoryStore, Reading, Readings, Shard,
    Store, StoreSettings, Unavailable,
};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::rig::START;

pub const SHARDS: usize = 2;
/// What is left for the store of Envoy's default timeout.
pub const PATIENCE: Duration = Duration::from_millis(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// Nothing runs until it is over.
    Stall,
    /// Each reply takes so many milliseconds.
    Slow(u64),
    /// Calls are turned away at once, and the breaker is open.
    Away,
    /// Calls get an error, and do not run.
    Errors,
    /// The shard is being moved, so each counter of a call is decided on its own.
    Moving,
    /// Connections break, before or after their calls have run.
    Breaks { after_running: bool },
}

/// Some trouble for some milliseconds. Without a replica or a shard it hits them all.
#[derive(Clone, Debug)]
pub struct Spell {
    pub trouble: Trouble,
    pub during: Range<u64>,
    pub replica: Option<usize>,
    pub shard: Option<usize>,
}

impl Spell {
    pub fn new(trouble: Trouble, during: Range<u64>) -> Self {
        Self {
            trouble,
            during,
            replica: None,
            shard: None,
        }
    }
}

/// One charge that a replica sent, and what became of it.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub replica: usize,
    pub charge: Charge,
    /// What the store made of it, if it ran.
    pub ran: Option<Reading>,
    /// What the replica was told, and in which millisecond.
    pub told: Reading,
    pub at: u64,
}

pub struct World {
    pub store: MemoryStore,
    pub clock: Clock,
    started: Instant,
    spells: Vec<Spell>,
    /// They are in the order in which the replicas heard of them.
    pub exchanges: Mutex<Vec<Exchange>>,
    /// No two calls run in the same microsecond.
    last_run: Mutex<Micros>,
    /// A planted fault: calls that ran on a connection that broke are said not to have run.
    pub denies_broken_calls_ran: bool,
}

impl World {
    pub fn new(spells: Vec<Spell>) -> Self {
        let clock = Clock::following_tokio(START);
        Self {
            store: MemoryStore::new(
                &MemorySettings {
                    max_counters: 1_000,
                },
                clock.clone(),
            ),
            clock,
            started: Instant::now(),
            spells,
            exchanges: Mutex::default(),
            last_run: Mutex::new(0),
            denies_broken_calls_ran: false,
        }
    }

    pub fn millisecond(&self) -> u64 {
        self.started.elapsed().as_millis().try_into().unwrap()
    }

    pub async fn wait_until(&self, millisecond: u64) {
        sleep_until(self.started + Duration::from_millis(millisecond)).await;
    }

    pub fn run(&self, charges: &[Charge]) -> Readings {
        let mut last_run = self.last_run.lock();
        *last_run = self.clock.now().max(*last_run + 1);
        self.store.decide_at(charges, *last_run)
    }

    fn run_by_counter(&self, charges: &Charges) -> Readings {
        let mut readings = Reading::blanks(charges.len(), DecidedBy::Nobody);
        for part in charges.split(Charge::home) {
            for (index, reading) in part.indices.iter().zip(self.run(&part.charges)) {
                readings[*index] = reading;
            }
        }
        readings
    }

    fn spell(&self, replica: usize, shard: usize) -> Option<&Spell> {
        let now = self.millisecond();
        self.spells.iter().find(|spell| {
            let is_hit = spell.replica.is_none_or(|hit| hit == replica)
                && spell.shard.is_none_or(|hit| hit == shard);
            is_hit && spell.during.contains(&now)
        })
    }

    /// Starts a replica that believes there are `replicas`.
    pub fn replica(self: &Arc<Self>, number: usize, replicas: u16) -> Replica {
        let memory = MemorySettings {
            max_counters: 1_000,
        };
        let settings = StoreSettings {
            replicas,
            memory,
            ..StoreSettings::default()
        };
        let knowledge = Arc::new(Knowledge::new(&settings, self.clock.clone()));
        let lanes = std::array::from_fn(|shard| self.lane(number, shard));
        let store = Scripted {
            world: self.clone(),
            replica: number,
            lanes,
        };
        let settler = Arc::new(Settler::new(store.clone(), knowledge.clone()));
        let background = settler.clone();
        tokio::spawn(async move { background.keep_settling().await });
        Replica {
            fallback: Fallback::new(store, knowledge.clone()),
            knowledge,
            settler,
        }
    }

    /// As on a connection, calls run in order, and their replies come back in order.
    fn lane(self: &Arc<Self>, replica: usize, shard: usize) -> mpsc::UnboundedSender<Ticket> {
        let (lane, mut tickets) = mpsc::unbounded_channel::<Ticket>();
        let (way_back, mut replies) = mpsc::unbounded_channel();
        let world = self.clone();
        tokio::spawn(async move {
            while let Some((charges, sender)) = tickets.recv().await {
                let (takes, reply) = world.serve(replica, shard, &charges).await;
                way_back
                    .send((world.millisecond() + takes, reply, sender))
                    .unwrap();
            }
        });
        let world = self.clone();
        tokio::spawn(async move {
            while let Some((due, reply, sender)) = replies.recv().await {
                world.wait_until(due).await;
                let _ = sender.send(reply);
            }
        });
        lane
    }

    /// Returns how many milliseconds the reply takes, and the reply.
    async fn serve(&self, replica: usize, shard: usize, charges: &Charges) -> (u64, Reply) {
        let failed = |ran, fate| Reply {
            ran,
            told: Reading::blanks(charges.len(), fate),
        };
        // The call that meets a stall has been sent. Those behind it can still be withdrawn.
        if charges.are_withdrawn() {
            return (0, failed(None, DecidedBy::Nobody));
        }
        while let Some(stall) = self
            .spell(replica, shard)
            .filter(|spell| spell.trouble == Trouble::Stall)
        {
            self.wait_until(stall.during.end).await;
        }
        let takes = match self.spell(replica, shard).map(|spell| spell.trouble) {
            None | Some(Trouble::Stall) => 1,
            Some(Trouble::Slow(milliseconds)) => milliseconds,
            Some(Trouble::Moving) => {
                let told = self.run_by_counter(charges);
                let ran = Some(told.clone());
                return (1, Reply { ran, told });
            }
            Some(Trouble::Away | Trouble::Errors) => return (0, failed(None, DecidedBy::Nobody)),
            Some(Trouble::Breaks { after_running }) => {
                let fate = if self.denies_broken_calls_ran {
                    DecidedBy::Nobody
                } else {
                    DecidedBy::Unknown
                };
                return (1, failed(after_running.then(|| self.run(charges)), fate));
            }
        };
        let readings = self.run(charges);
        (
            takes,
            Reply {
                ran: Some(readings.clone()),
                told: readings,
            },
        )
    }
}

type Ticket = (Charges, oneshot::Sender<Reply>);

struct Reply {
    ran: Option<Readings>,
    told: Readings,
}

/// One replica's way to the world's store.
#[derive(Clone)]
pub struct Scripted {
    world: Arc<World>,
    replica: usize,
    lanes: [mpsc::UnboundedSender<Ticket>; SHARDS],
}

impl Store for Scripted {
    async fn decide(&self, charges: &Charges, _: Instant) -> Readings {
        let (sender, reply) = oneshot::channel();
        self.lanes[charges[0].key.group(SHARDS)]
            .send((charges.clone(), sender))
            .unwrap();
        let Reply { ran, told } = reply.await.unwrap();
        let exchanges = charges.iter().enumerate().map(|(index, charge)| Exchange {
            replica: self.replica,
            charge: charge.clone(),
            ran: ran.as_ref().map(|ran| ran[index]),
            told: told[index],
            at: self.world.millisecond(),
        });
        self.world.exchanges.lock().extend(exchanges);
        told
    }

    async fn reset(&self, keys: &[CounterKey]) -> Result<(), Unavailable> {
        match self.world.spell(self.replica, keys[0].group(SHARDS)) {
            None => self.world.store.reset(keys).await,
            Some(spell) => Err(Unavailable(format!("{spell:?}"))),
        }
    }

    fn shard(&self, key: CounterKey, _: &Limit) -> Shard {
        Shard(key.group(SHARDS))
    }

    fn is_up(&self, Shard(shard): Shard) -> bool {
        self.world
            .spell(self.replica, shard)
            .is_none_or(|spell| spell.trouble != Trouble::Away)
    }
}

pub struct Replica {
    pub fallback: Fallback<Scripted>,
    pub knowledge: Arc<Knowledge>,
    pub settler: Arc<Settler<Scripted>>,
}

impl Replica {
    pub async fn decide(&self, charges: Vec<Charge>) -> Readings {
        self.fallback
            .decide(&charges.into(), Instant::now() + PATIENCE)
            .await
    }

    pub async fn passes(&self, charge: &Charge) -> bool {
        self.decide(vec![charge.clone()]).await[0].fits
    }
}
