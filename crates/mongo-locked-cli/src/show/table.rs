//! An aligned table that streams. Table libraries measure every row first, which a long list cannot afford.

use std::io::{self, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::{BOLD, PLAIN, printable};

/// The rows that are measured together. If a later batch needs wider columns, the header is repeated.
const BATCH: usize = 500;
const GAP: usize = 2;

pub struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub fn styled(text: &str, style: Style) -> Self {
        Self { text: printable(text), style }
    }

    pub fn plain(text: &str) -> Self {
        Self::styled(text, PLAIN)
    }

    pub fn optional(text: Option<String>) -> Self {
        Self::plain(&text.unwrap_or_else(|| "-".to_owned()))
    }
}

pub struct Table<W> {
    out: W,
    header: Vec<Cell>,
    widths: Vec<usize>,
    rows: Vec<Vec<Cell>>,
}

impl<W: Write> Table<W> {
    pub fn new<'a>(out: W, header: impl IntoIterator<Item = &'a str>) -> Self {
        let header: Vec<Cell> = header.into_iter().map(|title| Cell::styled(title, BOLD)).collect();
        Self { out, widths: vec![0; header.len() - 1], header, rows: Vec::new() }
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = Cell>) -> io::Result<()> {
        self.rows.push(row.into_iter().collect());
        if self.rows.len() < BATCH { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if !self.rows.is_empty() {
            let before = self.widths.clone();
            for row in self.rows.iter().chain([&self.header]) {
                for (width, cell) in self.widths.iter_mut().zip(row) {
                    *width = cell.text.width().max(*width);
                }
            }
            for row in (self.widths != before).then_some(&self.header).into_iter().chain(&self.rows) {
                write_row(&mut self.out, row, &self.widths)?;
            }
            self.rows.clear();
        }
        self.out.flush()
    }
}

/// The last column has no width, so that no line ends in spaces.
fn write_row(out: &mut impl Write, row: &[Cell], widths: &[usize]) -> io::Result<()> {
    for (column, Cell { text, style }) in row.iter().enumerate() {
        let padding = widths.get(column).map_or(0, |width| width - text.width() + GAP);
        write!(out, "{style}{text}{style:#}{:padding$}", "")?;
    }
    writeln!(out)
}
