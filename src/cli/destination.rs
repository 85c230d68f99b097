//! Where an output goes. It is checked before the run, and a reader never sees half a file.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub struct Destination {
    path: PathBuf,
    way: Way,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    StandardOutput,
    /// A new file is written beside it and renamed over it.
    Replace,
    /// It is opened and written: a device, a pipe, a link, or a file in a folder that takes no new ones.
    Through,
}

impl Destination {
    /// Refuses a path that cannot be written, and changes nothing that is there. `-` is standard output.
    pub fn prepare(path: &Path) -> Result<Self> {
        let way = if path == Path::new("-") { Ok(Way::StandardOutput) } else { probe(path) };
        way.map(|way| Self { path: path.to_owned(), way }).map_err(|problem| Error::cannot_write(path, &problem))
    }

    pub fn is_standard_output(&self) -> bool {
        self.way == Way::StandardOutput || self.path == Path::new("/dev/stdout")
    }

    pub fn folder(&self) -> Option<&Path> {
        (self.way == Way::Replace).then(|| folder_of(&self.path))
    }

    pub fn write(&self, text: &str) -> Result<()> {
        let send = |out: &mut dyn Write| out.write_all(text.as_bytes()).and_then(|()| out.flush());
        let written = match self.way {
            Way::StandardOutput => send(&mut io::stdout().lock()),
            Way::Replace => replace(&self.path, text),
            Way::Through => open_through(&self.path).and_then(|mut file| send(&mut file)),
        };
        match written {
            // A reader such as `head` may leave once it has seen enough.
            Err(problem) if problem.kind() != ErrorKind::BrokenPipe || !self.is_standard_output() => {
                Err(Error::cannot_write(&self.path, &problem))
            }
            _ => Ok(()),
        }
    }
}

fn probe(path: &Path) -> io::Result<Way> {
    let is_link = path.is_symlink();
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => Err(ErrorKind::IsADirectory.into()),
        // Opening a pipe to try it would wait for its reader, and closing it would end the reader's input.
        Ok(found) if !found.is_file() => Ok(Way::Through),
        Ok(_) => {
            OpenOptions::new().append(true).open(path)?;
            Ok(if is_link || temporary_beside(path).is_err() { Way::Through } else { Way::Replace })
        }
        Err(problem) if problem.kind() != ErrorKind::NotFound => Err(problem),
        Err(_) if is_link => temporary_beside(&folder_of(path).join(fs::read_link(path)?)).map(|_| Way::Through),
        Err(_) if path.file_name().is_none() || path.to_string_lossy().ends_with(std::path::is_separator) => {
            Err(ErrorKind::IsADirectory.into())
        }
        Err(_) => temporary_beside(path).map(|_| Way::Replace),
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Unlike the usual temporary file, it has the permissions of any new file.
fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(".mcp-crosstalk-").make_in(folder_of(path), |path| File::create_new(path))
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    let mut file = temporary_beside(path)?;
    if let Ok(old) = fs::metadata(path) {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    // A file that is mounted into a container by itself can be written, but not renamed over.
    file.persist(path).map(drop).or_else(|_| fs::write(path, text))
}

fn open_through(path: &Path) -> io::Result<File> {
    // These may stand for a log that the shell has opened and already written to.
    let is_stream = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|stream| path.starts_with(stream));
    OpenOptions::new().write(true).create(true).append(is_stream).truncate(!is_stream).open(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn preparing_changes_nothing_and_writing_leaves_one_ordinary_file() {
        let folder = tempfile::tempdir().unwrap();
        let (old, new) = (folder.path().join("old"), folder.path().join("new"));
        fs::write(&old, "earlier").unwrap();
        let destinations = [&old, &new].map(|path| Destination::prepare(path).unwrap());
        assert!(fs::read_to_string(&old).unwrap() == "earlier" && !new.exists());
        destinations.iter().for_each(|destination| destination.write("later").unwrap());
        assert_eq!(fs::read_to_string(&old).unwrap(), "later");
        assert_eq!(fs::metadata(&new).unwrap().permissions(), fs::metadata(&old).unwrap().permissions());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }

    #[test]
    fn a_folder_or_a_path_in_a_missing_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        for (name, reason) in [("", "names a folder"), ("new/", "names a folder"), ("no/file", "does not exist")] {
            let error = Destination::prepare(&folder.path().join(name)).unwrap_err().to_string();
            assert!(error.contains(reason), "{name}: {error}");
        }
    }

    #[cfg(unix)]
    #[test]
    fn links_and_pipes_are_written_through() {
        let folder = tempfile::tempdir().unwrap();
        let [link, pipe] = ["link", "pipe"].map(|name| folder.path().join(name));
        std::os::unix::fs::symlink("file", &link).unwrap();
        for text in ["while it dangles", "again"] {
            Destination::prepare(&link).unwrap().write(text).unwrap();
            assert!(link.is_symlink() && fs::read_to_string(folder.path().join("file")).unwrap() == text);
        }
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let destination = Destination::prepare(&pipe).unwrap();
        let reader = std::thread::spawn(move || fs::read_to_string(pipe).unwrap());
        destination.write("piped").unwrap();
        assert_eq!(reader.join().unwrap(), "piped");
    }
}
