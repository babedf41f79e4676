//! The whole machine for [`pmcount`]: each CPU's load and frequency, energy, memory traffic, metrics, and the vendors'
//! event names. It goes through the kernel's PMUs and needs no driver.
//!
//! ```
//! let mut machine = pmcount_machine::Machine::open("instructions,power/energy-pkg/")?;
//! let before = machine.state();
//! std::thread::sleep(std::time::Duration::from_millis(50));
//! let activity = machine.since(&before);
//! println!("{activity}");
//! assert!(activity.value("time").unwrap() >= 50e6);
//! # Ok::<(), pmcount_machine::Error>(())
//! ```

pub mod energy;
mod error;
pub mod frequency;
mod identity;
mod machine;
pub mod metric;
mod server;
pub mod tables;

pub use error::Error;
pub use identity::CpuId;
pub use machine::{
    Activity, CpuActivity, Machine, Place, STANDARD_METRICS, Settings, SocketActivity, State, add_count,
};
pub use server::serve;
pub use tables::Tables;
