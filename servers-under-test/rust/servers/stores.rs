//! Servers whose tools write. The library answers in prose and has no output schemas.

use std::collections::BTreeMap;

use serde_json::json;

use super::Entry;
use crate::kit::{Call, Reply, Server, Shared, Tool, sleep_ms, work};

pub const SERVERS: &[Entry] = &[
    ("library", |_| library(Fault::None)),
    ("library-duplicate-id", |fixed| library(Fault::DuplicateId.unless(fixed))),
    ("library-lost-copy", |fixed| library(Fault::LostCopy.unless(fixed))),
    ("library-double-loan", |fixed| library(Fault::DoubleLoan.unless(fixed))),
    ("library-overwritten-field", |fixed| library(Fault::OverwrittenField.unless(fixed))),
    ("library-stale-cache", |fixed| library(Fault::StaleCache.unless(fixed))),
    ("shared-branch", shared_branch),
    ("corrupts-store", corrupts_store),
];

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    DuplicateId,
    LostCopy,
    DoubleLoan,
    OverwrittenField,
    StaleCache,
}

impl Fault {
    fn unless(self, fixed: bool) -> Self {
        if fixed { Self::None } else { self }
    }
}

#[derive(Clone, Default)]
struct Book {
    title: String,
    author: String,
    copies: i64,
    reader: Option<String>,
}

static BOOKS: Shared<BTreeMap<String, Book>> = Shared::new(BTreeMap::new());
static CACHE: Shared<BTreeMap<String, Book>> = Shared::new(BTreeMap::new());
static LAST_ID: Shared<u64> = Shared::new(100);

/// Changes a book after a wait: as it is then or, if `is_racy`, as it was before.
async fn change(call: Call, is_racy: bool, edit: fn(&mut Book, &Call) -> String) -> Reply {
    let id = call.argument("book_id");
    let before = BOOKS.lock().get(&id).cloned();
    work().await;
    let mut books = BOOKS.lock();
    let Some(book) = books.get_mut(&id) else { return Reply::text(format!("Error: there is no book {id}")) };
    *book = before.filter(|_| is_racy).unwrap_or_else(|| book.clone());
    CACHE.lock().remove(&id);
    Reply::text(edit(book, &call))
}

fn library(fault: Fault) -> Server {
    let old = Book { title: "Flatland".into(), author: "Abbott".into(), copies: 2, reader: None };
    BOOKS.lock().insert("B-100".into(), old);
    let add = Tool::new("register_book", json!({"title": "string"}), move |call| async move {
        let before = *LAST_ID.lock();
        work().await;
        let mut last = LAST_ID.lock();
        *last = 1 + if fault == Fault::DuplicateId { before } else { *last };
        BOOKS.lock().insert(format!("B-{last}"), Book { title: call.argument("title"), ..Book::default() });
        Reply::text(format!("Registered \"{}\" as B-{last}.", call.argument("title")))
    });
    let restock = Tool::new("restock_book", json!({"book_id": "string", "copies": "integer"}), move |call| {
        change(call, fault == Fault::LostCopy, |book, call| {
            book.copies += call.params["arguments"]["copies"].as_i64().unwrap_or(0);
            "Restocked.".into()
        })
    });
    let lend = Tool::new("lend_book", json!({"book_id": "string", "reader": "string"}), move |call| {
        change(call, fault == Fault::DoubleLoan, |book, call| match book.reader {
            Some(_) => "Sorry, it is already on loan.".into(),
            None => {
                book.reader = Some(call.argument("reader"));
                "Lent.".into()
            }
        })
    });
    let text = json!({"type": "string"});
    let edit = Tool::new("edit_book", json!({}), move |call| {
        change(call, fault == Fault::OverwrittenField, |book, call| {
            for (name, field) in [("title", &mut book.title), ("author", &mut book.author)] {
                *field = call.params["arguments"][name].as_str().unwrap_or(field).to_owned();
            }
            "Saved.".into()
        })
    })
    .input(json!({"type": "object", "required": ["book_id"], "properties": {"book_id": text, "title": text, "author": text}}));
    let discard = Tool::new("discard_book", json!({"book_id": "string"}), |call| async move {
        CACHE.lock().remove(&call.argument("book_id"));
        let book = BOOKS.lock().remove(&call.argument("book_id"));
        Reply::text(if book.is_some() { "Discarded." } else { "Error: there is no such book" })
    });
    let show = Tool::new("show_book", json!({"book_id": "string"}), move |call| async move {
        let id = call.argument("book_id");
        let cached = CACHE.lock().get(&id).cloned();
        let Some(book) = cached.or_else(|| BOOKS.lock().get(&id).cloned()) else {
            return Reply::text(format!("Book {id} not found"));
        };
        sleep_ms(12).await;
        CACHE.lock().extend((fault == Fault::StaleCache).then(|| (id.clone(), book.clone())));
        let Book { title, author, copies, reader } = book;
        Reply::text(format!(
            "{id}: {title}\nAuthor: {author}\nCopies: {copies}\nLent to: {}",
            reader.as_deref().unwrap_or("nobody")
        ))
    });
    let list = Tool::new("list_books", json!({}), |_| async {
        let line = |(id, book): (&String, &Book)| format!("- {id}: {} ({} in stock)\n", book.title, book.copies);
        Reply::text(BOOKS.lock().iter().map(line).collect::<String>())
    });
    let writers = [add, restock, lend, edit, discard].map(|tool| tool.writes(false));
    Server::new(writers.into_iter().chain([show, list]))
}

/// The branch that one session chooses is every session's.
fn shared_branch(fixed: bool) -> Server {
    static CHOSEN: Shared<BTreeMap<String, String>> = Shared::new(BTreeMap::new());
    let owner = move |call: &Call| if fixed { call.session.id.clone() } else { String::new() };
    let mut choose = Tool::new("select_branch", json!({"branch": "string"}), move |call| async move {
        CHOSEN.lock().insert(owner(&call), call.argument("branch"));
        work().await;
        Reply::text("Selected.")
    });
    choose.definition["description"] = "Chooses the branch for this session.".into();
    let show = Tool::new("get_branch", json!({}), move |call| async move {
        Reply::text(format!("You are at {}", CHOSEN.lock().get(&owner(&call)).map_or("main", String::as_str)))
    });
    Server::new([choose.writes(false), show])
}

/// Two writes at once damage the store for good, and it says so in ordinary answers.
fn corrupts_store(fixed: bool) -> Server {
    static LINES: Shared<Option<Vec<String>>> = Shared::new(Some(Vec::new()));
    let append = Tool::new("append", json!({"text": "string"}), move |call| async move {
        let is_torn = !fixed && call.peer().is_some();
        work().await;
        let mut lines = LINES.lock();
        // As a diff does, it shows the line before.
        let shown = lines.iter().flatten().last().cloned().unwrap_or_default();
        lines.iter_mut().for_each(|lines| lines.push(call.argument("text")));
        lines.take_if(|_| is_torn);
        Reply::text(format!(" {shown}\n+{}", call.argument("text")))
    });
    let view = Tool::new("view", json!({}), |_| async {
        Reply::text(LINES.lock().as_ref().map_or("Failed to open the file".into(), |lines| lines.join("\n")))
    });
    Server::new([append.writes(false), view])
}
