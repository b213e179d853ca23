//! Bar and line charts, as plain data.

/// A bar or line chart.
pub struct Chart {
    pub(super) title: String,
    pub(super) x_label: String,
    pub(super) y_label: String,
    /// `Some` for a bar chart, `None` for a line chart.
    pub(super) categories: Option<Vec<String>>,
    pub(super) log_y: bool,
    pub(super) series: Vec<Series>,
    pub(super) vertical_markers: Vec<f64>,
}

pub(super) struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
    pub is_reference: bool,
}

impl Chart {
    /// A line chart; add to it with [`Self::line_series`].
    pub fn new_line_chart(title: impl Into<String>, x_label: &str, y_label: &str) -> Self {
        Self {
            title: title.into(),
            x_label: x_label.into(),
            y_label: y_label.into(),
            categories: None,
            log_y: false,
            series: Vec::new(),
            vertical_markers: Vec::new(),
        }
    }

    /// A bar chart; add a bar to each category with [`Self::bar_series`].
    pub fn new_bar_chart(
        title: impl Into<String>,
        x_label: &str,
        y_label: &str,
        categories: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        let categories = Some(categories.into_iter().map(|name| name.to_string()).collect());
        Self { categories, ..Self::new_line_chart(title, x_label, y_label) }
    }

    /// Adds a series with one value for each category.
    pub fn bar_series(self, name: impl ToString, values: impl IntoIterator<Item = f64>) -> Self {
        self.line_series(name, (0..).map(f64::from).zip(values))
    }

    /// Adds a series of `(x, y)` points.
    pub fn line_series(
        mut self,
        name: impl ToString,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        let points = points.into_iter().collect();
        self.series.push(Series { name: name.to_string(), points, is_reference: false });
        self
    }

    /// A dashed line for a bound or a prediction.
    pub fn reference_series(
        mut self,
        name: &str,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        let points = points.into_iter().collect();
        self.series.push(Series { name: name.into(), points, is_reference: true });
        self
    }

    /// Vertical lines at these values of x.
    pub fn vertical_markers(self, vertical_markers: impl IntoIterator<Item = f64>) -> Self {
        Self { vertical_markers: vertical_markers.into_iter().collect(), ..self }
    }

    /// A logarithmic axis omits zeros.
    pub fn log_y(self) -> Self {
        Self { log_y: true, ..self }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.series.iter().all(|series| self.iter_drawable_points(series).next().is_none())
    }

    pub(super) fn iter_drawable_points(&self, series: &Series) -> impl Iterator<Item = (f64, f64)> {
        let is_drawable =
            |&(x, y): &(f64, f64)| x.is_finite() && y.is_finite() && (!self.log_y || y > 0.0);
        series.points.iter().copied().filter(is_drawable)
    }
}
