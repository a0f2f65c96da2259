//! The chart of docs/performance.md.

use std::path::PathBuf;
use std::time::Duration;

use plotters::prelude::*;

use crate::estate::Strategy;

pub struct Point {
    pub strategy: Strategy,
    pub size: usize,
    pub time: Duration,
    pub memory: f64,
}

type Measure = fn(&Point) -> f64;

/// Time and memory against the fleet's size, side by side. Returns the file.
pub fn draw(points: &[Point]) -> PathBuf {
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("fleet-size.svg");
    let sheet = SVGBackend::new(&path, (880, 340)).into_drawing_area();
    sheet.fill(&WHITE).unwrap();
    let panels: [(&str, Measure); 2] = [
        ("First delivery, seconds", |it| it.time.as_secs_f64()),
        ("Peak memory, MiB", |it| it.memory),
    ];
    let series = [
        (
            Strategy::Reconcile,
            "ClusterResourceSets",
            RGBColor(0, 114, 178),
        ),
        (
            Strategy::Enforce,
            "AddonSets with Enforce",
            RGBColor(213, 94, 0),
        ),
    ];
    let largest = points.iter().map(|point| point.size).max().unwrap();
    for (area, (title, measure)) in sheet.split_evenly((1, 2)).iter().zip(panels) {
        let mut chart = ChartBuilder::on(area);
        chart
            .caption(title, ("sans-serif", 20))
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(44);
        let top = points.iter().map(measure).fold(0.0, f64::max) * 1.1;
        let mut chart = chart
            .build_cartesian_2d(0..largest + largest / 20, 0.0..top)
            .unwrap();
        let mut mesh = chart.configure_mesh();
        mesh.x_labels(6)
            .y_labels(6)
            .light_line_style(TRANSPARENT)
            .label_style(("sans-serif", 15));
        mesh.x_desc("Simulated clusters")
            .y_label_formatter(&|it| format!("{it:.0}"))
            .draw()
            .unwrap();
        for (strategy, name, colour) in series {
            let line = points
                .iter()
                .filter(|it| it.strategy == strategy)
                .map(|it| (it.size, measure(it)));
            let style = colour.filled().stroke_width(2);
            let drawn = chart
                .draw_series(LineSeries::new(line, style).point_size(4))
                .unwrap();
            drawn
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperLeft)
            .label_font(("sans-serif", 15))
            .draw()
            .unwrap();
    }
    sheet.present().unwrap();
    path.clone()
}
