//! Installing, running, scraping and questioning the daemon.

mod command_line;
mod contents;
mod deploy;
mod files;
mod leader;
mod monitoring;
mod process;
mod rights;
mod status;
