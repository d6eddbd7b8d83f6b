//! Requests that are costly, slow or never finished.
