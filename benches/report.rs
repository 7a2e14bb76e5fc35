//! The table of ratios, and its plot.

use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;

#[derive(Default)]
pub struct Report(Vec<Row>);

struct Row {
    work: String,
    ours: String,
    theirs: String,
    ratio: f64,
    less_is_better: bool,
}

impl Row {
    /// How many times better than the peer it is.
    fn advantage(&self) -> f64 {
        if self.less_is_better { 1.0 / self.ratio } else { self.ratio }
    }
}

impl Report {
    pub fn rate(&mut self, work: &str, ours: f64, peer: &str, theirs: f64) {
        self.add(work, [ours, theirs], "/s", peer);
    }

    pub fn time(&mut self, work: &str, ours: Duration, peer: &str, theirs: Duration) {
        self.add(work, [ours, theirs].map(|time| time.as_secs_f64() * 1e3), " ms", peer);
    }

    fn add(&mut self, work: &str, [ours, theirs]: [f64; 2], unit: &str, peer: &str) {
        let (ratio, less_is_better) = (ours / theirs, unit != "/s");
        let (ours, theirs) = (format!("{ours:.0}{unit}"), format!("{peer}: {theirs:.0}{unit}"));
        self.0.push(Row { work: work.to_owned(), ours, theirs, ratio, less_is_better });
    }

    pub fn finish(&self) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        println!("\n| Work | Onceward | Peer | Ratio |\n|---|--:|--:|--:|");
        for Row { work, ours, theirs, ratio, .. } in &self.0 {
            println!("| {work} | {ours} | {theirs} | {ratio:.2} |");
        }
        let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/performance.svg");
        std::fs::write(path, self.plot()?)?;
        println!("\nThe plot is in {path}");
        Ok(())
    }

    fn plot(&self) -> Result<String> {
        const LEFT: f64 = 290.0;
        let largest = self.0.iter().map(Row::advantage).fold(1.0, f64::max);
        let (x, bottom) = (|advantage: f64| LEFT + advantage / largest * 380.0, 44 + 28 * self.0.len());
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='880' height='{}' font-family='sans-serif' font-size='13'>\n\
             <rect width='100%' height='100%' fill='white'/>\n\
             <text x='12' y='24' font-weight='bold'>How many times better than the peer</text>\n",
            bottom + 26
        );
        for (at, row) in self.0.iter().enumerate() {
            let (y, advantage) = (44 + 28 * at, row.advantage());
            let (colour, peer) = (if advantage >= 1.0 { "#2b7a5b" } else { "#c98a2b" }, row.theirs.split(':').next());
            writeln!(svg, "<text x='{}' y='{}' text-anchor='end'>{}</text>", LEFT - 8.0, y + 14, row.work)?;
            writeln!(svg, "<rect x='{LEFT}' y='{y}' width='{:.0}' height='20' fill='{colour}'/>", x(advantage) - LEFT)?;
            let label = x(advantage.max(1.0)) + 8.0;
            writeln!(svg, "<text x='{label:.0}' y='{}'>{advantage:.1} × {}</text>", y + 14, peer.unwrap_or_default())?;
        }
        writeln!(svg, "<path d='M{:.0} 40V{bottom}' stroke='grey' stroke-dasharray='3'/>", x(1.0))?;
        writeln!(
            svg,
            "<text x='{:.0}' y='{}' text-anchor='middle' fill='grey'>the peer</text>\n</svg>",
            x(1.0),
            bottom + 14
        )?;
        Ok(svg)
    }
}
