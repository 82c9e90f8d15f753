//! Weighs a first row such as `0,1`, `2019,2020` or `400,450,500`: how often columns are named so, against how often
//! the columns below would give such a row of data.

use super::sample::Row;

/// The odds that the cells in these columns are names. They are 0 unless those are whole numbers that go by one step.
pub(super) fn odds(row: &Row, others: &[Row], columns: &[usize]) -> f64 {
    let wholes = |row: &Row| columns.iter().map(|&column| whole(row, column)).collect::<Option<Vec<i64>>>();
    let Some(first) = wholes(row) else { return 0.0 };
    let step = |numbers: &[i64]| {
        let mut steps = numbers.array_windows().map(|[a, b]| b - a);
        steps.next().filter(|&step| step != 0 && steps.all(|other| other == step))
    };
    let own_step = step(&first);
    let below: Vec<Vec<i64>> = others.iter().filter_map(wholes).collect();
    let alike = below.iter().filter(|other| own_step.is_some() && step(other) == own_step).count();
    // Two numbers often go by the same step by chance.
    let is_usual = below.contains(&first) || alike > if first.len() > 2 { 0 } else { others.len() / 2 };
    let as_names = match (&first[..], own_step) {
        _ if is_usual => return 0.0,
        (&[only], _) if only == 0 || is_year(only) => popularity(only),
        (&[start, ..], Some(1)) => popularity(start),
        // Any two numbers go by one step.
        (&[start, ..], Some(step)) if first.len() > 2 || step.abs() / roundness(step) < 30 => {
            popularity(start) * popularity(step) * if step > 0 { 1.0 } else { 0.1 }
        }
        _ => return 0.0,
    };
    columns.iter().zip(first).fold(as_names, |odds, (&column, number)| odds / chance(number, others, column))
}

/// A cell that is written without a fraction.
fn whole(row: &Row, column: usize) -> Option<i64> {
    row.text(column).parse::<i32>().ok().map(i64::from)
}

fn is_year(number: i64) -> bool {
    (1900..=2100).contains(&number)
}

/// The largest power of ten that divides it, or 1 for zero.
fn roundness(number: i64) -> i64 {
    (1..10).map(|power| 10i64.pow(power)).take_while(|unit| number != 0 && number % unit == 0).last().unwrap_or(1)
}

/// About the share of all series of names that start with this number, or go by it.
fn popularity(number: i64) -> f64 {
    match number.abs() {
        0 | 1 => 0.3,
        number if is_year(number) => 0.01,
        number => 0.03 / 10f64.powi((number / roundness(number)).ilog10() as i32),
    }
}

/// That a column's first cell is this number, to judge by how round the others are and where they lie.
fn chance(number: i64, others: &[Row], column: usize) -> f64 {
    let mut values: Vec<f64> = others.iter().filter_map(|row| row.value(column, None)).collect();
    let [next, second, ..] = values[..] else { return 1.0 };
    let (own, count) = (number as f64, values.len() as f64);
    let wholes = || others.iter().filter_map(|row| whole(row, column));
    let finest = || wholes().filter(|&other| other != 0).map(roundness).min().unwrap_or(1);
    let unit = if number == 0 { finest() } else { roundness(number) };
    let (as_round, unit) = (wholes().filter(|other| other % unit == 0).count() as f64, unit as f64);
    let is_as_round = (as_round + 1.0 / (unit + 1.0)) / (count + 1.0);

    // Cauchy's bell, whose long tails allow for outliers.
    let near = |centre: f64, width: f64| {
        let width = width.max(unit / 2.0);
        unit / (2.0 * width) / (1.0 + ((own - centre) / width).powi(2))
    };
    values.sort_by(f64::total_cmp);
    let width = (values[3 * values.len() / 4] - values[values.len() / 4]) / 2.0;
    let is_among = values.iter().map(|&value| near(value, width)).sum::<f64>() / count;
    // A sorted column or a series in time starts near its next rows.
    let leads = near(next, (second - next).abs()) / 2.0;
    let is_anywhere = 1e-3 * unit / own.abs().max(unit);
    let is_equal = wholes().filter(|&other| other == number).count() as f64 / count;
    is_equal.max(is_as_round * is_among.max(leads).max(is_anywhere))
}
