//! Work that must not grow with what is stored.
