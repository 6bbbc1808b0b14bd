//! Chromium on a lab host, driven over WebDriver. It ends with the host.

use base64::prelude::*;
use serde_json::{Value, json};
use steading_tests::{Host, Process, wait_until};

const DRIVER: &str = "http://127.0.0.1:9515";
/// WebDriver's name for the member that identifies an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub const ENTER: &str = "\u{e007}";
/// It stays down until the keys of one call end.
pub const CONTROL: &str = "\u{e009}";

pub struct Browser<'a> {
    host: &'a Host<'a>,
    session: String,
    _driver: Process<'a>,
}

impl<'a> Browser<'a> {
    #[track_caller]
    pub fn open(host: &'a Host<'a>, url: &str) -> Self {
        let mut driver = host.start("env HOME=$PWD TMPDIR=$PWD chromedriver --port=9515");
        driver.wait_for_line(&["started successfully"]);
        let mut browser = Self { host, session: String::new(), _driver: driver };
        // Lab hosts run everything as root, which Chromium's sandbox refuses.
        let flags = "--headless --no-sandbox --disable-gpu --disable-quic --disable-dev-shm-usage --no-first-run \
                     --disable-background-networking --disable-component-update --disable-sync --no-proxy-server \
                     --window-size=1360,1000";
        let wanted = json!({
            "goog:chromeOptions": {"args": flags.split_whitespace().collect::<Vec<_>>()},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        });
        let session = browser.call("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser.call("/url", json!({"url": url}));
        browser
    }

    fn attempt(&self, path: &str, body: Value) -> Result<Value, Value> {
        self.host.write("webdriver.json", body.to_string());
        let curl = format!("curl -sS --noproxy '*' --json @webdriver.json {DRIVER}/session{}{path}", self.session);
        let value = self.host.run(&curl).json()["value"].take();
        if value.get("error").is_some() { Err(value) } else { Ok(value) }
    }

    #[track_caller]
    fn call(&self, path: &str, body: Value) -> Value {
        self.attempt(path, body).unwrap()
    }

    /// The value of a JavaScript expression, or what its promise resolves to.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Until a page has led on to another, during which a script may fail.
    #[track_caller]
    pub fn wait_for_host(&self, host: &str) {
        let ask = || self.attempt("/execute/sync", json!({"script": "return location.hostname", "args": []}));
        wait_until(&format!("the browser is at {host}"), || ask().is_ok_and(|at| at == host));
    }

    /// Of each element that matches, with every run of white space as one space.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = self.evaluate(&format!(r"{all}.map((it) => it.innerText.replace(/\s+/g, ' ').trim())"));
        serde_json::from_value(texts).unwrap()
    }

    /// Until an element that matches shows the words.
    #[track_caller]
    pub fn wait_for(&self, selector: &str, words: &str) {
        wait_until(&format!("`{selector}` shows `{words}`"), || {
            self.texts(selector).iter().any(|text| text.contains(words))
        });
    }

    /// With the mouse, once a link or button of that name in `scope` can be clicked.
    #[track_caller]
    pub fn click(&self, scope: &str, name: &str) {
        let controls = json!(format!("{scope} :is(a, label, button:enabled)"));
        // WebDriver takes what is under the page's bar to be in view.
        let find = format!(
            "[...document.querySelectorAll({controls})].filter((it) => it.innerText === {})
                .find((it) => (it.scrollIntoView({{block: 'center'}}), true))",
            json!(name)
        );
        wait_until(&format!("`{name}` in `{scope}` is clicked"), || {
            let found = self.evaluate(&find);
            found[ELEMENT].as_str().is_some_and(|id| self.attempt(&format!("/element/{id}/click"), json!({})).is_ok())
        });
    }

    /// Into whatever has the focus.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        let event = |kind, key: char| json!({"type": kind, "value": key.to_string()});
        let (held, keys) = keys.strip_prefix(CONTROL).map_or(("", keys), |keys| (CONTROL, keys));
        let strokes = keys.chars().flat_map(|key| [event("keyDown", key), event("keyUp", key)]);
        let (down, up) = (held.chars().map(|key| event("keyDown", key)), held.chars().map(|key| event("keyUp", key)));
        let actions: Value = down.chain(strokes).chain(up).collect();
        self.call("/actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": actions}]}));
    }

    /// Of the window.
    #[track_caller]
    pub fn set_width(&self, width: u32) {
        let metrics = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", metrics);
    }

    #[track_caller]
    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    /// No script has failed, the content policy has blocked nothing, and no text has become an element.
    #[track_caller]
    pub fn assert_sound(&self) {
        assert_eq!(self.call("/se/log", json!({"type": "browser"})), json!([]));
        assert_eq!(self.texts("main img, blink"), [""; 0]);
    }

    /// Saves it only if `STEADING_SCREENSHOTS` names a folder.
    #[track_caller]
    pub fn screenshot(&self, name: &str) {
        let Ok(folder) = std::env::var("STEADING_SCREENSHOTS") else { return };
        let picture = self.devtools("Page.captureScreenshot", json!({}));
        let picture = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        std::fs::write(format!("{folder}/{name}.png"), picture).unwrap();
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() && !self.session.is_empty() {
            let page = self.attempt("/execute/sync", json!({"script": "return document.body.innerText", "args": []}));
            eprintln!("The page: {page:?}\nIts errors: {:?}", self.attempt("/se/log", json!({"type": "browser"})));
        }
    }
}
