//! Draws a chart as a standalone SVG image, with its title and legend.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::ranged1d::Ranged;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::axis::{Axis, format_tick};
use super::chart::{Chart, Series};

const WIDTH_PIXELS: u32 = 840;
const PLOT_HEIGHT_PIXELS: u32 = 370;
const MARGIN_PIXELS: i32 = 12;
const LINE_PIXELS: i32 = 24;
/// The viewer chooses the font, so text cannot be measured. Common ones are narrower than this.
const CHARACTER_PIXELS: i32 = 8;
/// Okabe and Ito's palette, which readers with any common color blindness can tell apart.
const COLORS: [RGBColor; 7] = [
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0x99, 0x99, 0x99),
];
const FOREGROUND: RGBColor = RGBColor(0x33, 0x33, 0x33);
/// With more bars than this, their values would overlap.
const MAX_LABELLED_BARS: usize = 16;
/// With more points than this, their marks would hide the line.
const MAX_MARKED_POINTS: usize = 40;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Renders `chart` as an SVG document.
pub fn render_chart(chart: &Chart) -> Result<String> {
    let positions = compute_legend_positions(chart);
    let heading_pixels = positions.last().map_or(0, |position| position.1) + LINE_PIXELS / 2;
    let size = (WIDTH_PIXELS, heading_pixels as u32 + PLOT_HEIGHT_PIXELS);
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        area.fill(&WHITE)?;
        let (heading, plot) = area.split_vertically(heading_pixels);
        draw_heading(chart, &heading, &positions)?;
        draw_plot(chart, &plot)?;
        area.present()?;
    }
    Ok(svg)
}

fn create_font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&FOREGROUND)
}

fn assign_colors(chart: &Chart) -> impl Iterator<Item = (&Series, RGBColor)> {
    (chart.series.iter().zip(COLORS.into_iter().cycle()))
        .map(|(series, color)| (series, if series.is_reference { FOREGROUND } else { color }))
}

/// The pixel position of each legend entry, in rows below the title.
fn compute_legend_positions(chart: &Chart) -> Vec<(i32, i32)> {
    let (mut x, mut y) = (MARGIN_PIXELS, 2 * LINE_PIXELS);
    let position = |series: &Series| {
        let width = LINE_PIXELS + CHARACTER_PIXELS * (series.name.chars().count() as i32 + 1);
        if x > MARGIN_PIXELS && x + width > WIDTH_PIXELS as i32 {
            (x, y) = (MARGIN_PIXELS, y + LINE_PIXELS);
        }
        x += width;
        (x - width, y)
    };
    chart.series.iter().map(position).collect()
}

fn draw_heading(chart: &Chart, area: &Area, positions: &[(i32, i32)]) -> Result<()> {
    let left = Pos::new(HPos::Left, VPos::Center);
    let title = ("sans-serif", 20, FontStyle::Bold).into_font().color(&FOREGROUND).pos(left);
    area.draw_text(&chart.title, &title, (MARGIN_PIXELS, LINE_PIXELS - 4))?;
    for ((series, color), &(x, y)) in assign_colors(chart).zip(positions) {
        let half_height = if series.is_reference { 1 } else { 6 };
        area.draw(&Rectangle::new(
            [(x, y - half_height), (x + 12, y + half_height)],
            color.filled(),
        ))?;
        area.draw_text(&series.name, &create_font(16).pos(left), (x + 18, y))?;
    }
    Ok(())
}

fn draw_plot(chart: &Chart, area: &Area) -> Result<()> {
    let all_points = || chart.series.iter().flat_map(|series| chart.iter_drawable_points(series));
    let x_axis = match &chart.categories {
        Some(names) => Axis::Categories(names.clone()),
        None => Axis::from_values(all_points().map(|point| point.0), false),
    };
    let y_axis = Axis::from_values(all_points().map(|point| point.1), chart.log_y);
    let mut plot = ChartBuilder::on(area)
        .margin(MARGIN_PIXELS)
        .x_label_area_size(48)
        .y_label_area_size(84)
        .build_cartesian_2d(x_axis.clone(), y_axis.clone())?;
    plot.configure_mesh()
        .disable_x_mesh()
        .light_line_style(TRANSPARENT)
        .bold_line_style(BLACK.mix(0.1))
        .label_style(create_font(16))
        .x_desc(&chart.x_label)
        .y_desc(&chart.y_label)
        .x_label_formatter(&|x| x_axis.format_label(*x))
        .y_label_formatter(&|y| y_axis.format_label(*y))
        .draw()?;

    let (y_min, y_max) = (y_axis.range().start, y_axis.range().end);
    for &x in &chart.vertical_markers {
        plot.draw_series(DashedLineSeries::new([(x, y_min), (x, y_max)], 3, 4, FOREGROUND.into()))?;
    }
    for (index, (series, color)) in assign_colors(chart).enumerate() {
        let points: Vec<(f64, f64)> = chart.iter_drawable_points(series).collect();
        if series.is_reference {
            plot.draw_series(DashedLineSeries::new(points, 8, 6, color.stroke_width(2)))?;
        } else if chart.categories.is_none() {
            if points.len() <= MAX_MARKED_POINTS {
                plot.draw_series(points.iter().map(|&at| Circle::new(at, 3, color.filled())))?;
            }
            plot.draw_series(LineSeries::new(points, color.stroke_width(2)))?;
        } else {
            let width = 0.8 / chart.series.len() as f64;
            let left = |x: f64| x - 0.4 + width * index as f64;
            plot.draw_series(points.iter().map(|&(x, y)| {
                Rectangle::new([(left(x), y_min), (left(x) + width, y)], color.filled())
            }))?;
            if all_points().count() <= MAX_LABELLED_BARS {
                let above = create_font(14).pos(Pos::new(HPos::Center, VPos::Bottom));
                // A logarithmic axis has no bar for a zero, so its label is drawn at `y_min`.
                let values = (series.points.iter().filter(|point| point.1.is_finite()))
                    .map(|&(x, y)| (format_tick(y), (left(x) + width / 2.0, y.max(y_min))));
                plot.draw_series(values.map(|(text, at)| Text::new(text, at, above.clone())))?;
            }
        }
    }
    Ok(())
}
