use serde_json::json;
use tidewater_tests::Pod;
use tidewater_tests::port::Port;
use tidewater_tests::{fetch, wait};

use super::browser::Browser;
use crate::support::{scene, workers};

#[test]
fn the_dashboard_follows_the_cluster_by_itself() {
    let Some(mut browser) = Browser::start() else { return };
    let Some(scene) = scene([workers().with("fallbackServerTypes", ["cx43"])]) else { return };
    scene.cloud().faults(|faults| faults.sell_out("cx33", "fsn1"));
    let port = Port::reserve();
    let url = format!("http://{}/", port.address());
    let autoscaler = scene.launch(&scene.default_launch().args([format!("--dashboard-address={}", port.address())]));
    scene.until("there is a plan", || fetch(&format!("{url}api/plan")).is_some());
    assert_eq!(autoscaler.page("/api/plan"), None, "the port that installers expose shows no workload names");

    browser.call("Page.navigate", json!({"url": url}));
    browser.await_text("#groups", "workers");
    browser.evaluate("window.loadedOnce = true");
    scene.deploy(Pod::big("web"), 1);
    scene.deploy(Pod::big("giant").memory("500Gi"), 1);
    browser.await_text("#decisions", "buy 1 x cx43/fsn1");
    browser.await_text("#groups", "sold out");
    browser.await_text("#pods", "needs 500 GiB");
    browser.await_text("#nodes", "paid until");
    assert_eq!(browser.evaluate("document.querySelectorAll('svg .line').length"), 2);

    browser.evaluate("document.querySelector('input').focus()");
    browser.call("Input.insertText", json!({"text": "cx43"}));
    wait::until("only one node is listed", || {
        browser.evaluate("document.querySelectorAll('#nodes tbody tr').length") == 1
    });
    assert_eq!(browser.evaluate("window.loadedOnce && document.activeElement.value"), "cx43");

    let [light, dark] = ["light", "dark"].map(|scheme| {
        browser.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(light, dark);
    assert_eq!(browser.errors, [""; 0]);

    autoscaler.kill();
    wait::until("the page says that it is stale", || {
        browser.evaluate("document.getElementById('lost').hidden") == false
    });
}
