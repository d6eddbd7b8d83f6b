//! Decides what each frame of a new connection is, given those that were recorded at the last index.

use std::collections::BTreeSet;

use crate::event::Event;
use crate::event::frame::Frame;
use crate::log::recorded::Identity;

/// What is the same of a frame on every read. Its bytes are not: servers order events and map keys
/// differently, and disagree on some times.
pub type Signature = BTreeSet<Identity>;

pub fn signature(frame: &Frame) -> Signature {
    frame.events.iter().map(identity).collect()
}

pub fn identity(event: &Event) -> Identity {
    (event.topic.clone(), event.kind.clone(), event.namespace.clone(), event.key.clone())
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is recorded already.
    Known,
    /// These of its events are recorded, by a subscription that asked for less.
    Partly(Signature),
    /// It follows what is recorded.
    Next,
    /// It is new, and frames before it may be missing.
    AfterGap,
    /// It is below the last index: the server lags, or the cluster is another.
    Earlier,
    /// Another command stands at the last index, so the cluster is another.
    Foreign,
}

pub struct Overlap {
    last_index: u64,
    /// The frames recorded at the last index that this connection has yet to send.
    expected: Vec<Signature>,
    /// Whether this connection is known to continue the recording.
    joined: bool,
    /// Whether it asks for other topics or namespaces than the one before.
    may_be_wider: bool,
}

impl Overlap {
    /// For the first connection of an epoch, which starts the recording wherever it can.
    pub fn first_contact() -> Self {
        Self { last_index: 0, expected: Vec::new(), joined: true, may_be_wider: false }
    }

    pub fn after(last_index: u64, expected: Vec<Signature>, may_be_wider: bool) -> Self {
        Self { last_index, expected, joined: false, may_be_wider }
    }

    /// A frame that could not be read has an empty signature.
    pub fn judge(&mut self, index: u64, signature: &Signature) -> Verdict {
        // A connection itself skips nothing, so only its first frame can follow a gap.
        let joined = std::mem::replace(&mut self.joined, true);
        if index < self.last_index {
            return Verdict::Earlier;
        }
        if index > self.last_index {
            (self.last_index, self.expected) = (index, Vec::new());
            return if joined { Verdict::Next } else { Verdict::AfterGap };
        }
        // Each recorded frame accounts for one: both frames of a pair can hold the same job. A frame
        // has fewer events than before if the list of topics has shrunk.
        let same = self.expected.iter().position(|recorded| recorded == signature);
        let holds_it = |recorded: &Signature| !signature.is_empty() && signature.is_subset(recorded);
        if let Some(number) = same.or_else(|| self.expected.iter().position(holds_it)) {
            self.expected.remove(number);
            return Verdict::Known;
        }
        let is_part = |recorded: &Signature| self.may_be_wider && !recorded.is_empty() && recorded.is_subset(signature);
        if let Some(number) = self.expected.iter().position(is_part) {
            return Verdict::Partly(self.expected.remove(number));
        }
        // The frames of one index come from one command, which their type names.
        let command = |signature: &Signature| signature.first().map(|(_, kind, ..)| kind.clone());
        match self.expected.iter().find_map(command).zip(command(signature)) {
            Some((recorded, sent)) if recorded != sent => Verdict::Foreign,
            _ => Verdict::Next,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    /// `"Registered Job Evaluation"` is a frame of that type with an event of each topic.
    fn frame(text: &str) -> Signature {
        let (kind, topics) = text.split_once(' ').unwrap_or_default();
        topics.split_whitespace().map(|topic| (topic.into(), kind.into(), String::new(), "web".into())).collect()
    }

    #[track_caller]
    fn check(recorded_at_42: &[&str], sent: &[(u64, &str, Verdict)]) {
        let mut overlap = Overlap::after(42, recorded_at_42.iter().map(|text| frame(text)).collect(), false);
        for (index, text, expected) in sent {
            assert_eq!(overlap.judge(*index, &frame(text)), *expected, "{index} {text}");
        }
    }

    #[test]
    fn the_last_index_again_proves_that_nothing_is_missing() {
        check(&["R Job"], &[(42, "R Job", Known), (50, "P Job", Next), (50, "P Job", Next)]);
        check(&["R Job Node"], &[(42, "R Job", Known), (43, "P Job", Next)]);
        check(&["R Job"], &[(43, "P Job", AfterGap), (60, "P Job", Next)]);
    }

    #[test]
    fn either_half_of_a_pair_will_do() {
        check(&["R Job"], &[(42, "R Job", Known), (42, "R Evaluation", Next)]);
        check(&["R Job"], &[(42, "R Job", Known), (42, "R Job", Next)]);
        check(&["R Job"], &[(42, "R Evaluation Job", Next), (43, "P Job", Next)]);
        check(&["R Job Evaluation", "R Job"], &[(42, "R Job", Known), (42, "R Evaluation Job", Known)]);
        check(&["R Job", "R Evaluation"], &[(42, "R Evaluation", Known), (43, "P Job", Next)]);
    }

    #[test]
    fn a_wider_subscription_adds_only_what_is_new() {
        let mut overlap = Overlap::after(42, vec![frame("P Job")], true);
        assert_eq!(overlap.judge(42, &frame("P Job Evaluation")), Partly(frame("P Job")));
    }

    #[test]
    fn a_lagging_server_leads_up_to_the_recording() {
        check(&["R Job"], &[(40, "P Job", Earlier), (42, "R Job", Known), (43, "P Job", Next)]);
    }

    #[test]
    fn another_command_at_the_last_index_is_another_cluster() {
        check(&["R Job"], &[(42, "P Job", Foreign)]);
    }

    #[test]
    fn a_lost_frame_is_overlap_too() {
        check(&[], &[(42, "", Next), (43, "P Job", Next)]);
        check(&["R Job"], &[(42, "R Job", Known), (42, "", Next)]);
    }
}
