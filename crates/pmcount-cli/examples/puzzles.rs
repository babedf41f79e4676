//! Two pairs of regions. In each pair both do the same work, yet one is slower; the counts say why.

use std::hint::black_box;

const ROWS: usize = 4096;
const COLUMNS: usize = 1024;

#[inline(never)]
fn sum_large(values: &[u8]) -> u64 {
    let mut sum = 0;
    for _ in 0..20 {
        for &value in values {
            if value >= 128 {
                // Keeps the compiler from removing the branch.
                sum += u64::from(black_box(value));
            }
        }
    }
    sum
}

#[inline(never)]
fn fill(matrix: &mut [u32], (outer, outer_step): (usize, usize), (inner, inner_step): (usize, usize)) {
    for i in 0..outer {
        for j in 0..inner {
            black_box(&mut *matrix)[i * outer_step + j * inner_step] = j as u32;
        }
    }
}

fn main() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut values: Vec<u8> = (0..1 << 17).map(|_| random.u8(..)).collect();
    {
        pmcount::region!("sum unsorted");
        black_box(sum_large(&values));
    }
    values.sort();
    {
        pmcount::region!("sum sorted");
        black_box(sum_large(&values));
    }

    let mut matrix = vec![1; ROWS * COLUMNS];
    let (rows, columns) = black_box(((ROWS, COLUMNS), (COLUMNS, 1)));
    {
        pmcount::region!("fill by rows");
        fill(&mut matrix, rows, columns);
    }
    pmcount::region!("fill by columns");
    fill(&mut matrix, columns, rows);
}
