//! The feeder on a cached record file, beside plain reads of the same file.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use callsheet::Result;
use callsheet::files::records::{ElementType, Field, Plan, RecordWriter};
use ndarray::Array2;

use super::{Figures, check, repeat, timed};

const FILE_BYTES: usize = 128 << 20;

pub fn feeder(figures: &mut Figures) -> Result<()> {
    let [in_order, shuffled, bare] = speeds(256)?;
    figures.set_against("feeder_gb_per_s", in_order / 1e9, "cached_read_gb_per_s", bare / 1e9);
    figures.set("feeder_shuffled_gb_per_s", shuffled / 1e9);
    let [in_order, shuffled, _] = speeds(16)?;
    figures.set("feeder_small_samples_gb_per_s", in_order / 1e9);
    figures.set("feeder_small_samples_shuffled_gb_per_s", shuffled / 1e9);
    Ok(())
}

/// In order, shuffled and bare, where a sample is an id and so many `f32`.
fn speeds(values: usize) -> Result<[f64; 3]> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("samples.records");
    let mut writer =
        RecordWriter::create(&path, [Field::new("x", ElementType::F32), Field::new("id", ElementType::U64)])?;
    let ids: Vec<u64> = (0..(FILE_BYTES / (4 * values + 8)) as u64).collect();
    let x = Array2::from_shape_fn((ids.len(), values), |(row, column)| (row + column) as f32);
    writer.write_record(&[("x", x.view().into()), ("id", ids[..].into())])?;
    writer.finish()?;
    let (plan, id_sum) = (Plan::new([&path]), ids.iter().sum());
    repeat(|| Ok([fed(&plan, id_sum)?, fed(&plan.clone().with_shuffle(1), id_sum)?, read(&path)?]))
}

/// Bytes per second, in the default batches of 128.
fn fed(plan: &Plan, expected_id_sum: u64) -> Result<f64> {
    let (mut bytes, mut id_sum) = (0, 0);
    let (seconds, ()) = timed(|| {
        for batch in plan.feed(0, 1)? {
            let batch = batch?;
            let (x, ids) = (batch.field("x")?.values::<f32>()?, batch.field("id")?.values::<u64>()?);
            bytes += size_of_val(x) + size_of_val(ids);
            id_sum += ids.iter().sum::<u64>();
        }
        Ok(())
    })?;
    check(id_sum == expected_id_sum, "the feeder").map(|()| bytes as f64 / seconds)
}

fn read(path: &Path) -> Result<f64> {
    let mut file = BufReader::with_capacity(64 << 10, File::open(path)?);
    timed(|| Ok(io::copy(&mut file, &mut io::sink())?)).map(|(seconds, bytes)| bytes as f64 / seconds)
}
