//! Checks the guarantees in every state that two or three clients can reach on one lock.
//!
//! The clients are the real core, and a write does to the document what the real `Change::apply` says. The rest is a
//! model: the callers (`caller`), the network and the time (`world`), and MongoDB's journal (`server`). `moves`
//! lists what may happen in a state, `step` carries a move out, and `stateright` tries them all against `guarantees`.
//! `docs/evidence.md` has the bounds and the results.

#![cfg(test)]

mod caller;
mod check;
mod guarantees;
mod mistake;
mod model_check;
mod moves;
mod server;
mod setup;
mod shared;
mod step;
mod time;
mod world;
