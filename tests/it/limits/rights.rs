//! What a caller must not be able to do.
