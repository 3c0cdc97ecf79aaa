//! The ways in which the cloud can be made to fail.

use std::collections::BTreeMap;
use std::time::Duration;

use tidewater_provider::{Instance, InstanceState, Order, ProviderError, SharedLimit};

use crate::SimulatedCloud;
use crate::account::Account;

/// One of the provider's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Call {
    /// Reading the groups.
    Groups,
    /// Listing the instances.
    Inventory,
    /// Launching.
    Launch,
    /// Terminating.
    Terminate,
}

/// Something that goes wrong.
///
/// Where `SoldOut`, `Misconfigured`, a quota or `SharedLimit` refuses an instance, a group that launches by name
/// returns the error, and one that launches by size lists a failed instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The offering with this ID is sold out, in every group.
    SoldOut(String),
    /// Orders for the offering with this ID are refused as wrong.
    Misconfigured(String),
    /// The account may have only this many instances.
    Quota(u32),
    /// The account may have no more of the offering with this ID.
    OfferingQuota(String),
    /// The group of this name may have no more instances.
    GroupQuota(String),
    /// A cap that the inventory reports and launches run into.
    SharedLimit(SharedLimit),
    /// Every call is refused, and told to wait this long.
    RateLimited(Duration),
    /// Every call is refused, with no word on how long to wait.
    Outage,
    /// The call has no effect, and fails in a way that leaves that unknown.
    Failing(Call),
    /// The call has its effect, but the reply is lost.
    LostReply(Call),
    /// The call has no effect and never returns.
    Hang(Call),
    /// The call panics.
    Panic(Call),
    /// An order by name succeeds, but leaves its instance stopped.
    FailedStart,
    /// An order by name makes its instance, then fails before switching it on.
    InterruptedLaunch,
    /// Instances of the offering with this ID run, but are never announced, so they never join.
    NeverBoots(String),
    /// Groups that launch by size list placeholders, which start when this fault is healed.
    SlowGroups,
    /// Groups that launch by size are listed with the members that they had this long ago.
    LaggingListings(Duration),
    /// An order by size has its effect, but returns no instances, as when the size is read back from a cache.
    CachedTargets,
    /// An order by size is accepted, and has no effect.
    IgnoredResize,
    /// The call takes this much longer to have its effect.
    SlowEffect(Call, Duration),
    /// The call has its effect, and takes this much longer to say so.
    SlowReply(Call, Duration),
}

impl SimulatedCloud {
    /// Puts a fault in force until it is healed.
    pub fn inject(&self, fault: Fault) {
        self.inject_times(fault, u64::MAX);
    }

    /// Puts a fault in force until it has struck this many times, or is healed.
    pub fn inject_times(&self, fault: Fault, times: u64) {
        if times > 0 {
            self.account().faults.in_force.push((fault, times));
        }
    }

    /// Ends a fault.
    pub fn heal(&self, fault: &Fault) {
        self.heal_where(|other| other == fault);
    }

    /// Ends every fault.
    pub fn heal_all(&self) {
        self.heal_where(|_| true);
    }

    /// How often this call has been made, whatever came of it.
    pub fn calls(&self, call: Call) -> u64 {
        self.account().faults.calls.get(&call).copied().unwrap_or(0)
    }

    fn heal_where(&self, ends: impl Fn(&Fault) -> bool) {
        let mut account = self.account();
        account.faults.in_force.retain(|(fault, _)| !ends(fault));
        if ends(&Fault::SlowGroups) {
            let waiting = account.instances.values().filter(|instance| instance.state == InstanceState::Placeholder);
            for id in waiting.map(|instance| instance.id.clone()).collect::<Vec<_>>() {
                account.start(&id);
            }
        }
    }

    /// Runs `effect` as the far side of an API call, with the latency and the faults of the way there and back.
    pub(crate) async fn request<T>(
        &self,
        call: Call,
        effect: impl FnOnce() -> Result<T, ProviderError>,
    ) -> Result<T, ProviderError> {
        *self.account().faults.calls.entry(call).or_default() += 1;
        self.travel().await;
        if self.strikes(&Fault::Hang(call)) {
            std::future::pending::<()>().await;
        }
        self.linger(|fault| match fault {
            Fault::SlowEffect(slow, time) if *slow == call => Some(*time),
            _ => None,
        })
        .await;
        assert!(!self.strikes(&Fault::Panic(call)), "the simulated cloud was told to panic in {call:?}");
        let refusal = self.account().faults.refusal(call);
        let mut reply = refusal.map_or_else(effect, Err);
        if reply.is_ok() && self.strikes(&Fault::LostReply(call)) {
            reply = Err(ProviderError::outcome_unknown("the connection was lost"));
        }
        self.linger(|fault| match fault {
            Fault::SlowReply(slow, time) if *slow == call => Some(*time),
            _ => None,
        })
        .await;
        self.travel().await;
        reply
    }

    async fn linger(&self, time_of: impl Fn(&Fault) -> Option<Duration>) {
        let time = self.account().faults.first_to_strike(time_of);
        if let Some(time) = time {
            tokio::time::sleep(time).await;
        }
    }

    fn strikes(&self, fault: &Fault) -> bool {
        self.account().faults.strikes(fault)
    }

    async fn travel(&self) {
        let one_way = self.account().latency / 2;
        if !one_way.is_zero() {
            tokio::time::sleep(one_way).await;
        }
    }
}

#[derive(Default)]
pub(crate) struct Faults {
    /// Each with the number of times that it has yet to strike.
    in_force: Vec<(Fault, u64)>,
    calls: BTreeMap<Call, u64>,
}

impl Faults {
    pub fn shared_limits(&self) -> Vec<SharedLimit> {
        let limit_of = |(fault, _): &(Fault, u64)| match fault {
            Fault::SharedLimit(limit) => Some(limit.clone()),
            _ => None,
        };
        self.in_force.iter().filter_map(limit_of).collect()
    }

    pub fn allow_start(&mut self) -> Result<bool, ProviderError> {
        if self.strikes(&Fault::InterruptedLaunch) {
            return Err(ProviderError::outcome_unknown("the launch was interrupted before power-on"));
        }
        Ok(!self.strikes(&Fault::FailedStart))
    }

    pub fn hold_placeholders(&mut self) -> bool {
        self.strikes(&Fault::SlowGroups)
    }

    /// How long listings take to show a change that is made now.
    pub fn lag(&mut self) -> Option<Duration> {
        self.first_to_strike(|fault| match fault {
            Fault::LaggingListings(lag) => Some(*lag),
            _ => None,
        })
    }

    pub fn keep_from_booting(&mut self, instance: &Instance) -> bool {
        self.strikes(&Fault::NeverBoots(instance.offering.clone()))
    }

    fn refusal(&mut self, call: Call) -> Option<ProviderError> {
        self.first_to_strike(|fault| match fault {
            Fault::RateLimited(wait) => Some(ProviderError::rate_limited("the rate limit is reached", Some(*wait))),
            Fault::Outage => Some(ProviderError::rate_limited("the cloud is down", None)),
            Fault::Failing(failing) if *failing == call => Some(ProviderError::outcome_unknown("internal error")),
            _ => None,
        })
    }

    pub fn strikes(&mut self, wanted: &Fault) -> bool {
        self.first_to_strike(|fault| (fault == wanted).then_some(())).is_some()
    }

    /// Uses up one strike of the first fault that has an effect.
    fn first_to_strike<T>(&mut self, effect_of: impl Fn(&Fault) -> Option<T>) -> Option<T> {
        let effect = self.in_force.iter_mut().find_map(|(fault, left)| effect_of(fault).inspect(|_| *left -= 1));
        self.in_force.retain(|(_, left)| *left > 0);
        effect
    }
}

impl Account {
    /// Whether the faults in force let the order have one more instance.
    pub fn admit(&mut self, order: &Order) -> Result<(), ProviderError> {
        let made = self.instances.values().filter(|instance| !matches!(instance.state, InstanceState::Failed(_)));
        let is_full = |limit: &SharedLimit| {
            made.clone().filter(|instance| limit.groups.contains(&instance.group)).count() >= limit.most as usize
        };
        let refusal = self.faults.first_to_strike(|fault| match fault {
            Fault::SoldOut(id) if *id == order.offering => {
                Some(ProviderError::out_of_stock(format!("{id} is sold out")))
            }
            Fault::Misconfigured(id) if *id == order.offering => {
                Some(ProviderError::misconfigured(format!("{id} has no such image")))
            }
            Fault::Quota(most) if made.clone().count() >= *most as usize => {
                Some(ProviderError::quota(format!("the account may have {most} instances")))
            }
            Fault::OfferingQuota(id) if *id == order.offering => {
                Some(ProviderError::offering_quota(format!("the account may have no more of {id}")))
            }
            Fault::GroupQuota(name) if *name == order.group => {
                Some(ProviderError::group_quota(format!("the subnet of {name} is full")))
            }
            Fault::SharedLimit(limit) if limit.groups.contains(&order.group) && is_full(limit) => {
                Some(ProviderError::quota(format!("{} is full", limit.name)))
            }
            _ => None,
        });
        refusal.map_or(Ok(()), Err)
    }
}
