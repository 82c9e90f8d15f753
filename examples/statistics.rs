//! Fits a regression to one day's file, saves it, and updates it with the next day's.

use std::path::Path;

use callsheet::files::{Compression, Dataset, ReadOptions, TableWriter};
use callsheet::learn::{LinearModel, Model, Moments, Regression, Save};
use callsheet::prelude::*;

/// A rental costs 2.50, and 1.20 a kilometre, and 0.30 a minute, give or take a tip.
fn write_rentals(client: &Client, path: &Path, seed: u64) -> callsheet::Result<()> {
    let mut rows = client.random_seeded::<f64>((10_000, 3), (10_000, 3), seed).to_local()?;
    for mut row in rows.rows_mut() {
        (row[0], row[1]) = (20.0 * row[0], 60.0 * row[1]);
        row[2] += 2.0 + 1.2 * row[0] + 0.3 * row[1];
    }
    let mut writer = TableWriter::create(path, &["kilometres", "minutes", "price"])?;
    writer.write(rows.view())?;
    writer.finish()
}

#[callsheet::main]
fn main() -> callsheet::Result<()> {
    let client = Client::from_env()?;
    let folder = tempfile::tempdir()?;
    let [monday, tuesday, saved] = ["monday.csv", "tuesday.csv", "price.model"].map(|name| folder.path().join(name));
    write_rentals(&client, &monday, 1)?;
    write_rentals(&client, &tuesday, 2)?;
    let options = ReadOptions::new().with_target("price");

    let rentals = Dataset::read(&client, &monday, &options)?;
    for (name, column) in Moments::of(&rentals)?.iter() {
        println!("{name}: {:.2} ± {:.2}", column.mean, column.standard_deviation);
    }
    Regression::linear().fit(&rentals)?.save(&saved, Compression::None)?;

    let (earlier, rentals) = (LinearModel::load(&saved)?, Dataset::read(&client, &tuesday, &options)?);
    println!("Monday's model misses Tuesday's prices by {:.3}", earlier.errors(&rentals)?[0].rmse);
    let model = earlier.merge(&Regression::linear().fit(&rentals)?)?;
    let price = &model.responses()[0];
    println!("{} rows: {:.3} + {:.3?}, R² {:.4}", model.rows(), price.intercept, price.coefficients, price.r_squared);
    assert!((price.coefficients[0] - 1.2).abs() < 4.0 * price.standard_errors[0]);
    Ok(())
}
