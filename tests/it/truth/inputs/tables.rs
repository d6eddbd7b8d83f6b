//! `annals import` of annals's own CSV, Parquet and archived files.

use serde_json::{Value, json};

use super::saved_forms;
use crate::support::*;

const FRAMES: &str = r#"
{"Index":7,"Time":"2026-09-21T10:00:00Z","Events":[{"Topic":"Door","Type":"Opened","Key":"=Müller; \"a\"\nb","Namespace":"-x","FilterKeys":["a","b,c"],"Payload":{"b":1.50,"a":"\u0000"}},{"Topic":"Door","Key":"'q","Payload":-1}]}
{"Index":7,"Time":"2026-09-21T10:00:01.5Z","Events":[{"Topic":"Bell"}]}
{"Index":2,"Epoch":2,"Time":"2026-09-21T10:00:02Z","Events":[{"Topic":"Bell","Payload":"text"}]}"#;

/// What an import keeps of a source's frames, with each payload's exact text.
async fn content(server: &Server, source: &str) -> Vec<String> {
    let lines = server.run(&["export", "--source", source]).await.ok();
    let kept = |line: &str| {
        let frame: Value = serde_json::from_str(line).unwrap();
        format!("{} {} {}", line.rsplit_once(",\"Position\"").unwrap().0, frame["Epoch"], frame["Time"])
    };
    lines.lines().map(kept).collect()
}

async fn exported_csv() -> (Server, TestDatabase, String) {
    let (server, database) = Server::fresh().await;
    server.post("/v1/events?source=doors", FRAMES).await.ok();
    let csv = server.run(&["export", "--format=csv"]).await.ok();
    (server, database, csv)
}

/// Writes the table again with another separator, after a change to each row.
fn rewritten(csv: &str, separator: u8, change: impl Fn(usize, &mut Vec<String>)) -> String {
    let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
    for (number, row) in csv::ReaderBuilder::new().has_headers(false).from_reader(csv.as_bytes()).records().enumerate()
    {
        let mut cells = row.unwrap().iter().map(str::to_owned).collect();
        change(number, &mut cells);
        writer.write_record(cells).unwrap();
    }
    String::from_utf8(writer.into_inner().unwrap()).unwrap()
}

#[tokio::test]
async fn an_export_in_any_format_comes_back_as_it_was() {
    let ((server, _database), folder) = (Server::fresh().await, open_temp_dir());
    server.post("/v1/events?source=doors", FRAMES).await.ok();
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    for name in ["all.csv", "all.parquet"] {
        let file = write_file(&folder, name, "");
        server.run(&["export", "--output", &file]).await.ok();
        let (copy, _database) = Server::fresh().await;
        assert_eq!(copy.run(&["import", &file]).await.stderr, "");
        assert_eq!(content(&copy, "doors").await, content(&server, "doors").await, "{name}");
        let packed = gzip(&std::fs::read(&file).unwrap());
        assert_contains(&run(&mut copy.command(&["import"]), &packed).await.ok(), "stored 0 of");
        assert_contains(&copy.run(&["import", "--source=demo", CAPTURE]).await.ok(), "stored 0 of");
    }
}

#[tokio::test]
async fn csv_reads_alike_after_other_programs_have_saved_it() {
    let (server, _database, csv) = exported_csv().await;
    let clean = content(&server, "doors").await;
    let with_time = |from: &str, to: &str| {
        rewritten(&csv, b',', |_, cells| cells[5] = cells[5].replace('T', " ").replace(from, to))
    };
    let in_capitals = |number, cells: &mut Vec<String>| {
        cells.iter_mut().filter(|_| number == 0).for_each(|it| *it = it.to_uppercase().replace('_', " "));
    };
    let others = [
        ("semicolons", rewritten(&csv, b';', |_, _| {})),
        ("tabs", rewritten(&csv, b'\t', |_, _| {})),
        ("spaces", rewritten(&csv, b',', |_, cells| cells[1..].iter_mut().for_each(|it| it.insert(0, ' ')))),
        ("headings in capitals", rewritten(&csv, b',', in_capitals)),
        ("columns in another order", rewritten(&csv, b',', |_, cells| cells.reverse())),
        ("an empty column", rewritten(&csv, b',', |_, cells| cells.push(String::new()))),
        ("a title", format!("sep=,\nEvents of Monday,,\n,,\n{csv},,,\n")),
        ("times as psql writes them", with_time("Z", "+00")),
        ("times without a zone", with_time("Z", "")),
        ("CRLF", csv.replace("\n1,", "\r\n1,").replace("\n2,", "\r\n2,").replace("\n3,", "\r\n3,")),
        ("two exports joined", format!("{csv}{csv}")),
    ];
    // CRLF throughout would change the newline inside a key.
    let saved = saved_forms(&csv).into_iter().filter(|(form, _)| *form != "CRLF");
    for (number, (form, bytes)) in saved.chain(others.map(|(form, text)| (form, text.into_bytes()))).enumerate() {
        let source = format!("copy-{number}");
        let output = run(&mut server.command(&["import", "--source", &source]), &bytes).await;
        assert_eq!(output.stderr, "", "{form}");
        assert_eq!(content(&server, &source).await, clean, "{form}");
    }
}

#[tokio::test]
async fn a_table_that_cannot_be_read_names_the_cause() {
    let ((server, _database, csv), folder) = (exported_csv().await, open_temp_dir());
    let with_cell = |column: usize, text: &str| {
        let csv = rewritten(&csv, b',', |number, cells| {
            if number == 4 {
                cells[column] = text.to_owned();
            }
        });
        csv.into_bytes()
    };
    let parquet = write_file(&folder, "all.parquet", "");
    server.run(&["export", "--output", &parquet]).await.ok();
    let crlf = String::from_utf8(with_cell(4, "1.2E+15")).unwrap().replace('\n', "\r\n");
    let with_second_row = |column: usize, text: &str| {
        rewritten(&csv, b',', |number, cells| {
            if number == 2 {
                cells[column] = text.to_owned();
            }
        })
    };
    let latin1 = csv.chars().map(|it| it as u8).collect();
    for (input, cause) in [
        (with_cell(5, "21/09/2026 10:00"), "line 6: time: must be a time such as"),
        (with_second_row(1, "0").into_bytes(), "line 4: ord: is not above the one before"),
        (with_second_row(4, "8").into_bytes(), "line 4: the rows of one position must have the same"),
        (crlf.into_bytes(), "line 6: index: must be a whole number"),
        (with_cell(14, "{\"a\":"), "line 6: payload: must be JSON, and whole"),
        (with_cell(0, "1"), "line 6: position: is below the one before: sort the rows"),
        (rewritten(&csv, b',', |_, cells| _ = cells.remove(11)).into_bytes(), "of `annals export`, and lacks key"),
        (csv[..csv.len() - 90].into(), "line 6: the row has"),
        (latin1, "line 2: the text is not valid UTF-8"),
        (std::fs::read(&parquet).unwrap()[..500].into(), "may be cut short or damaged"),
    ] {
        let file = write_file(&folder, "input", "");
        std::fs::write(&file, input).unwrap();
        assert_contains(&server.run(&["import", "--source=copy", &file]).await.failed(), cause);
    }
    assert_eq!(server.get("/v1/status").await.ok()["Head"], 3);
    let noted = rewritten(&csv, b',', |_, cells| cells.push("notes".to_owned()));
    let output = run(&mut server.command(&["import"]), noted.as_bytes()).await;
    assert_contains(&output.stderr, "unknown columns are left out: \"notes\"");
}

#[tokio::test]
async fn an_archive_is_imported_by_its_folder_or_its_files() {
    let (server, shelved) = Shelved::start(&[]).await;
    server.post("/v1/events?source=doors", FRAMES).await.ok();
    let last = json!({"Source": "doors", "Events": [{"Topic": "Bell", "FilterKeys": []}]});
    let head = position(&server.append(last.to_string()).await);
    let before = content(&server, "doors").await;
    server.complete(&format!("log prune -p disk -o through={head}")).await;
    let files = Vec::from_iter(files_in(&shelved.root()).into_iter().map(|path| path.to_str().unwrap().to_owned()));
    assert!(files.iter().any(|file| file.ends_with(".json")), "{files:?}");

    let (copy, _database) = Server::fresh().await;
    copy.run(&["import", files[0].rsplit_once('/').unwrap().0]).await.ok();
    assert_eq!(content(&copy, "doors").await, before);
    assert_contains(&run(copy.command(&["import"]).args(&files), b"").await.ok(), "stored 0 of");
}
