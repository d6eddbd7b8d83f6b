//! One action: its phases in order, the deferred one, and then its artifacts.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use tokio::task::block_in_place;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::record::{Slot, retry_transient};
use super::{CANCELLED, Run};
use crate::actions::context::Context;
use crate::actions::functions::{self, Work};
use crate::actions::kanister::action_set::{ActionSpec, Failure, Output, Percent, PhaseStatus, RunStatus, State};
use crate::actions::kanister::blueprint::{Action, Phase};
use crate::actions::kanister::call::Call;
use crate::error::{Error, Result, excerpt};
use crate::event::limits::MIB;
use crate::event::text::shorten;
use crate::event::time;
use crate::log::objects::to_value;

/// A phase that takes each leader down with it must not start for ever.
const MAX_ATTEMPTS: u32 = 3;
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
    pub(super) async fn act(&self, number: usize, (spec, action): (&ActionSpec, &Action), started: DateTime<Utc>) {
        // Once a phase has had an effect, only the deferred one may end the action.
        let has_begun = self.has_begun(number).await;
        if !has_begun && let Err(error) = block_in_place(|| self.check(spec, action)) {
            return self.fail_action(number, spec, error.to_string()).await;
        }
        let namespace = self.record.id.namespace();
        let gather = || async {
            match Context::gather(&self.engine, namespace, (spec, action), started).await {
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
            self.fail_action(number, spec, context.redact(error.to_string())).await;
        }

        let step = |(at, phase)| Step {
            spec,
            phase,
            slot: Slot { action: number, phase: at },
            is_deferred: at == action.phases.len(),
        };
        let steps: Vec<_> = action.all_phases().enumerate().map(step).collect();
        for step in steps {
            // There is nothing to clean up after an action that never began.
            if is_well || step.is_deferred && self.has_begun(number).await {
                is_well &= self.take(step, &mut context).await;
            }
        }
        if is_well {
            self.publish(number, spec, action, &context).await;
        }
    }

    async fn has_begun(&self, number: usize) -> bool {
        self.record.status().await.actions[number].all_phases().any(|phase| phase.attempts > 0)
    }

    /// All that can be found wrong before any phase has had an effect.
    fn check(&self, spec: &ActionSpec, action: &Action) -> Result<()> {
        action.check()?;
        action.all_phases().try_for_each(|phase| match phase.call()? {
            Call::Exec(_) if !self.engine.allows_exec => Err(functions::exec_is_off().about(phase)),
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
            context.set_output(phase, is_deferred, before.output);
            return before.state == State::Complete;
        }
        let (output, result) = match self.admit(step, &before) {
            Ok(()) => self.attempt(step, context).await,
            Err(error) => (Output::new(), Err(error)),
        };
        context.set_output(phase, is_deferred, output.clone());
        let (output, result) = match self.require_room(&output).await {
            Ok(()) => (output, result),
            Err(error) => (Output::new(), result.and(Err(error))),
        };
        let error =
            result.err().map(|error| shorten(&context.redact(error.to_string()), ERROR_CHARACTERS).into_owned());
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
        let cause = match before.attempts {
            _ if self.cancel.is_cancelled() && !is_deferred => CANCELLED.to_owned(),
            0 => return Ok(()),
            MAX_ATTEMPTS.. => format!("its server stopped leading {MAX_ATTEMPTS} times while it ran"),
            // A clean-up that was cut short is worse than one that runs twice.
            _ if is_deferred || phase.call()?.is_repeatable() => return Ok(()),
            _ => format!("its server stopped leading while it ran, and {} is not safe to repeat", phase.func),
        };
        Err(Error::conflict(cause))
    }

    async fn attempt(
        &self,
        Step { phase, slot, is_deferred, .. }: Step<'_>,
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
            Err(error) => return (Output::new(), Err(error)),
        };
        let (engine, term, run, target) =
            (self.engine.clone(), self.term, self.record.id.clone(), context.target.clone());
        let work = Arc::new(Work { engine, term, run, target, meter, output: Default::default() });
        // A task of its own, since a function may block its thread for a while.
        let mut task = AbortOnDropHandle::new(tokio::spawn(work.clone().call(call)));
        let cause = tokio::select! {
            ended = &mut task => return (work.output(), ended.unwrap_or_else(|_| Err(Error::internal("the function has crashed")))),
            () = sleep(limit) => format!("it timed out after {}", time::duration(limit)),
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
            Err(error) => self.fail_action(number, spec, context.redact(format!("outputArtifacts: {error}"))).await,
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
