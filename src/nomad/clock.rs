//! Dates Nomad's frames, which carry no time, by the update times in their payloads.

use chrono::{DateTime, Utc};

use super::family::wrapped;
use crate::event::frame::Frame;
use crate::event::names::{topics, types};
use crate::event::{Event, time};
use crate::json::Json;

/// The time that one cluster's frames have reached.
///
/// A payload can be much older than its event, as when a job's status changes long after its
/// `SubmitTime`. So a time counts only if it is newer than all that payloads have told before.
#[derive(Clone, Copy, Default)]
pub struct Clock {
    /// Of the last frame.
    pub reached: Option<DateTime<Utc>>,
    told: Option<DateTime<Utc>>,
}

impl Clock {
    pub fn at(time: Option<DateTime<Utc>>) -> Self {
        Self { reached: time, told: time }
    }

    /// Takes the next frame, and gives its time. If its payloads have no news of the time, that is
    /// `arrived`, which is given for a frame that has only just happened, or else the last frame's.
    pub fn read(&mut self, frame: &Frame, arrived: Option<DateTime<Utc>>) -> Option<DateTime<Utc>> {
        // One clock that is far ahead must not date all later frames.
        let news = frame.events.iter().filter_map(updated_at).filter(|told| Some(*told) > self.told).max();
        let news = news.map(|told| told.min(time::now()));
        self.told = news.or(self.told);
        self.reached = news.or(self.reached.max(arrived));
        self.reached
    }

    /// Whether the frame is a stop, a scale or a revert, none of which gives its job a new `SubmitTime`.
    pub fn is_undated_job_change(&self, frame: &Frame) -> bool {
        frame.events.iter().all(|event| {
            event.topic == topics::JOB
                && matches!(event.kind.as_str(), types::JOB_REGISTERED | types::JOB_DEREGISTERED)
                && updated_at(event).is_some_and(|told| Some(told) <= self.told)
        })
    }
}

/// The time of a job's change, if the next frame has the evaluation that the change has caused.
pub fn time_of_evaluation(change: &Frame, next: &Frame) -> Option<DateTime<Utc>> {
    let job = change.events.first()?;
    let is_its = |event: &&Event| {
        event.topic == topics::EVALUATION && event.namespace == job.namespace && event.keys().nth(1) == Some(&job.key)
    };
    next.events.iter().filter(is_its).filter_map(updated_at).max().map(|told| told.min(time::now()))
}

/// Whether the frame has the shape of Nomad's. Other producers' are not dated by their payloads.
pub fn is_nomads(frame: &Frame) -> bool {
    frame.index.is_some() && frame.events.iter().all(|event| wrapped(event).is_some())
}

/// Gives Nomad's frames that came before the first known time that time. Else they would get the
/// time of recording, and seem the newest.
pub fn backdate<'a>(frames: impl DoubleEndedIterator<Item = &'a mut Frame>) {
    let mut later = None;
    for frame in frames.rev().filter(|frame| !frame.system) {
        if frame.time.is_some() {
            later = frame.time;
        } else if later.is_some() && is_nomads(frame) {
            frame.time = later;
        }
    }
}

fn updated_at(event: &Event) -> Option<DateTime<Utc>> {
    let object = wrapped(event)?;
    let field = |name| object.get(name).and_then(moment);
    match event.topic.as_str() {
        topics::JOB => field("SubmitTime"),
        topics::NODE => {
            let seconds = object.get("StatusUpdatedAt").and_then(|seconds| seconds.text().parse::<i64>().ok());
            let events = object.get("Events").into_iter().flat_map(Json::elements);
            let status = seconds.and_then(|seconds| time::from_nanos(seconds.checked_mul(1_000_000_000)?));
            events.filter_map(|event| moment(event.get("Timestamp")?)).chain(status).max()
        }
        _ => field("ModifyTime").or_else(|| field("CreateTime")),
    }
}

/// Nanoseconds, or RFC 3339.
fn moment(value: Json<'_>) -> Option<DateTime<Utc>> {
    match value.as_str() {
        Some(text) => time::parse_go(&text),
        None => time::from_nanos(value.text().parse().ok()?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(topic: &str, object: &str) -> Frame {
        let payload = format!(r#"{{"{topic}":{object}}}"#).parse().unwrap();
        Frame::from(Event::new(topic, "", "a").with_payload(payload)).with_index(1)
    }

    fn at(seconds: i64) -> Option<DateTime<Utc>> {
        DateTime::from_timestamp(1_700_000_000 + seconds, 0)
    }

    #[test]
    fn takes_the_newest_update_time_or_else_the_frame_before() {
        let mut clock = Clock::default();
        for (topic, object, expected) in [
            ("NodePool", "{}", None),
            ("Job", r#"{"SubmitTime":1700000001000000000}"#, at(1)),
            ("Deployment", "{}", at(1)),
            ("Allocation", r#"{"CreateTime":1,"ModifyTime":1700000005000000999}"#, at(5)),
            ("Job", r#"{"SubmitTime":1700000001000000000}"#, at(5)),
            ("Node", r#"{"StatusUpdatedAt":1700000007,"Events":[{"Timestamp":"0001-01-01T00:00:00Z"}]}"#, at(7)),
            ("ACLToken", r#"{"CreateTime":"2023-11-14T22:13:29Z"}"#, at(9)),
        ] {
            assert_eq!(clock.read(&frame(topic, object), None), expected, "{topic} {object}");
        }
    }

    #[test]
    fn a_live_frame_without_news_of_the_time_gets_that_of_its_arrival() {
        let (mut clock, job) = (Clock::default(), frame("Job", r#"{"SubmitTime":1700000001000000000}"#));
        assert_eq!(clock.read(&job, at(2)), at(1));
        assert_eq!(clock.read(&job, at(3600)), at(3600));
        assert_eq!(clock.read(&frame("Job", r#"{"SubmitTime":1700000003000000000}"#), None), at(3));
    }

    #[test]
    fn only_nomads_frames_are_backdated() {
        let own = Frame::from(Event::new("Deploy", "", "web")).with_index(1);
        let mut frames = [own, frame("NodePool", "{}"), frame("Job", "{}").with_time(at(4).unwrap())];
        backdate(frames.iter_mut());
        assert_eq!(frames.map(|frame| frame.time), [None, at(4), at(4)]);
    }
}
