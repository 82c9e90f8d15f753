//! Standardises the columns of a block array, clips the result with a task of its own, and moves it to other blocks.
//!
//! Run it with `cargo run --release --example arrays`.

use callsheet::prelude::*;

#[callsheet::task]
fn square_root(block: Array2<f64>) -> Array2<f64> {
    block.mapv_into(f64::sqrt)
}

#[callsheet::task]
fn clip(block: Array2<f64>, limit: f64) -> Array2<f64> {
    block.mapv_into(|element| element.clamp(-limit, limit))
}

#[callsheet::main]
fn main() -> callsheet::Result<()> {
    let client = Client::from_env()?;
    let x = client.random_seeded::<f64>((20_000, 100), (2_000, 100), 7);

    // The centred array is used twice below, so it is worth keeping.
    let centred = (&x - x.mean_axis(Axis(0))).persist()?;
    let deviations = (&centred * &centred).mean_axis(Axis(0)).map_blocks(square_root, ()).into_array();
    let scores = (centred / deviations).map_blocks(clip, 1.5).into_array().persist()?;

    let (least, greatest) = (scores.min(), scores.max());
    println!("scores lie between {} and {}", least.wait()?, greatest.wait()?);

    let by_feature = scores.transpose().rechunk((25, 20_000));
    let mean_squares = (&by_feature * &by_feature).mean_axis(Axis(1)).to_local()?;
    println!("{by_feature:?} has a mean square of {:.3} in its first row", mean_squares[[0, 0]]);
    Ok(())
}
