//! QR and SVD of a tall table.
//!
//! Each block's R goes up a tree that stacks and factors them. For Q or U a small matrix comes back down the same
//! tree, and each block is factored again to apply it, so nothing as large as the table is ever kept.

use callsheet::{Call, Remote, Result, Task};
use callsheet_files::{Block, Dataset, Schema};
use callsheet_kernels::{Decomposition, Rows, ThinQr, independent_columns, norm, svd, triangle_of};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};
use serde::{Deserialize, Serialize};

use crate::reduce::{FAN_IN, for_each_block, no_rows, reduce, rows_of, share};
use crate::{checks, invalid};

/// The R of `X = QR`, where X is a table's complete rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Qr {
    columns: Vec<String>,
    triangle: Triangle,
}

/// The singular values and right vectors of `X = UΣVᵀ`, where X is a table's complete rows, not centred.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Svd {
    qr: Qr,
    values: Array1<f64>,
    vt: Array2<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Triangle {
    rows: u64,
    dropped: u64,
    /// Then `r` means nothing.
    has_overflowed: bool,
    #[serde(with = "callsheet_files::raw::matrix")]
    r: Array2<f64>,
}

/// The triangles of the blocks, and those of each level above them.
struct Tree(Vec<Vec<Remote<Triangle>>>);

impl Qr {
    /// R alone, in one pass.
    pub fn of(data: &Dataset) -> Result<Self> {
        checks::fits_a_square(data, "a factorisation")?;
        Self::checked(data, reduce(data, "factoring", |_, block| factor_block.bind(block), factor_stack)?)
    }

    /// R, and Q as a lazy table that reads `data` again. An incomplete row of X is a row of NaN in Q.
    ///
    /// Q is orthonormal even if columns are dependent, but the part that those leave open may vary with the blocks.
    pub fn with_q(data: &Dataset) -> Result<(Self, Dataset)> {
        let (qr, tree, signs) = Tree::grow(data)?;
        Ok((qr, tree.expand(data, Array2::from_diag(&signs), "q")))
    }

    fn checked(data: &Dataset, triangle: Triangle) -> Result<Self> {
        if triangle.rows == 0 || triangle.has_overflowed {
            return Err(checks::diagnose(data));
        }
        Ok(Self::new(data.schema().columns.clone(), triangle))
    }

    fn new(columns: Vec<String>, mut triangle: Triangle) -> Self {
        // Adding zero turns -0 into 0.
        triangle.r = &triangle.r * &triangle.signs().insert_axis(Axis(1)) + 0.0;
        Self { columns, triangle }
    }

    /// The names of the columns.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The number of complete rows.
    pub fn rows(&self) -> u64 {
        self.triangle.rows
    }

    /// The number of rows that were left out for a missing value.
    pub fn dropped_rows(&self) -> u64 {
        self.triangle.dropped
    }

    /// Upper triangular, with no negative number on its diagonal. It is square unless X has fewer rows than columns.
    pub fn r(&self) -> ArrayView2<'_, f64> {
        self.triangle.r.view()
    }

    /// The columns that those before them reproduce, up to rounding. The rank is the number of the others.
    pub fn dependent_columns(&self) -> Vec<&str> {
        let lengths: Vec<_> = self.r().columns().into_iter().map(|column| norm(&column.to_vec())).collect();
        let kept = independent_columns(triangle_of(&[self.r()]).view(), &lengths).kept;
        (0..lengths.len())
            .filter(|index| kept.binary_search(index).is_err())
            .map(|index| &*self.columns[index])
            .collect()
    }

    /// That of these rows and the other's together.
    pub fn merge(&self, other: &Self) -> Result<Self> {
        checks::same_columns(&self.columns, &other.columns)?;
        Ok(Self::new(self.columns.clone(), factor_stack(vec![&self.triangle, &other.triangle])))
    }

    pub(crate) fn is_sound(&self) -> bool {
        let (rows, columns) = self.triangle.r.dim();
        columns == self.columns.len() && (1..=columns).contains(&rows)
    }
}

impl Svd {
    /// The values and V, in one pass.
    pub fn of(data: &Dataset) -> Result<Self> {
        Ok(Self::new(Qr::of(data)?)?.0)
    }

    /// The same, and U as a lazy table that reads `data` again. An incomplete row of X is a row of NaN in U.
    pub fn with_u(data: &Dataset) -> Result<(Self, Dataset)> {
        let (qr, tree, signs) = Tree::grow(data)?;
        let (svd, u) = Self::new(qr)?;
        Ok((svd, tree.expand(data, u * signs.insert_axis(Axis(1)), "u")))
    }

    fn new(qr: Qr) -> Result<(Self, Array2<f64>)> {
        let Decomposition { u, values, vt } = decompose(qr.r())?;
        Ok((Self { qr, values, vt }, u))
    }

    /// The factorisation that it comes from, which knows the columns, rows and rank.
    pub fn qr(&self) -> &Qr {
        &self.qr
    }

    /// Largest first.
    pub fn singular_values(&self) -> ArrayView1<'_, f64> {
        self.values.view()
    }

    /// The right singular vectors, as columns. The largest element of each is positive.
    pub fn v(&self) -> ArrayView2<'_, f64> {
        self.vt.t()
    }

    /// That of these rows and the other's together.
    pub fn merge(&self, other: &Self) -> Result<Self> {
        Ok(Self::new(self.qr.merge(&other.qr)?)?.0)
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.qr.is_sound() && self.vt.dim() == self.qr.r().dim() && self.values.len() == self.vt.nrows()
    }
}

pub fn decompose(matrix: ArrayView2<'_, f64>) -> Result<Decomposition> {
    svd(matrix).ok_or_else(|| invalid("the singular values do not converge; scale the columns to similar sizes"))
}

impl Triangle {
    fn signs(&self) -> Array1<f64> {
        self.r.diag().mapv(|value| if value < 0.0 { -1.0 } else { 1.0 })
    }
}

impl Tree {
    /// Also gives the signs that the top's rows were multiplied by.
    fn grow(data: &Dataset) -> Result<(Qr, Self, Array1<f64>)> {
        checks::fits_a_square(data, "a factorisation")?;
        let (mut levels, mut level) = (Vec::new(), Vec::new());
        for_each_block(data, "factoring", |_, block| factor_block.bind(block), |future| level.push(future))?;
        while level.len() > 1 {
            let above = data.client().map(factor_stack, level.chunks(FAN_IN));
            levels.push(std::mem::replace(&mut level, above));
        }
        let top = level.pop().ok_or_else(no_rows)?.take()?;
        let signs = top.signs();
        Ok((Qr::checked(data, top)?, Self(levels), signs))
    }

    /// The whole table's Q, times a matrix.
    fn expand(self, data: &Dataset, top: Array2<f64>, stem: &str) -> Dataset {
        let schema = Schema::new((1..=top.ncols()).map(|number| format!("{stem}{number}")));
        let mut factors: Vec<Call<Array2<f64>>> = vec![share(data.client(), top).into()];
        for level in self.0.iter().rev() {
            let split = |(children, factor): (&[Remote<Triangle>], Call<Array2<f64>>)| {
                let parts = data.client().submit(expand_stack, (children, factor));
                (0..children.len()).map(move |position| pick.bind((&parts, position)))
            };
            factors = level.chunks(FAN_IN).zip(factors).flat_map(split).collect();
        }
        data.transform(schema, move |index, block| expand_block.bind((block, &factors[index])))
    }
}

fn stack(triangles: &[&Triangle]) -> Array2<f64> {
    let mut stack = Array2::zeros((0, triangles[0].r.ncols()));
    triangles.iter().for_each(|own| stack.append(Axis(0), own.r.view()).expect("the blocks have the same columns"));
    stack.as_standard_layout().into_owned()
}

#[callsheet::task(version = "1")]
fn factor_block(block: &Block) -> Triangle {
    let (r, rows) = ThinQr::r_of(rows_of(block));
    let has_overflowed = r.iter().any(|value| !value.is_finite());
    Triangle { rows: rows as u64, dropped: (block.rows() - rows) as u64, has_overflowed, r }
}

#[callsheet::task(version = "1")]
fn factor_stack(triangles: Vec<&Triangle>) -> Triangle {
    let (r, _) = ThinQr::r_of(Rows::Dense(stack(&triangles).view()));
    Triangle {
        rows: triangles.iter().fold(0, |rows, own| own.rows.saturating_add(rows)),
        dropped: triangles.iter().fold(0, |rows, own| own.dropped.saturating_add(rows)),
        has_overflowed: triangles.iter().any(|own| own.has_overflowed) || r.iter().any(|value| !value.is_finite()),
        r,
    }
}

#[derive(Serialize, Deserialize)]
struct Part(#[serde(with = "callsheet_files::raw::matrix")] Array2<f64>);

#[callsheet::task(version = "1")]
fn expand_stack(triangles: Vec<&Triangle>, factor: ArrayView2<f64>) -> Vec<Part> {
    let product = ThinQr::new(Rows::Dense(stack(&triangles).view())).q_times(factor);
    let mut end = 0;
    let cut = |own: &&Triangle| {
        end += own.r.nrows();
        Part(product.slice(s![end - own.r.nrows()..end, ..]).to_owned())
    };
    triangles.iter().map(cut).collect()
}

#[callsheet::task(version = "1")]
fn pick(parts: &[Part], position: usize) -> Array2<f64> {
    parts[position].0.clone()
}

#[callsheet::task(version = "1")]
fn expand_block(block: &Block, factor: ArrayView2<f64>) -> Block {
    Block::new(ThinQr::new(rows_of(block)).q_times(factor))
}
