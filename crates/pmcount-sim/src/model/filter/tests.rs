use super::*;

fn raw(extent: Extent, kind: Kind, site: u32, payload: u32) -> u64 {
    u64::from(extent.tag(kind, site)) << 32 | u64::from(payload)
}

/// A raw trace, and the record of each line that it touches.
fn generate(random: &mut fastrand::Rng) -> (Vec<u64>, Vec<u64>) {
    let (mut trace, mut lines) = (Vec::new(), Vec::new());
    for _ in 0..30_000 {
        let (site, address) = (random.u32(..MAX_RAW_SITES), random.u32(..6000) | random.u32(..2) << 31);
        let kind = [Kind::Load, Kind::Store][random.usize(..2)];
        let mut touches = |kind: Kind, bytes: std::ops::Range<u32>| {
            lines.extend((bytes.start / LINE..bytes.end.div_ceil(LINE)).map(|line| kind.record(site, line)));
        };
        match random.u32(..400) {
            0 => {
                let (end, second) = (address + random.u32(1..100_000), random.bool());
                let words = if random.bool() { [address, 7, end, 7] } else { [end, 7, address, 7] };
                trace.extend(
                    (0..).zip(words).map(|(word, half)| raw(Extent::String { second, word }, kind, site, half)),
                );
                touches(kind, address..end);
            }
            1..80 => {
                trace.push(raw(Extent::Bytes(1), Kind::Fetch, site, address));
                touches(Kind::Fetch, address..address + 1);
            }
            80..160 => {
                trace.push(Kind::Call.record(random.u32(..MAX_SITES), address % 2));
                lines.extend(trace.last());
            }
            choice => {
                let size = if choice < 170 { random.u8(1..=64) } else { 1 };
                trace.push(raw(Extent::Bytes(size), kind, site, address));
                touches(kind, address..address + u32::from(size));
            }
        }
    }
    (trace, lines)
}

#[test]
fn drops_just_the_uses_of_a_sets_most_recent_line() {
    let mut random = fastrand::Rng::with_seed(3);
    let (trace, mut expected) = generate(&mut random);
    let mut recent = std::collections::HashMap::new();
    expected.retain(|&record| {
        let (kind, line) = (Kind::of(record), record as u32);
        kind == Kind::Call || recent.insert((kind == Kind::Fetch, line % SETS), line) != Some(line)
    });
    for vectors in [Vectors::Scalar, Vectors::Avx2, Vectors::Avx512] {
        let (mut filter, mut batch, mut kept) = (Filter::new(vectors), Batch::default(), Vec::<u64>::new());
        for piece in trace.chunks(random.usize(300..3000)) {
            filter.run(piece, &mut batch, &mut |batch| kept.extend(batch.take()));
        }
        kept.extend(batch.take());
        assert!(kept == expected, "{vectors:?}");
    }
}
