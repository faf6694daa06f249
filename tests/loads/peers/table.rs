//! The result, as a Markdown table that is readable in a terminal too.

use crate::meter::Figures;

pub struct Column {
    pub name: &'static str,
    pub rounds: Vec<Figures>,
}

impl Column {
    pub fn new(name: &'static str) -> Column {
        Column {
            name,
            rounds: Vec::new(),
        }
    }

    pub fn median(&self, figure: fn(&Figures) -> f64) -> f64 {
        let values = self.sorted(figure);
        values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
    }

    fn sorted(&self, figure: fn(&Figures) -> f64) -> Vec<f64> {
        let mut values: Vec<f64> = self.rounds.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        values
    }
}

/// The agent's column is the first.
pub fn print(columns: &[Column]) {
    let line = |label: &str, cell: &dyn Fn(&Column) -> String| {
        print!("| {label:31} |");
        for column in columns {
            print!(" {:>1$} |", cell(column), column.name.len());
        }
        println!();
    };
    let medians = |label, decimals: usize, figure| {
        line(label, &|column| {
            format!("{:.decimals$}", column.median(figure))
        });
    };
    let cpu = |figures: &Figures| figures.cpu;
    line("", &|column| column.name.into());
    line("---", &|_| "---:".into());
    medians("Distinct readings", 0, |figures| figures.readings);
    medians("Readings a second, end to end", 0, |figures| {
        figures.readings_a_second
    });
    medians("CPU seconds a million", 2, cpu);
    line("  lowest", &|column| {
        format!("{:.2}", column.sorted(cpu)[0])
    });
    line("  highest", &|column| {
        format!("{:.2}", column.sorted(cpu).last().unwrap())
    });
    line("  as a multiple of the agent's", &|column| {
        format!("{:.2}", column.median(cpu) / columns[0].median(cpu))
    });
    medians("Idle memory, MiB", 1, |figures| figures.idle_mib);
    medians("Peak memory, MiB", 1, |figures| figures.peak_mib);
    medians("Disk bytes a reading", 1, |figures| figures.disk_bytes);
    medians("Upstream bytes a reading", 1, |figures| {
        figures.upstream_bytes
    });
    medians("Driver's CPU seconds a million", 2, |figures| {
        figures.driver_cpu
    });
}
