//! Wire types, filters, limits and the hash. Nothing here opens a file or a socket.

pub(crate) mod answers;
pub(crate) mod batch;
pub(crate) mod clock;
pub(crate) mod decode;
pub(crate) mod diff;
pub(crate) mod event;
pub(crate) mod expression;
pub(crate) mod filter;
pub(crate) mod frame;
pub(crate) mod hash;
pub(crate) mod json;
pub(crate) mod limits;
pub mod nomad;
pub(crate) mod notices;
pub(crate) mod parse;
pub(crate) mod payload;
pub(crate) mod problem;
pub(crate) mod query;
pub(crate) mod source;
pub(crate) mod state;
pub(crate) mod subject;
pub(crate) mod table;
pub(crate) mod text;
pub(crate) mod time;
