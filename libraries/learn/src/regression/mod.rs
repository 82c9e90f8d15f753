//! Linear and ridge regression, from the scatter of the columns and targets side by side.

mod refine;
mod response;
mod solve;

use callsheet::{Client, Result};
use callsheet_files::{Dataset, Dialect, Schema};
use callsheet_kernels::{Form, Scatter};
use ndarray::{Array1, Array2};
pub use response::Response;
use serde::{Deserialize, Serialize};
use solve::Problem;

use crate::reduce::scatter_of;
use crate::{Model, Predictor, checks, invalid};

/// How a regression summarises its rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Method {
    /// By a QR factorisation.
    #[default]
    Qr,
    /// By cross-products. This is faster, most of all for sparse rows, but loses twice as many digits to columns that
    /// are nearly dependent.
    NormalEquations,
}

/// The settings of a regression of a table's targets on its columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Regression {
    /// One for all targets, or one for each.
    alphas: Vec<f64>,
    has_intercept: bool,
    method: Method,
}

/// A fitted regression. It predicts a column for each target.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinearModel {
    #[serde(default)]
    dialect: Dialect,
    columns: Vec<String>,
    settings: Regression,
    scatter: Scatter,
    dependent: Vec<String>,
    responses: Vec<Response>,
}

impl Regression {
    /// Least squares.
    pub fn linear() -> Self {
        Self::ridge(0.0)
    }

    /// Least squares plus `alpha` times the sum of the squared coefficients. The intercept is not penalised.
    pub fn ridge(alpha: f64) -> Self {
        Self::ridge_for_each([alpha])
    }

    /// The same, with a penalty for each target.
    pub fn ridge_for_each(alphas: impl IntoIterator<Item = f64>) -> Self {
        Self { alphas: alphas.into_iter().collect(), has_intercept: true, method: Method::Qr }
    }

    /// Whether to fit an intercept, as by default.
    pub fn with_intercept(self, has_intercept: bool) -> Self {
        Self { has_intercept, ..self }
    }

    /// Chooses the method.
    pub fn with_method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// Fits the complete rows in one pass. Least squares by QR reads a small table again, to recover the last digits.
    pub fn fit(&self, data: &Dataset) -> Result<LinearModel> {
        let Schema { columns, targets, dialect, .. } = data.schema();
        checks::fits_a_square(data, "a regression")?;
        if targets.is_empty() {
            return Err(invalid("a regression needs a target; name a column as one"));
        }
        if ![1, targets.len()].contains(&self.alphas.len()) {
            let (alphas, targets) = (self.alphas.len(), targets.len());
            return Err(invalid(format!("there are {alphas} penalties for {targets} targets; give one, or one each")));
        }
        if let Some(alpha) = self.alphas.iter().find(|alpha| !(0.0..f64::INFINITY).contains(*alpha)) {
            return Err(invalid(format!("alpha must be a finite number of 0 or more, not {alpha}")));
        }
        let scatter = scatter_of(data, self.form(), true)?;
        let problem = Problem::new(&scatter, columns.len(), self.has_intercept);
        let mut model = self.solve(&problem, columns, targets, dialect.clone());
        if self.method == Method::Qr && self.alphas.iter().all(|&alpha| alpha == 0.0) {
            refine::if_small(&mut model, &problem, data)?;
        }
        Ok(model)
    }

    fn form(&self) -> Form {
        if self.method == Method::Qr { Form::Root } else { Form::Products }
    }

    fn solve(&self, problem: &Problem<'_>, columns: &[String], targets: &[String], dialect: Dialect) -> LinearModel {
        let mut solver = problem.solver(self.alphas[0]);
        let respond = |((index, target), &alpha): ((usize, &String), &f64)| {
            if solver.alpha != alpha {
                solver = problem.solver(alpha);
            }
            solver.respond(index, target)
        };
        let responses = targets.iter().enumerate().zip(self.alphas.iter().cycle()).map(respond).collect();
        let dependent = problem.dependent().map(|index| columns[index].clone()).collect();
        let (columns, scatter) = (columns.to_vec(), problem.scatter.clone());
        LinearModel { dialect, columns, settings: self.clone(), scatter, dependent, responses }
    }
}

impl LinearModel {
    /// What it was fitted with.
    pub fn settings(&self) -> &Regression {
        &self.settings
    }

    /// The number of complete rows.
    pub fn rows(&self) -> u64 {
        self.scatter.count()
    }

    /// The number of rows that were left out for a missing value.
    pub fn dropped_rows(&self) -> u64 {
        self.scatter.dropped()
    }

    /// Whether an intercept was fitted.
    pub fn has_intercept(&self) -> bool {
        self.settings.has_intercept
    }

    /// The number of independent columns, counting the intercept as one.
    pub fn rank(&self) -> usize {
        self.columns.len() - self.dependent.len() + usize::from(self.has_intercept())
    }

    /// The columns that the intercept and the columns before them reproduce, up to rounding. Least squares gives each
    /// a coefficient of 0.
    pub fn dependent_columns(&self) -> &[String] {
        &self.dependent
    }

    /// The fit of each target, in order. There is at least one.
    pub fn responses(&self) -> &[Response] {
        &self.responses
    }

    /// The estimated covariance of one response's coefficients, if there is such a response.
    pub fn coefficient_covariance(&self, response: usize) -> Option<Array2<f64>> {
        let Response { alpha, residual_standard_deviation, .. } = *self.responses.get(response)?;
        let problem = Problem::new(&self.scatter, self.columns.len(), self.has_intercept());
        Some(problem.solver(alpha).covariance(residual_standard_deviation))
    }

    /// The model of these rows and the other's together, with this one's intercept and penalties.
    pub fn merge(&self, other: &Self) -> Result<Self> {
        checks::same_columns(&self.columns, &other.columns)?;
        if self.responses.len() != other.responses.len() || self.settings.method != other.settings.method {
            return Err(invalid("regressions merge only if they have the same targets and the same method"));
        }
        checks::same_targets(&self.targets(), &other.targets())?;
        let mut scatter = self.scatter.clone();
        scatter.merge(&other.scatter);
        let problem = Problem::new(&scatter, self.columns.len(), self.has_intercept());
        Ok(self.settings.solve(&problem, &self.columns, &self.targets(), self.dialect.merge(&other.dialect)))
    }

    /// The names of the targets.
    pub fn targets(&self) -> Vec<String> {
        self.responses.iter().map(|response| response.target.clone()).collect()
    }

    pub(crate) fn is_sound(&self) -> bool {
        let width = self.columns.len();
        self.scatter.is_sound(width + self.responses.len())
            && self.scatter.form() == self.settings.form()
            && self.dependent.len() <= width
            && !(self.responses.is_empty() || self.settings.alphas.is_empty())
            && self.responses.iter().all(|own| [own.coefficients.len(), own.standard_errors.len()] == [width; 2])
    }

    /// The coefficients, with a row for each response, and the intercepts.
    fn parameters(&self) -> (Array2<f64>, Array1<f64>) {
        let coefficient = |(response, column): (usize, usize)| self.responses[response].coefficients[column];
        let coefficients = Array2::from_shape_fn((self.responses.len(), self.columns.len()), coefficient);
        (coefficients, self.responses.iter().map(|response| response.intercept).collect())
    }
}

impl Model for LinearModel {
    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    fn predictor(&self, client: &Client) -> Result<Predictor> {
        let (coefficients, intercepts) = self.parameters();
        Ok(Predictor::affine(client, Schema::new(self.targets()), coefficients.t(), intercepts.view()))
    }
}
