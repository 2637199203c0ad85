//! `#[mongo_locked]`, used as an application would. One binary, so that the tests share one server.

mod shapes;
