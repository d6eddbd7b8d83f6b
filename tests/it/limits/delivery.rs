//! Templates, Sinks, consumers and Schedules that misbehave.
