//! Text in all the forms that people bring, and what is said about broken text.

use std::fs;

use serde_json::json;

use super::*;

const WEB: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  template:
    spec:
      containers:
        - name: main
          resources:
            requests:
              cpu: 1
";
const SERVICE: &str = "apiVersion: v1\nkind: Service\nmetadata:\n  name: web\n";

#[test]
fn every_way_of_writing_a_file_gives_the_same_pods() {
    let web = workload("Deployment", "web", json!({"replicas": 2}));
    let mut untyped = web.clone();
    untyped.as_object_mut().unwrap().remove("kind");
    for text in [
        WEB.replace('\n', "\r\n"),
        format!("{SERVICE}---\n{WEB}").replace('\n', "\r"),
        format!("%YAML 1.1\n--- # Source: chart\n---\n\n# nothing\n---\n{WEB}...\n{SERVICE}---"),
        format!("Pulled: chart:1.0\nDigest: sha256\n---\n{SERVICE}\u{feff}---\n\u{feff}{WEB}"),
        WEB.replace("Deployment", "'deployment' # a comment").replace("replicas: 2", "replicas: 1\n  replicas: 2"),
        WEB.replace("name: web", "name: web\n  labels:\n  base: &base {cpu: 1}")
            .replace("    cpu: 1\n", "    <<: *base\n"),
        format!("{WEB}---\n{WEB}"),
        format!("{web:#}").replace("  ", "\t"),
        format!("{}\n{web}", json!({"kind": "Service"})),
        format!("---\n{}", web.to_string().replace("\"kind\":", "kind: ")),
        json!([web]).to_string(),
        json!({"kind": "DeploymentList", "items": [untyped]}).to_string(),
        list(&[json!({"kind": "List", "items": [web]})]),
    ] {
        let applied = offline(&text);
        assert_eq!(
            (applied.placements(), applied.millicores()),
            (vec!["web-0".into(), "web-1".into()], vec![1000; 2]),
            "{text}"
        );
    }
}

#[test]
fn other_kinds_are_skipped_and_counted() {
    let text = list(&[
        json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "spec": {"tasks": []}}),
        json!({"kind": "Pod", "metadata": {"annotations": {"helm.sh/hook": "test"}}}),
    ]);
    let applied = offline(&format!("{SERVICE}---\n{text}\n---\n{SERVICE}"));
    assert!(applied.objects.is_empty());
    assert_eq!(applied.notes, ["skipped 1 Helm hook, 1 Job.batch.volcano.sh, 2 Service"]);
}

#[test]
fn a_broken_document_is_named_with_its_line() {
    let second = |text: String| format!("{SERVICE}---\n{text}");
    for (text, beginning) in [
        (
            second(WEB.replace("cpu: 1", "cpu: lots")),
            "app.yaml:18: spec.template.spec.containers.0.resources.requests.cpu: ",
        ),
        (second(WEB.replace("replicas: 2", "replicas: -2")), "app.yaml:11: spec.replicas: must be a whole number"),
        (
            second(WEB.replace("replicas", "Replicas")),
            "app.yaml:11: spec.Replicas: a field's name begins in lower case",
        ),
        (second(WEB.replace("Deployment", "Deploymnet")), "app.yaml:7: kind: there is no \"Deploymnet\"; did you mean"),
        (second(WEB.replace("replicas: 2", "replicas: {{ .Values.count }}")), "app.yaml:11: "),
        (second(WEB.replace("  template", " template")), "app.yaml:12: "),
        (second(WEB.replace("containers", "container")), "app.yaml:13: spec.template.spec.containers: is missing"),
        (second(WEB.replace("cpu: 1", "cpu: -1")), "app.yaml:16: spec.template.spec.containers.0.resources: must not"),
        (second(WEB.replace("name: web", "nme: web")), "app.yaml:8: metadata.name: is missing"),
        (second(WEB.replace("kind", "Kind")), "app.yaml:6: this object has no `kind`"),
        (second(SERVICE.replace("name: web", "name: a: b")), "app.yaml:9: "),
        (second("\nError: chart not found\n".replace(':', "")), "app.yaml:7: this is no Kubernetes object"),
        (second(format!("{{{{- if .Values.on }}}}\n{WEB}")), "app.yaml:6: key must be a string; if this is a template"),
        (format!("{SERVICE}{WEB}"), "app.yaml:6: a second kind in one document"),
        ("{\"kind\": \"Service\"}\n{\"kind\":\n\"Pod\" 1}".to_owned(), "app.yaml:3: expected"),
        ("{\"kind\": \"Service\"}\n{\"kind\": \"Pod\",\n\"spec\": 1}".to_owned(), "app.yaml:3: spec: invalid type"),
    ] {
        let error = error(&text);
        assert!(error.starts_with(beginning), "{error:?} for\n{text}");
    }
}

#[test]
fn an_error_quotes_no_secret() {
    let error = error("kind: Secret\nstringData:\n  password: \"hunter2\n  user: x\n");
    assert!(error.starts_with("app.yaml:") && !error.contains("hunter2"), "{error}");
}

#[test]
fn input_past_a_limit_is_refused() {
    let level = |n: usize| format!("l{n}: &l{n} [{}]\n", vec![format!("*l{}", n - 1); 9].join(", "));
    let aliases = format!("l0: &l0 [x]\n{}", (1..12).map(level).collect::<String>());
    let long_alias = format!("a: &a {}\nb: [{}]", "x".repeat(10_000), vec!["*a"; 100].join(", "));
    for text in [format!("kind: Pod\n{aliases}"), format!("kind: Pod\n{long_alias}"), "- ".repeat(1000)] {
        // As much stack as the program's main thread has; a test's own is too small for an unoptimised parser.
        let error =
            std::thread::Builder::new().stack_size(8 << 20).spawn(move || error(&text)).unwrap().join().unwrap();
        assert!(error.contains("128 levels deep, and aliases may expand it 20 times"), "{error}");
    }

    let large = |name| workload("Deployment", name, json!({"replicas": 150_000}));
    assert!(
        error(&list(&[workload("Deployment", "a", json!({})), large("b")]))
            .contains("Deployment default/b, the manifests make more than 150000 pods")
    );
    let mut heavy = large("a");
    heavy["spec"]["template"]["spec"]["tolerations"] = json!(vec![json!({"key": "a long key of a taint"}); 1000]);
    assert!(error(&heavy.to_string()).contains("exceed 256 MiB"));
}

#[test]
fn damaged_text_gives_pods_or_an_error_with_a_line() {
    let mut random = fastrand::Rng::with_seed(1);
    let whole: Vec<char> = format!("{SERVICE}---\n{WEB}---\n{:#}", workload("Job", "job", json!({}))).chars().collect();
    for _ in 0..500 {
        let mut text = whole.clone();
        let start = random.usize(..text.len() - 4);
        text.splice(
            start..start + random.usize(..4),
            random.choice("\n\r\t -:{[\"&*!%é\u{feff}9".chars().collect::<Vec<_>>()),
        );
        let text = String::from_iter(text);
        if let Err(error) = read(&text).and_then(|manifests| manifests.apply(Vec::new(), Target::Offline)) {
            let line = error.to_string().split(':').nth(1).and_then(|line| line.parse().ok());
            assert!(line.is_some_and(|line| (1..=text.lines().count() + 1).contains(&line)), "{error} for\n{text}");
        }
    }
}

#[test]
fn a_folder_is_read_with_all_below_it() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    };
    let read = || Manifests::read(&[folder.path().to_owned()], "shop");
    write("values.yaml", b"replicas: 3");
    write("README.md", b"a: b: c");
    write(".git/config.json", b"{");
    assert!(read().err().unwrap().to_string().starts_with("there is no Kubernetes object in"));

    write("base/WEB.YML", &Vec::from_iter(format!("\u{feff}{WEB}").encode_utf16().flat_map(u16::to_le_bytes)));
    let applied = read().unwrap().apply(Vec::new(), Target::Offline).unwrap();
    assert_eq!(Vec::from_iter(applied.pods().map(|pod| pod.metadata.key().to_string())), ["shop/web-0", "shop/web-1"]);
    assert!(applied.notes[0].ends_with("values.yaml:1"), "{:?}", applied.notes);

    fs::File::create(folder.path().join("huge.json")).unwrap().set_len(257 << 20).unwrap();
    assert!(read().err().unwrap().to_string().contains("huge.json is too large"));
}
