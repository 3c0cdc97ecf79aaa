//! `tidewater demo`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use crate::{error_of, output_of, tidewater};

#[test]
fn the_story_buys_falls_back_consolidates_and_removes_and_is_the_same_every_time() {
    let story = output_of(&mut tidewater(&["demo"]));
    let mut rest = story.as_str();
    for beat in [
        "buy 1 x cx33",
        "buy 1 x cx53",
        "remove large",
        "is sold out",
        "buy 1 x cpx42",
        "replace ",
        "remove ",
        "The bill",
    ] {
        rest = rest.split_once(beat).unwrap_or_else(|| panic!("no {beat:?} in its place:\n{story}")).1;
    }
    assert!(!story.split_once("A quiet spell").unwrap().1.contains("buy"), "{story}");
    assert_eq!(output_of(&mut tidewater(&["demo"])), story);
}

#[test]
fn it_serves_the_dashboard() {
    let mut demo = tidewater(&["demo", "--dashboard-address=127.0.0.1:0"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines().map_while(Result::ok);
    let mut fetch_plan = || {
        let address = lines.next()?.split('/').nth(2)?.to_owned();
        lines.find(|line| line.contains("buy 1 x"))?;
        let (mut connection, mut reply) = (TcpStream::connect(&address).ok()?, String::new());
        write!(connection, "GET /api/plan HTTP/1.0\r\nHost: {address}\r\n\r\n").ok()?;
        connection.read_to_string(&mut reply).ok().map(|_| reply)
    };
    let reply = fetch_plan();
    demo.kill().unwrap();
    demo.wait().unwrap();
    assert!(reply.as_ref().is_some_and(|reply| reply.contains("cx33")), "{reply:?}");
}

#[test]
fn a_taken_port_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert!(error_of(&mut tidewater(&["demo", "--dashboard-address", &address])).contains(&address));
}
