//! Access control, with Nomad's objects and API.
//!
//! Each server keeps all ACL objects in memory, as one [`State`]. Every change also rewrites one
//! version object, expecting the version that it was checked against. That orders all changes, so a
//! rule such as "one default method" needs no lock, and one small query tells whether a state is
//! current. A request asks that once it has arrived, and a stream before it sends a position that
//! its state has not seen. So nothing goes out under a right that an earlier commit took away.
//!
//! An append saves that query. It is checked against a recent state, and the writer stores it only if that state's
//! version is still the log's.
//!
//! A state that is not current reads only the objects that the events since then name.

pub mod access_log;
mod binding;
mod caller;
mod hcl;
mod items;
mod jwt;
mod login;
pub mod rights;
pub mod rules;
mod scopes;
mod state;
mod warnings;

use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use futures_util::FutureExt;
use tokio::sync::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

pub use self::caller::Caller;
pub use self::items::Item;
pub use self::login::no_browser_flow;
use self::state::BOOTSTRAP;
pub use self::state::{State, Stored};
use crate::api::acl::{AuthMethod, BindingRule, MANAGEMENT, Policy, Role, Token};
use crate::error::{Error, Result};
use crate::event::hash::Hash;
use crate::event::time;
use crate::leader::chore::{Chore, periodic};
use crate::log::Log;
use crate::log::objects::{Bookmark, Change, Objects, Operation, Update};
use crate::log::update::Origin;
use crate::work::Workers;

/// An expired token can still be looked up for this long.
const EXPIRED_TOKENS_STAY: TimeDelta = TimeDelta::hours(1);
/// For so long after it was current, a state is recent.
const RECENT: Duration = Duration::from_secs(1);
const COLLECTION_INTERVAL: Duration = Duration::from_secs(60);

/// Parse the objects that have changed, which can be all. The second serves while an abandoned one finishes.
static PARSERS: Workers = Workers::new(2);

pub struct Acl {
    log: Log,
    checked: Mutex<Checked>,
    /// Keeps one server's changes from conflicting with each other.
    writing: Mutex<()>,
    key_sets: jwt::KeySets,
}

/// A state, and when it was last known to be current.
#[derive(Default)]
struct Checked {
    state: Arc<State>,
    asked_at: Option<Instant>,
    head: u64,
    /// From where the log tells what has changed.
    bookmark: Option<Bookmark>,
}

impl Checked {
    async fn refresh(&mut self, log: &Log) -> Result<()> {
        let asked_at = Instant::now();
        let (version, bookmark) = log.object_value_urgently(&state::version_id()).await?;
        let head = bookmark.as_ref().map_or(0, Bookmark::position);
        if version.as_deref() != self.state.version() {
            self.catch_up(log).await?;
        } else if bookmark.is_some() {
            self.bookmark = bookmark;
        }
        (self.asked_at, self.head) = (Some(asked_at), head);
        Ok(())
    }

    /// If it fails or is cancelled, the state stays as it was.
    async fn catch_up(&mut self, log: &Log) -> Result<()> {
        let update = log.objects_changed(&KINDS, &state::bookkeeping_ids(), self.bookmark.as_ref()).await?;
        let Update { outdated, objects, bookmark } = update;
        let newer = PARSERS.run(move |_| State::of(&objects)).await?;
        match outdated {
            Some(outdated) => Arc::make_mut(&mut self.state).replace(&outdated, newer),
            None => self.state = Arc::new(newer),
        }
        self.bookmark = bookmark;
        Ok(())
    }
}

/// A token at its creation, which is the one time that the server has its secret to give.
pub struct Issued {
    pub token: Stored<Token>,
    pub secret: String,
}

impl Acl {
    pub fn new(log: Log) -> Self {
        Self { log, checked: Mutex::default(), writing: Mutex::default(), key_sets: jwt::KeySets::default() }
    }

    /// The state as of now, or later. Callers that wait together share one query.
    pub async fn current(&self) -> Result<Arc<State>> {
        self.as_of(u64::MAX).await
    }

    /// The state that was read last. It asks nothing of the database, so it cannot fail a change that has committed.
    pub async fn last_known(&self) -> Arc<State> {
        self.checked.lock().await.state.clone()
    }

    /// A state that was current a moment ago, if there is one.
    async fn recent(&self) -> Option<Arc<State>> {
        let checked = self.checked.lock().await;
        checked.asked_at.filter(|asked_at| asked_at.elapsed() < RECENT).map(|_| checked.state.clone())
    }

    /// The state as of this position, or later.
    async fn as_of(&self, position: u64) -> Result<Arc<State>> {
        let arrived = Instant::now();
        let mut checked = self.checked.lock().await;
        if checked.asked_at.is_some_and(|asked_at| asked_at > arrived || checked.head >= position) {
            return Ok(checked.state.clone());
        }
        // Unless it is boxed, every request holds the room for it, and copies that several times.
        Box::pin(checked.refresh(&self.log)).await?;
        Ok(checked.state.clone())
    }

    /// Commits what `plan` makes of the current state, planning again if another server was quicker.
    /// Without a caller, the server acts itself.
    /// Returns the change's index, or `None` if the plan was to change nothing.
    async fn change<T>(
        &self,
        by: Option<&Caller>,
        plan: impl Fn(&State, &mut Change) -> Result<T>,
    ) -> Result<(T, Option<u64>)> {
        let _writing = self.writing.lock().await;
        let attempt = || async {
            let state = self.current().await?;
            // Its rights on arrival will not do: a request can take its time.
            by.iter().try_for_each(|caller| caller.rights_in(&state)?.require_management())?;
            let mut change = Change::by(by.map_or("", |caller| &caller.actor));
            let planned = plan(&state, &mut change)?;
            state.advance(&mut change);
            Ok((change, planned))
        };
        let (planned, receipt) = self.log.update(Origin::Local, attempt).await?;
        Ok((planned, receipt.map(|receipt| receipt.index)))
    }

    /// Creates or replaces an object. A new token comes from [`issue`](Self::issue).
    pub async fn put<T: Item>(&self, by: &Caller, item: T) -> Result<Stored<T>> {
        let plan = |state: &State, change: &mut Change| state.put(change, item.clone().checked(state)?, None);
        let (stored, index) = self.change(Some(by), plan).await?;
        Ok(stored.committed_at(index))
    }

    /// Returns the index of the deletion, or `None` if there was no such object.
    pub async fn delete<T: Item>(&self, by: &Caller, id: &str) -> Result<Option<u64>> {
        let plan = |state: &State, change: &mut Change| {
            state.delete::<T>(change, id);
            // Else they would wake up under a later method of the same name.
            if T::TOPIC == AuthMethod::TOPIC {
                state.binding_rules_of(id).for_each(|rule| state.delete::<BindingRule>(change, &rule.value.id));
            }
            Ok(())
        };
        Ok(self.change(Some(by), plan).await?.1)
    }

    pub async fn issue(&self, by: &Caller, token: Token) -> Result<Issued> {
        self.issue_with(Some(by), Uuid::new_v4().to_string(), |_, _| Ok(token.clone())).await
    }

    async fn issue_with(
        &self,
        by: Option<&Caller>,
        secret: String,
        draft: impl Fn(&State, &mut Change) -> Result<Token>,
    ) -> Result<Issued> {
        let plan = |state: &State, change: &mut Change| {
            let token = Token { accessor_id: String::new(), ..draft(state, change)? }.checked(state)?;
            if state.token_of(secret_hash(&secret)).is_some() {
                return Err(Error::invalid("a token has this secret already"));
            }
            state.put(change, token, Some(secret_hash(&secret).as_bytes().to_vec()))
        };
        let (token, index) = self.change(by, plan).await?;
        Ok(Issued { token: token.committed_at(index), secret })
    }

    /// Issues the first management token. Only those with access to the database may do so `again`.
    pub async fn bootstrap(&self, secret: &str, again: bool) -> Result<Issued> {
        let secret = match secret {
            "" => Uuid::new_v4().to_string(),
            _ if secret.parse::<uuid::fmt::Hyphenated>().is_ok() => secret.to_owned(),
            _ => return Err(Error::invalid("invalid acl token: the bootstrap secret must be a UUID")),
        };
        self.issue_with(None, secret, |state, change| match state.bootstrap_index() {
            Some(index) if !again => Err(Error::invalid(format!("ACL bootstrap already done (reset index: {index})"))),
            _ => {
                let marker = Operation::Put { value: "{}".to_owned(), private: None };
                change.operations.push((state::bookkeeping_id(BOOTSTRAP), marker));
                Ok(Token {
                    name: "Bootstrap Token".to_owned(),
                    kind: MANAGEMENT.to_owned(),
                    global: true,
                    ..Token::default()
                })
            }
        })
        .await
    }

    /// Does nothing if the log has been bootstrapped, as by another server that starts at the same time.
    pub async fn bootstrap_once(&self, secret: &str) -> Result<()> {
        match self.bootstrap(secret, false).await {
            Ok(_) => tracing::info!("the first management token is that of --bootstrap-token-file"),
            Err(_) if self.current().await?.bootstrap_index().is_some() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Makes the leader's chore that deletes the tokens that expired a while ago.
    pub fn token_expiry(self: Arc<Self>) -> Box<dyn Chore> {
        periodic("expired-tokens", COLLECTION_INTERVAL, self, |acl| acl.delete_expired_tokens().boxed())
    }

    async fn delete_expired_tokens(&self) -> Result<()> {
        let plan = |state: &State, change: &mut Change| {
            state.delete_expired_tokens(change, time::now() - EXPIRED_TOKENS_STAY);
            Ok(())
        };
        self.change(None, plan).await.map(drop)
    }
}

/// A secret has 122 random bits, so its hash needs no salt and no slowness.
fn secret_hash(secret: &str) -> Hash {
    Hash::of(secret.as_bytes())
}

/// The kinds of object that belong to access control.
pub const KINDS: [&str; 6] =
    [state::BOOKKEEPING, Token::TOPIC, Policy::TOPIC, Role::TOPIC, AuthMethod::TOPIC, BindingRule::TOPIC];

/// Fails unless a server could work with the ACL objects among these.
pub fn check(objects: &Objects) -> Result<()> {
    State::of(objects).map(drop)
}

/// Adds what brings everything but the tokens back to these objects.
pub async fn roll_back(log: &Log, change: &mut Change, earlier: &Objects) -> Result<()> {
    let now = State::of(&log.objects(&KINDS).await?)?;
    let then = State::of(earlier)?;
    let events = change.events.len();
    now.roll_back::<Policy>(change, &then)?;
    now.roll_back::<Role>(change, &then)?;
    now.roll_back::<AuthMethod>(change, &then)?;
    now.roll_back::<BindingRule>(change, &then)?;
    if change.events.len() > events {
        now.advance(change);
    }
    Ok(())
}
