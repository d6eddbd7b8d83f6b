//! `annals import --topic`.

use super::*;

const FIELDS: &[&str] = &["--key-field=id", "--type-field=status", "--time-field=at"];

/// Imports into a source of its own, and gives each event as its key, type, time and payload.
async fn import(server: &Server, input: &[u8], flags: &[&str]) -> Result<Vec<Value>, String> {
    let source = format!("s{}", fastrand::u64(..));
    let output = run(server.command(&["import", "--topic=Payment", "--source", &source]).args(flags), input).await;
    if !output.success {
        return Err(output.stderr);
    }
    let parts = |frame: &Value| {
        let event = &events(frame)[0];
        json!([event["Key"], event["Type"], frame["Time"], event["Payload"]])
    };
    Ok(server.replay(&format!("source={source}")).await.iter().map(parts).collect())
}

#[tokio::test]
async fn json_records_have_keys_that_are_numbers_and_times_in_any_unit() {
    let (server, _database) = Server::fresh().await;
    let times = [
        "1798174800.25",
        "1798174800250",
        r#""1798174800250000""#,
        "1798174800250000000",
        r#""2026-12-25 06:00:00.25+01:00""#,
    ];
    let records =
        times.map(|at| format!(r#"{{"order":{{"id":1001.0}},"status":"Paid","at":{at},"Topic":"x","metadata":1}}"#));
    let flags = ["--key-field=order.id", "--type-field=status", "--time-field=at"];
    for input in [records.join("\r\n"), format!("\u{feff}[\n{}\n]", records.join(",\n"))] {
        let expected = records
            .each_ref()
            .map(|it| json!(["1001", "Paid", "2026-12-25T05:00:00.250000Z", it.parse::<Value>().unwrap()]));
        assert_eq!(import(&server, input.as_bytes(), &flags).await.unwrap(), expected);
    }
    let again = async || run(&mut server.command(&["import", "--topic=T"]), b"{\"a\":1}\n{\"a\":1}\n").await.ok();
    assert_contains(&again().await, "stored 2 frames");
    assert_contains(&again().await, "2 duplicates");

    let good = r#"{"id":1,"status":"Paid","at":1798174800}"#;
    for (input, cause) in [
        (r#"{"ID":1}"#.to_owned(), r#"line 1: the first record has no field "id", but "ID""#),
        (format!("{good}\n{{\"id\":2}}"), "line 2: at: is missing"),
        (good.replace("1798174800", "46381.25"), "--time-format"),
        (good.replace(":1,", ":{},"), "id: must be a string or a number"),
        (format!("{good}\nTotal"), "line 2: expected a record"),
    ] {
        assert_contains(&import(&server, input.as_bytes(), FIELDS).await.unwrap_err(), cause);
    }
    assert_contains(&run(&mut server.command(&["import"]), good.as_bytes()).await.failed(), "give --topic");
}

#[tokio::test]
async fn csv_is_read_as_spreadsheets_save_it() {
    let (server, _database) = Server::fresh().await;
    let clean = "id,status,at,amount,zip,note,late\n1001,Paid,2026-12-25 05:00,1234.5,01234,\"a, \"\"b\"\"\nc\",TRUE\n\
                 1002,Declined,2026-12-26 05:00,-7,,Müller,false\n";
    let expected = [
        json!(["1001", "Paid", "2026-12-25T05:00:00.000000Z", {"id": 1001, "status": "Paid", "at": "2026-12-25 05:00",
               "amount": 1234.5, "zip": "01234", "note": "a, \"b\"\nc", "late": true}]),
        json!(["1002", "Declined", "2026-12-26T05:00:00.000000Z", {"id": 1002, "status": "Declined", "at": "2026-12-26 05:00",
               "amount": -7, "zip": null, "note": "Müller", "late": false}]),
    ];
    let with = |separator: &str| clean.replace(',', separator).replace(&format!("a{separator} "), "a, ");
    let ending_rows = |end: &str| {
        clean
            .replace("late\n", &format!("late{end}"))
            .replace("TRUE\n", &format!("TRUE{end}"))
            .replace("false\n", &format!("false{end}"))
    };
    let utf16 = |text: String| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    let variants = [
        clean.into(),
        format!("\u{feff}{}", ending_rows("\r\n")).into_bytes(),
        ending_rows("\r").into_bytes(),
        ending_rows(",,\n,,,,,,,,\n").into_bytes(),
        format!("Payments, December\n\n{clean}").into_bytes(),
        format!("sep=;\n{}", with(";").replace("1234.5", "1.234,5")).into_bytes(),
        clean.replace("1234.5", "\"1,234.5\"").into_bytes(),
        utf16(with("\t")),
        gzip(clean.as_bytes()),
    ];
    for variant in variants {
        assert_eq!(import(&server, &variant, FIELDS).await.unwrap(), expected, "{}", String::from_utf8_lossy(&variant));
    }
    let unnamed = import(&server, format!("Payments\n{clean}").as_bytes(), &[]).await.unwrap();
    assert_eq!(unnamed[1][3], expected[1][3]);

    let european = b"id;status;at;amount\n1;Paid;01/02/2026 06:00;1.234\n";
    let flags = [FIELDS, &["--time-format=%d/%m/%Y %H:%M", "--decimal=comma", "--time-zone=Europe/Berlin"]].concat();
    let [event] = &import(&server, european, &flags).await.unwrap()[..] else { panic!() };
    assert_eq!((&event[2], &event[3]["amount"]), (&json!("2026-02-01T05:00:00.000000Z"), &json!(1234)));

    let header = "id,status,at\r\n1,Paid,2026-12-25\r\n\r\n";
    for (input, cause) in [
        (european.to_vec(), "line 2: amount: 1.234 is another number with each mark"),
        (format!("{header}2,Paid,01/02/2026\r\n").into_bytes(), r#"line 4: at: "01/02/2026" is no time"#),
        (format!("{header}1.23457E+17,Paid,2026-12-25").into_bytes(), "line 4: id: a spreadsheet has rounded this"),
        (format!("{header}2,Paid\r\n").into_bytes(), "line 4: the row has 2 cells, and the header 3"),
        ([header.as_bytes(), b"2,M\xfcller,2026-12-25\r\n"].concat(), "CSV UTF-8"),
        (b"nr,status,at\n".to_vec(), r#"no column "id", but "nr", "status", "at""#),
        (b"id,status,at,id\n".to_vec(), "twice"),
        (b"PK\x03\x04\x14".to_vec(), "a spreadsheet's own file"),
    ] {
        assert_contains(&import(&server, &input, FIELDS).await.unwrap_err(), cause);
    }
}
