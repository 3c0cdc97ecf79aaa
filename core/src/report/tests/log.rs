use std::io::Read;

use super::*;

/// The lines that a test logs at info level and above.
fn logged(settings: Settings, test: impl AsyncFnOnce(Bench)) -> Vec<String> {
    let (mut reader, writer) = std::io::pipe().unwrap();
    let format = tracing_subscriber::fmt().without_time().with_target(false).with_ansi(false);
    tracing::subscriber::with_default(format.with_writer(Arc::new(writer)).finish(), || Bench::run(settings, test));
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    text.lines().map(|line| line.trim().to_owned()).collect()
}

#[test]
fn a_decision_is_one_line_with_fields_and_its_steps_are_left_out() {
    let lines = logged(Settings::default(), async |bench| {
        bench.plan(&buying(1)).await;
        bench.happen(Happening::Removing { removal: removal() }).await;
        bench.happen(Happening::Launched { group: "workers".into(), offering: "cx33".into(), count: 1 }).await;
    });
    assert_eq!(lines, [format!(r#"INFO {} event="removing" group="workers" node="old""#, removal())]);
}

#[test]
fn what_every_plan_repeats_is_logged_once() {
    let lines = logged(Settings { dry_run: true, ..Settings::default() }, async |bench| {
        for plan in [buying(1), stuck(), Plan { halt: Some(Halt::Paused), ..quiet() }, stuck()] {
            bench.plan(&plan).await;
            bench.plan(&plan).await;
        }
    });
    let starts = ["INFO dry run: would buy 2", "INFO buy nothing for 1 pod", "WARN nothing is", "INFO scaling goes on"];
    assert!(lines.len() == 4 && lines.iter().zip(starts).all(|(line, start)| line.starts_with(start)), "{lines:#?}");
}
