//! Regular expressions that are compiled once for all who use them, and whose searches are counted in steps.
//!
//! The crate `regex` cannot be stopped during a search, which for `a[ab]{5000}c` takes minutes on a long string.
//! So this walks its lazy DFA, and pays for each state that has to be built.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, Weak};

use regex_automata::Input;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{NFA, State, WhichCaptures};
use regex_syntax::hir::{Hir, HirKind};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::event::limits::{MIB, PATTERN_BYTES};
use crate::mutex::lock;
use crate::work::{OutOfSteps, Steps};

/// The states that one search keeps. Past this, it forgets them and builds them again.
const CACHE_BYTES: usize = MIB;
/// What it costs to follow one place in a pattern over one byte, where reading a byte costs 1.
const STEPS_PER_PLACE: usize = 6;

/// The patterns that are in use, by their text.
static COMPILED: LazyLock<Mutex<HashMap<String, Weak<Pattern>>>> = LazyLock::new(Mutex::default);
static COMPILED_BYTES: AtomicUsize = AtomicUsize::new(0);
/// Bytes for the states that all patterns together keep between searches. Without room, they only search slower.
static SPARE_CACHE_BYTES: Semaphore = Semaphore::const_new(16 * MIB);

#[derive(Debug)]
pub struct Pattern {
    text: String,
    dfa: DFA,
    /// How many places a search can be at in the pattern at once.
    places: usize,
    spare_caches: Mutex<Vec<(Cache, SemaphorePermit<'static>)>>,
}

/// The memory of all the patterns that are in use.
pub fn compiled_bytes() -> usize {
    COMPILED_BYTES.load(Ordering::Relaxed)
}

impl Pattern {
    /// Compiles the pattern into at most `max_bytes`, unless it is in use already. An error is the cause.
    pub fn shared(text: &str, max_bytes: usize) -> Result<Arc<Self>, String> {
        let known = lock(&COMPILED).get(text).and_then(Weak::upgrade);
        if let Some(known) = known {
            return if known.size() <= max_bytes { Ok(known) } else { Err(too_large()) };
        }
        let pattern = Arc::new(Self::compile(text, max_bytes)?);
        lock(&COMPILED).insert(text.to_owned(), Arc::downgrade(&pattern));
        Ok(pattern)
    }

    fn compile(text: &str, max_bytes: usize) -> Result<Self, String> {
        let syntax = regex_syntax::parse(text).map_err(|error| {
            // A syntax error comes as a drawing, whose last line is the cause.
            error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
        })?;
        let config = NFA::config().nfa_size_limit(Some(max_bytes)).which_captures(WhichCaptures::None);
        let nfa = NFA::compiler().configure(config).build_from_hir(&syntax);
        let nfa = nfa.map_err(|error| error.size_limit().map_or_else(|| error.to_string(), |_| too_large()))?;
        let config = DFA::config().cache_capacity(CACHE_BYTES).skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config.unicode_word_boundary(true)).build_from_nfa(nfa);
        let dfa = dfa.map_err(|error| error.to_string())?;
        let pattern = Self { text: text.to_owned(), dfa, places: places(&syntax), spare_caches: Mutex::default() };
        COMPILED_BYTES.fetch_add(pattern.size(), Ordering::Relaxed);
        Ok(pattern)
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.dfa.get_nfa().memory_usage()
    }

    /// Whether it matches anywhere in the text.
    pub fn is_match(&self, text: &str, steps: &mut Steps) -> Result<bool, OutOfSteps> {
        steps.take(text.len())?;
        let spare = lock(&self.spare_caches).pop();
        let mut cache = match spare {
            Some((cache, _)) => cache,
            None => steps.take(self.dfa.get_nfa().states().len()).map(|()| self.dfa.create_cache())?,
        };
        let found = self.walk(text, &mut cache, steps);
        if let Ok(room) = SPARE_CACHE_BYTES.try_acquire_many(u32::try_from(cache.memory_usage()).unwrap_or(u32::MAX)) {
            lock(&self.spare_caches).push((cache, room));
        }
        match found? {
            Some(found) => Ok(found),
            None => self.simulate(text, steps),
        }
    }

    /// Returns `None` where a DFA cannot tell: at a word boundary beside a character that is not ASCII, and at
    /// an empty match inside a character.
    fn walk(&self, text: &str, cache: &mut Cache, steps: &mut Steps) -> Result<Option<bool>, OutOfSteps> {
        let Ok(mut state) = self.dfa.start_state_forward(cache, &Input::new(text)) else { return Ok(None) };
        for (at, byte) in text.bytes().enumerate() {
            if state.is_tagged() {
                return Ok(state.is_dead().then_some(false));
            }
            state = match self.dfa.next_state_untagged(cache, state, byte) {
                unknown if unknown.is_unknown() => {
                    steps.take(self.places * STEPS_PER_PLACE)?;
                    let Ok(built) = self.dfa.next_state(cache, state, byte) else { return Ok(None) };
                    built
                }
                known => known,
            };
            // A DFA tells of a match one byte late.
            if state.is_match() {
                return Ok(text.is_char_boundary(at).then_some(true));
            }
        }
        if state.is_quit() {
            return Ok(None);
        }
        Ok(self.dfa.next_eoi_state(cache, state).ok().map(|last| last.is_match()))
    }

    /// Follows every place in the pattern that the text has reached, byte by byte. It is some times slower than a DFA.
    fn simulate(&self, text: &str, steps: &mut Steps) -> Result<bool, OutOfSteps> {
        let nfa = self.dfa.get_nfa();
        steps.take(nfa.states().len())?;
        let mut visited_at = vec![usize::MAX; nfa.states().len()];
        let mut current = vec![nfa.start_unanchored()];
        let mut next = Vec::new();
        for at in 0..=text.len() {
            let byte = text.as_bytes().get(at).copied();
            while let Some(id) = current.pop() {
                if std::mem::replace(&mut visited_at[id.as_usize()], at) == at {
                    continue;
                }
                steps.take(STEPS_PER_PLACE)?;
                match nfa.state(id) {
                    State::ByteRange { trans } => {
                        next.extend(byte.filter(|it| trans.matches_byte(*it)).map(|_| trans.next))
                    }
                    State::Sparse(ranges) => next.extend(byte.and_then(|it| ranges.matches_byte(it))),
                    State::Dense(table) => next.extend(byte.and_then(|it| table.matches_byte(it))),
                    State::Look { look, next: after } => {
                        current.extend(nfa.look_matcher().matches(*look, text.as_bytes(), at).then_some(*after));
                    }
                    State::Union { alternates } => current.extend(alternates),
                    State::BinaryUnion { alt1, alt2 } => current.extend([alt1, alt2]),
                    State::Capture { next: after, .. } => current.push(*after),
                    State::Match { .. } if text.is_char_boundary(at) => return Ok(true),
                    State::Match { .. } | State::Fail => {}
                }
            }
            std::mem::swap(&mut current, &mut next);
        }
        Ok(false)
    }
}

impl Drop for Pattern {
    fn drop(&mut self) {
        COMPILED_BYTES.fetch_sub(self.size(), Ordering::Relaxed);
        let mut compiled = lock(&COMPILED);
        // The same text may have been compiled again meanwhile.
        if compiled.get(&self.text).is_some_and(|pattern| pattern.strong_count() == 0) {
            compiled.remove(&self.text);
        }
    }
}

fn too_large() -> String {
    format!("the patterns of one filter are past the limit of {} MiB when compiled", PATTERN_BYTES / MIB)
}

/// The characters, classes and assertions of a pattern, with its repetitions written out.
fn places(syntax: &Hir) -> usize {
    match syntax.kind() {
        HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Capture(group) => places(&group.sub),
        HirKind::Repetition(repeated) => {
            places(&repeated.sub).saturating_mul(repeated.max.unwrap_or(repeated.min).max(1) as usize)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => parts.iter().map(places).fold(0, usize::saturating_add),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_pattern_is_compiled_once_while_it_is_in_use() {
        let text = r"^\w{1,9}-shared$";
        let [first, second] = [(); 2].map(|()| Pattern::shared(text, PATTERN_BYTES).unwrap());
        assert!(Arc::ptr_eq(&first, &second));
        assert_eq!(Pattern::shared(text, 100).unwrap_err(), too_large());
        drop((first, second));
        assert!(!lock(&COMPILED).contains_key(text));
    }

    #[test]
    fn only_a_search_that_builds_many_states_runs_out_of_steps() {
        let mut random = fastrand::Rng::with_seed(1);
        let text: String = (0..100_000).map(|_| if random.bool() { 'a' } else { 'b' }).collect();
        let search =
            |pattern| Pattern::shared(pattern, PATTERN_BYTES).unwrap().is_match(&text, &mut Steps::new(1_000_000));
        assert_eq!(search(r"\w{1,63}@example"), Ok(false));
        assert_eq!(search("a[ab]{5000}c"), Err(OutOfSteps));
    }

    #[test]
    fn a_word_boundary_beside_other_than_ascii_costs_by_the_places_that_are_reached() {
        let text = format!("é {}{}", "some words ".repeat(10_000), "a".repeat(64));
        let pattern = Pattern::shared(r"\b[0-9a-f]{64}\b", PATTERN_BYTES).unwrap();
        assert_eq!(pattern.is_match(&text, &mut Steps::new(40 * text.len() as u64)), Ok(true));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

        #[test]
        fn it_agrees_with_the_crate_regex(
            pieces in prop::collection::vec(select(&[
                "a", "b", "é", ".", "^", "$", "(?m)", "(?i)", r"\b", r"\B", r"(?-u:\B)", r"\d", "[^a]", "*", "+?", "{2}",
                "|", "(a|)", "(é|☃)",
            ]), 0..6),
            text in prop::collection::vec(select(&['a', 'b', 'A', 'É', 'é', '☃', '1', ' ', '\n']), 0..6),
        ) {
            let (pattern, text) = (pieces.concat(), String::from_iter(text));
            let own = Pattern::shared(&pattern, PATTERN_BYTES).ok();
            let own = own.map(|own| own.is_match(&text, &mut Steps::new(u64::MAX)).unwrap());
            prop_assert_eq!(own, regex::Regex::new(&pattern).ok().map(|regex| regex.is_match(&text)));
        }
    }
}
