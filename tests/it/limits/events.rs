//! Events that are costly to derive anything from.
