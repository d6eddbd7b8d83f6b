//! Nomad's objects and its recorder. What is said of versions after 1.6 is played from files and by a scripted server.

mod objects;
mod recorder;
