//! CPU performance counters for any region of a running program.
