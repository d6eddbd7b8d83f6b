//! No event and no client can stop the server, and no failure is silent.

mod archive;
mod delivery;
mod events;
mod growth;
mod requests;
mod rights;
mod vitals;
