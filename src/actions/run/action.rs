//! One action: its phases in order, the deferred one, and then its artifacts.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::task::block_in_place;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::plan::Planned;
use super::record::{Slot, retry_transient};
use super::{CANCELLED, Run};
use crate::actions::context::Context;
use crate::actions::functions::{self, Work};
use crate::actions::kanister::action_set::{
    ActionSpec, Failure, Output, Percent, PhaseStatus, RunStatus, State, cluster_of,
};
use crate::actions::kanister::blueprint::{Action, Phase};
use crate::actions::kanister::call::Call;
use crate::actions::kanister::kube_call::KubeCall;
use crate::actions::pods::{Mark, REMOVAL_PATIENCE};
use crate::error::{Error, Result, excerpt};
use crate::event::limits::MIB;
use crate::event::text::shorten;
use crate::event::time;
use crate::kubernetes::control::Session;
use crate::log::objects::to_value;

/// A phase that takes each leader down with it must not start for ever.
const MAX_ATTEMPTS: u32 = 3;
/// The work is then the cluster's, and one rolling upgrade of the servers can change the leader several times.
const MAX_ATTEMPTS_ON_CLUSTER: u32 = 20;
/// With every output and artifact.
const STATUS_BYTES: usize = MIB;
pub(super) const ERROR_CHARACTERS: usize = 2000;

/// A phase, and its place in the status.
#[derive(Clone, Copy)]
struct Step<'a> {
    spec: &'a ActionSpec,
    phase: &'a Phase,
    slot: Slot,
    is_deferred: bool,
}

impl Run {
    pub(super) async fn act(&self, number: usize, (spec, planned): (&ActionSpec, &Planned), started: DateTime<Utc>) {
        let (action, launched) = planned.parts();
        // Once a phase has had an effect, only the deferred one may end the action.
        let has_begun = self.has_begun(number).await;
        if !has_begun && let Err(error) = block_in_place(|| self.check(spec, action)) {
            return self.fail_action(number, spec, error.to_string()).await;
        }
        let gather = || async {
            match Context::gather(&self.engine, &self.resource, (spec, action, launched), started).await {
                (_, Err(error)) if error.is_retryable() => Err(error),
                gathered => Ok(gathered),
            }
        };
        let gathered = tokio::select! {
            gathered = retry_transient(gather) => gathered,
            // Later, the deferred phase needs the context.
            () = self.cancel.cancelled(), if !has_begun => {
                return self.fail_action(number, spec, CANCELLED.to_owned()).await;
            }
        };
        let Ok((mut context, is_whole)) = gathered else { return };
        let mut is_well = is_whole.is_ok();
        if let Err(error) = is_whole {
            self.fail_action(number, spec, context.redact(&error.to_string())).await;
        }

        let step = |(at, phase)| Step {
            spec,
            phase,
            slot: Slot { action: number, phase: at },
            is_deferred: at == action.phases.len(),
        };
        let steps: Vec<_> = action.all_phases().enumerate().map(step).collect();
        // If the context is not whole, only the deferred phase is taken, and it may need these.
        for (step, before) in steps.iter().zip(self.record.status().await.actions[number].all_phases()) {
            context.set_output(step.phase, step.is_deferred, before.output.clone());
        }
        for step in steps {
            // There is nothing to clean up after an action that never began.
            if is_well || step.is_deferred && self.has_begun(number).await {
                is_well &= self.take(step, &mut context).await;
            }
            self.remove_pod(step, &context).await;
        }
        if is_well {
            self.publish(number, spec, action, &context).await;
        }
    }

    /// The phase's end is stored by now. If its Pod stays, the chore `run-pods` deletes that after the run.
    async fn remove_pod(&self, Step { phase, slot, .. }: Step<'_>, context: &Context) {
        let Some(cluster) = context.target.cluster.clone().filter(|_| KubeCall::makes_pod(&phase.func)) else { return };
        if slot.of(&mut self.record.status().await).is_some_and(|it| it.attempts > 0) {
            let mark = Mark::new(&self.resource, slot);
            if let Err(error) = mark.remove_pod(&Session::new(cluster, &mark.manager, REMOVAL_PATIENCE)).await {
                tracing::warn!(run = %self.record.id, %error, "the Pod of {phase} may be left for later");
            }
        }
    }

    async fn has_begun(&self, number: usize) -> bool {
        self.record.status().await.actions[number].all_phases().any(|phase| phase.attempts > 0)
    }

    /// All that can be found wrong before any phase has had an effect.
    fn check(&self, spec: &ActionSpec, action: &Action) -> Result<()> {
        action.check()?;
        action.all_phases().try_for_each(|phase| self.engine.abilities.check(phase))?;
        action.all_phases().try_for_each(|phase| match phase.call()? {
            Call::Kube(_) if cluster_of(&self.resource).is_none() => Err(functions::no_cluster().about(phase)),
            call if call.needs_profile() && spec.profile().is_none() => Err(functions::no_profile().about(phase)),
            _ => Ok(()),
        })
    }

    /// For a fault of no one phase. It marks the first that has yet to end, as Kanister does.
    async fn fail_action(&self, number: usize, spec: &ActionSpec, cause: String) {
        let message = shorten(&cause, ERROR_CHARACTERS).into_owned();
        let change = |status: &mut RunStatus| {
            status.fail(format!("action {}: {message}", excerpt(&spec.name)));
            let phases = status.actions[number].phases.iter_mut();
            if let Some(phase) =
                { phases }.find(|it| it.state != State::Complete).filter(|it| it.state != State::Failed)
            {
                (phase.state, phase.error) = (State::Failed, Some(Failure { message }));
            }
        };
        self.record.update(change).await;
    }

    /// Brings a phase to its end, unless it is there already. Gives whether it is complete.
    async fn take(&self, step: Step<'_>, context: &mut Context) -> bool {
        let Step { phase, slot, is_deferred, .. } = step;
        let before = slot.of(&mut self.record.status().await).cloned().unwrap_or_default();
        if before.state.is_final() {
            return before.state == State::Complete;
        }
        let (output, result) = match self.admit(step, &before) {
            Ok(()) => self.attempt(step, before, context).await,
            Err(error) => (before.output, Err(error)),
        };
        context.set_output(phase, is_deferred, output.clone());
        let (output, result) = match self.require_room(&output).await {
            Ok(()) => (output, result),
            Err(error) => (Output::new(), result.and(Err(error))),
        };
        let error =
            result.err().map(|error| shorten(&context.redact(&error.to_string()), ERROR_CHARACTERS).into_owned());
        let is_complete = error.is_none();
        self.record.release(slot).await;
        self.record
            .update(|status| {
                if let Some(error) = &error {
                    status.fail(format!("action {}: {phase}: {error}", excerpt(&step.spec.name)));
                }
                slot.of(status).into_iter().for_each(|it| end(it, output.clone(), error.clone()));
            })
            .await;
        is_complete
    }

    /// Whether the phase may start, or start again.
    fn admit(&self, Step { phase, is_deferred, .. }: Step<'_>, before: &PhaseStatus) -> Result<()> {
        let most = if cluster_of(&self.resource).is_some() { MAX_ATTEMPTS_ON_CLUSTER } else { MAX_ATTEMPTS };
        let cause = match before.attempts {
            _ if self.cancel.is_cancelled() && !is_deferred => CANCELLED.to_owned(),
            0 => return Ok(()),
            attempts if attempts >= most => format!("its server stopped leading {most} times while it ran"),
            // A clean-up that was cut short is worse than one that runs twice.
            _ if is_deferred || phase.call()?.is_repeatable() => return Ok(()),
            _ => format!("its server stopped leading while it ran, and {} is not safe to repeat", phase.func),
        };
        Err(Error::conflict(cause))
    }

    async fn attempt(
        &self,
        Step { phase, slot, is_deferred, .. }: Step<'_>,
        before: PhaseStatus,
        context: &Context,
    ) -> (Output, Result<()>) {
        let meter = self.record.watch(slot).await;
        let start = |it: &mut PhaseStatus| {
            (it.state, it.attempts) = (State::Running, it.attempts + 1);
            it.progress.measures.last_transition_time = Some(time::now());
        };
        self.record.update(|status| slot.of(status).into_iter().for_each(start)).await;

        let args = tokio::select! {
            args = context.render(&phase.args) => args,
            () = self.cancel.cancelled(), if !is_deferred => Err(Error::conflict(CANCELLED)),
        };
        let call = args.and_then(|args| Call::new(&phase.func, args));
        let (call, limit) = match call.and_then(|call| Ok((call, phase.timeout()?))) {
            Ok(ready) => ready,
            Err(error) => return (before.output, Err(error)),
        };
        let (mark, target) = (Mark::new(&self.resource, slot), context.target.clone());
        let work = Arc::new(Work {
            engine: self.engine.clone(),
            term: self.term,
            run: self.record.id.clone(),
            // The phase's timeout ends the wait for a cluster that is away.
            session: target.cluster.clone().map(|cluster| Session::new(cluster, &mark.manager, Duration::MAX)),
            mark,
            target,
            meter,
            place: (self.record.clone(), slot),
            is_repeated: before.attempts > 0,
            output: Mutex::new(before.output),
        });
        // A task of its own, since a function may block its thread for a while.
        let mut task = AbortOnDropHandle::new(tokio::spawn(work.clone().call(call)));
        let cause = tokio::select! {
            ended = &mut task => return (work.output(), ended.unwrap_or_else(|_| Err(Error::internal("the function has crashed")))),
            () = sleep(limit) => {
                let obstacle = work.obstacle().map(|obstacle| format!(": {obstacle}")).unwrap_or_default();
                format!("it timed out after {}{obstacle}", time::duration(limit))
            }
            () = self.cancel.cancelled(), if !is_deferred => CANCELLED.to_owned(),
        };
        // It must have stopped before the deferred phase starts.
        task.abort();
        _ = task.await;
        (work.output(), Err(Error::conflict(cause)))
    }

    async fn publish(&self, number: usize, spec: &ActionSpec, action: &Action, context: &Context) {
        let rendered = async {
            let artifacts = context.render(&action.output_artifacts).await?;
            self.require_room(&artifacts).await?;
            Ok::<_, Error>(serde_json::from_value(artifacts).expect("rendering keeps the shape"))
        };
        match rendered.await {
            Ok(artifacts) => self.record.update(|status| status.actions[number].artifacts = artifacts).await,
            Err(error) => self.fail_action(number, spec, context.redact(&format!("outputArtifacts: {error}"))).await,
        }
    }

    async fn require_room(&self, more: &(impl serde::Serialize + Sync)) -> Result<()> {
        if to_value(&self.record.status().await).len() + to_value(more).len() > STATUS_BYTES {
            return Err(Error::too_large(format!(
                "the run's outputs are past the limit of {} MiB",
                STATUS_BYTES / MIB
            )));
        }
        Ok(())
    }
}

fn end(phase: &mut PhaseStatus, output: Output, error: Option<String>) {
    if error.is_none() {
        phase.progress.progress_percent = Percent(100);
    }
    phase.state = if error.is_none() { State::Complete } else { State::Failed };
    (phase.output, phase.error) = (output, error.map(|message| Failure { message }));
    phase.progress.measures.estimated_time_seconds = 0;
    phase.progress.measures.last_transition_time = Some(time::now());
}
