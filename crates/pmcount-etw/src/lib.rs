//! Hardware counts from Windows kernel traces (ETW).
//!
//! An [`Event`] comes from an [`etl::File`] on any system, and [`Event::decode`] tells what it says.

mod bytes;
pub mod etl;
mod event;
pub mod record;

pub use bytes::Utf16;
pub use event::{Event, Hook};
pub use record::Record;
