//! Headless Chromium, driven over its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tidewater_tests::process::Folder;
use tidewater_tests::tool::{Source, Tool};
use tidewater_tests::wait;

const CHROMIUM: Tool = Tool {
    name: "chromium",
    programs: &["chromium"],
    variable: "CHROMIUM_BIN",
    source: Source::System("install the package chromium"),
};

/// It asks nothing of any host but loopback.
const OPTIONS: [&str; 10] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// A browser with one tab and an empty profile. It ends when its pipe closes, so it never outlives the test.
pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    /// What the page has logged as an error: failed requests, breaches of its policy, and exceptions.
    pub errors: Vec<String>,
    _profile: Folder,
}

impl Browser {
    pub fn start() -> Option<Self> {
        let (programs, profile) = (CHROMIUM.require()?, Folder::new("chromium"));
        let mut command = Command::new("/bin/sh");
        // The pipe is descriptors 3 and 4.
        command.args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"]).arg(programs.path("chromium"));
        command.args(OPTIONS).arg(format!("--user-data-dir={}", profile.path().display()));
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        command.args(is_root.then_some("--no-sandbox"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();

        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { child, replies, session: json!(""), errors: Vec::new(), _profile: profile };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session =
            browser.call("Target.attachToTarget", json!({"targetId": tab, "flatten": true}))["sessionId"].take();
        browser.call("Log.enable", json!({}));
        browser.call("Runtime.enable", json!({}));
        Some(browser)
    }

    /// Calls a method of the DevTools protocol.
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let request = json!({"id": 1, "sessionId": self.session, "method": method, "params": params});
        write!(self.child.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            let mut message: Value =
                serde_json::from_slice(bytes.strip_suffix(&[0]).expect("the browser runs")).unwrap();
            if message["id"] == 1 {
                return message["result"].take();
            }
            if message["method"] == "Runtime.exceptionThrown" || message["params"]["entry"]["level"] == "error" {
                self.errors.push(message["params"].to_string());
            }
        }
    }

    /// The value of a JavaScript expression; null if it throws.
    pub fn evaluate(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}))["result"]["value"]
            .take()
    }

    /// The visible text of the first element that a selector matches.
    pub fn text(&mut self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({})?.innerText", json!(selector)));
        text.as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn await_text(&mut self, selector: &str, phrase: &str) {
        let appears = wait::within(wait::PATIENCE, || self.text(selector).contains(phrase));
        assert!(appears, "{selector} never shows {phrase:?}, but:\n{}", self.text(selector));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.child.wait();
    }
}
