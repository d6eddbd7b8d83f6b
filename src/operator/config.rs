//! The scheduler and autopilot configuration. Each is one object, whose every version is in the log.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::operator::{Autopilot, Scheduler, Versioned};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::event::names::topics;
use crate::event::notices::{self, ConfigChange};
use crate::log::Log;
use crate::log::objects::{self, Change, Object, ObjectId};
use crate::log::update::Origin;

pub trait Config: Serialize + DeserializeOwned + Send + Sync {
    /// Of its object and its events.
    const KEY: &str;
    const EVENT_TYPE: &str;

    /// What holds until it is first set.
    fn unset() -> Self;

    fn checked(self) -> Result<Self> {
        Ok(self)
    }
}

impl Config for Scheduler {
    const KEY: &str = "scheduler";
    const EVENT_TYPE: &str = notices::SCHEDULER_UPDATED;

    fn unset() -> Self {
        Self::initial()
    }

    fn checked(self) -> Result<Self> {
        match self.scheduler_algorithm.as_str() {
            "" => Ok(Self { scheduler_algorithm: Self::initial().scheduler_algorithm, ..self }),
            "binpack" | "spread" => Ok(self),
            other => Err(Error::invalid(format!("invalid scheduler algorithm: {other}"))),
        }
    }
}

impl Config for Autopilot {
    const KEY: &str = "autopilot";
    const EVENT_TYPE: &str = notices::AUTOPILOT_UPDATED;

    fn unset() -> Self {
        Self::initial()
    }
}

fn id<C: Config>() -> ObjectId {
    ObjectId::new(topics::OPERATOR, C::KEY)
}

async fn current<C: Config>(log: &Log) -> Result<Object> {
    Ok(log.object(&id::<C>()).await?.unwrap_or_else(unset::<C>))
}

fn unset<C: Config>() -> Object {
    Object { value: objects::to_value(&C::unset()), private: None, create_index: 0, modify_index: 0 }
}

pub async fn read<C: Config>(log: &Log) -> Result<Versioned<C>> {
    let object = current::<C>(log).await?;
    object.parse::<C>().map_err(|error| error.about(id::<C>()))?;
    object.with_indexes().parse()
}

/// As it was once `local` had reached this index.
pub async fn read_at<C: Config>(log: &Log, index: u64) -> Result<Versioned<C>> {
    match log.local_payload_at(C::EVENT_TYPE, C::KEY, index).await? {
        Some(payload) => payload.parse::<ConfigChange>()?.after.parse(),
        None => unset::<C>().with_indexes().parse(),
    }
}

/// Replaces the configuration, unless `cas` is given and is not its version. Returns its version
/// afterwards, and whether it was replaced.
pub async fn write<C: Config>(log: &Log, actor: &str, config: C, cas: Option<u64>) -> Result<(u64, bool)> {
    let value = objects::to_value(&config.checked()?);
    let plan = || async {
        let before = current::<C>(log).await?;
        let mut change = Change::by(actor);
        if cas.is_none_or(|cas| cas == before.modify_index) {
            edit::<C>(&mut change, &before, value.clone());
        }
        Ok((change, before.modify_index))
    };
    let (version, receipt) = log.update(Origin::Local, plan).await?;
    Ok(receipt.map_or((version, false), |receipt| (receipt.index, true)))
}

fn edit<C: Config>(change: &mut Change, before: &Object, value: String) {
    change.edit(
        id::<C>(),
        Event::new(topics::OPERATOR, C::EVENT_TYPE, C::KEY),
        None,
        Some(before),
        Some((value, None)),
    );
}

/// Adds what brings the configuration back to that among these objects.
pub async fn roll_back(log: &Log, change: &mut Change, earlier: &objects::Objects) -> Result<()> {
    roll_back_one::<Scheduler>(log, change, earlier).await?;
    roll_back_one::<Autopilot>(log, change, earlier).await
}

async fn roll_back_one<C: Config>(log: &Log, change: &mut Change, earlier: &objects::Objects) -> Result<()> {
    let (now, then) = (current::<C>(log).await?, earlier.get(&id::<C>()).cloned().unwrap_or_else(unset::<C>));
    let value = objects::to_value(&then.parse::<C>()?);
    if value != now.value {
        edit::<C>(change, &now, value);
    }
    Ok(())
}
