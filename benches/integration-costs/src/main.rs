//! What the `tracing` layer adds to a span, and a future to a poll, beside the cost of a region. `benches/c` starts it.

use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Instant;

use pmcount::{InRegion, RegionLayer};
use tracing::{Dispatch, dispatcher::with_default, info_span};
use tracing_subscriber::layer::{Identity, SubscriberExt};

fn nanoseconds(mut work: impl FnMut()) -> f64 {
    let start = Instant::now();
    (0..1000).for_each(|_| work());
    start.elapsed().as_secs_f64() * 1e6
}

/// `costs` gives those without pmcount and with it.
fn show(what: &str, mut costs: impl FnMut() -> [f64; 2]) {
    let rounds: Vec<_> = (0..1001).map(|_| (costs(), nanoseconds(|| drop(pmcount::Region::at(&SITE))))).collect();
    let median = |pick: fn(&([f64; 2], f64)) -> f64| {
        let mut values: Vec<f64> = rounds.iter().map(pick).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    let (without, added, region) = (median(|r| r.0[0]), median(|r| r.0[1] - r.0[0]), median(|r| r.1));
    println!("  {what:<28} {without:6.1} ns + {added:5.1} ns, {:.2}x a region of {region:.1} ns", added / region);
}

static SITE: pmcount::Site = pmcount::Site::new("region");

fn main() {
    let registry = tracing_subscriber::registry;
    // Without any layer, the registry never frees a span.
    let dispatches =
        [Dispatch::new(registry().with(Identity::new())), Dispatch::new(registry().with(RegionLayer::new()))];
    let under_each = |cost: fn() -> f64| dispatches.each_ref().map(|dispatch| with_default(dispatch, cost));
    show("a new span", || under_each(|| nanoseconds(|| drop(info_span!("new").entered()))));
    show("a span entered again", || {
        under_each(|| {
            let span = info_span!("again");
            nanoseconds(|| drop(span.enter()))
        })
    });
    fn polls(future: impl Future<Output = ()>) -> f64 {
        let mut future = pin!(future);
        nanoseconds(|| _ = black_box(future.as_mut()).poll(&mut Context::from_waker(Waker::noop())))
    }
    show("a poll", || [polls(std::future::pending()), polls(std::future::pending().in_region("future"))]);
}
