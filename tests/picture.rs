//! `make picture`: runs the real demo in a pseudo-terminal, and prints its screen as SVG.

#![allow(clippy::unwrap_used, reason = "a picture that cannot be taken should stop")]

#[macro_use]
#[path = "e2e/harness/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest of it")]
mod harness;

use harness::{Terminal, gaterook};
use std::process::Command;
use vt100::{Cell, Color};

const SIZE: (u16, u16) = (120, 37);
const CELL: (u16, u16) = (9, 18);
const BACKGROUND: &str = "#1b1e24";

fn main() {
    let mut demo = Terminal::of_size(Command::new(gaterook()).arg("demo"), SIZE.0, SIZE.1);
    demo.sees("updates 1 row").approve().sees("removes one customer").sees("n next").press("n").sees("by cascade");
    let (screen, (width, height)) = (demo.sees("a approve").rendered(), ((SIZE.0 + 2) * CELL.0, (SIZE.1 + 1) * CELL.1));
    assert_eq!(demo.press("q").exit_code(), 0);

    println!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="15" xml:space="preserve">"#
    );
    println!(r#"<rect width="{width}" height="{height}" rx="8" fill="{BACKGROUND}"/>"#);
    for row in 0..SIZE.1 {
        let cells: Vec<_> = (0..SIZE.0).map(|column| (column, screen.cell(row, column).unwrap())).collect();
        for run in cells.chunk_by(|(_, one), (_, next)| look(one) == look(next)) {
            let ((colour, is_bold, is_reversed), y) = (look(run[0].1), row * CELL.1 + CELL.1 / 2);
            let left = |column: u16| (column + 1) * CELL.0;
            if is_reversed {
                let (x, width) = (left(run[0].0), run.len() as u16 * CELL.0);
                println!(r#"<rect x="{x}" y="{y}" width="{width}" height="{}" fill="{colour}"/>"#, CELL.1);
            }
            // Each letter is placed, so that the reader's font cannot shift the columns.
            let inked = |(column, cell): &(u16, &Cell)| (left(*column).to_string(), format!("{:1}", cell.contents()));
            let (xs, text): (Vec<_>, String) = run.iter().map(inked).unzip();
            let (fill, weight) =
                (if is_reversed { BACKGROUND } else { colour }, if is_bold { "bold" } else { "normal" });
            let text = text.replace('&', "&amp;").replace('<', "&lt;");
            if !text.trim().is_empty() {
                println!(
                    r#"<text x="{}" y="{}" fill="{fill}" font-weight="{weight}">{text}</text>"#,
                    xs.join(" "),
                    y + 14
                );
            }
        }
    }
    println!("</svg>");
}

fn look(cell: &Cell) -> (&'static str, bool, bool) {
    let colour = match cell.fgcolor() {
        Color::Idx(1) => "#f0717b",
        Color::Idx(2) => "#98c379",
        Color::Idx(5) => "#d08ae8",
        Color::Idx(6) => "#5cc4d0",
        _ if cell.dim() => "#868e9b",
        _ => "#d8dee9",
    };
    (colour, cell.bold(), cell.inverse())
}
