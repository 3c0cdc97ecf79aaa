//! Cuts a failing cluster down to what makes it fail.

use serde_json::Value;

/// Parts that an object stays valid without.
const OPTIONAL: [&str; 18] = [
    "/status/containerStatuses",
    "/status/initContainerStatuses",
    "/status/conditions",
    "/status/nominatedNodeName",
    "/metadata/labels",
    "/metadata/annotations",
    "/spec/volumes",
    "/spec/tolerations",
    "/spec/nodeSelector",
    "/spec/affinity/nodeAffinity",
    "/spec/affinity/podAffinity",
    "/spec/affinity/podAntiAffinity",
    "/spec/topologySpreadConstraints",
    "/spec/initContainers",
    "/spec/containers/0/ports",
    "/spec/containers/0/resources",
    "/spec/taints",
    "/spec/nodeAffinity",
];

/// Pods cannot be created without these.
const NEEDED_KINDS: [&str; 3] = ["Namespace", "PriorityClass", "RuntimeClass"];

/// Drops objects, then parts of objects, for as long as `fails` holds.
pub fn shrink(objects: &[Value], mut fails: impl FnMut(&[Value]) -> bool) -> Vec<Value> {
    let (needed, optional): (Vec<_>, Vec<_>) =
        objects.iter().cloned().partition(|object| NEEDED_KINDS.iter().any(|kind| object["kind"] == *kind));
    let mut fails = |rest: &[Value]| fails(&[&needed, rest].concat());
    let objects = minimal(optional, &mut fails);

    let has = |(index, pointer): &(usize, &str)| objects[*index].pointer(pointer).is_some();
    let parts: Vec<_> = (0..objects.len()).flat_map(|index| OPTIONAL.map(|it| (index, it))).filter(has).collect();
    let keeping = |kept: &[(usize, &str)]| {
        let mut objects = objects.clone();
        parts.iter().filter(|part| !kept.contains(part)).for_each(|(index, it)| remove(&mut objects[*index], it));
        objects
    };
    let kept = minimal(parts.clone(), |kept| fails(&keeping(kept)));
    [needed, keeping(&kept)].concat()
}

/// Tries dropping halves, then quarters, and so on down to single items.
fn minimal<T: Clone>(mut items: Vec<T>, mut fails: impl FnMut(&[T]) -> bool) -> Vec<T> {
    let mut run = items.len();
    while run > 0 {
        run = run.min(items.len()).div_ceil(2).max(1);
        let mut start = 0;
        while start < items.len() {
            let rest = [&items[..start], &items[items.len().min(start + run)..]].concat();
            if fails(&rest) { items = rest } else { start += run }
        }
        if run == 1 {
            break;
        }
    }
    items
}

fn remove(object: &mut Value, pointer: &str) {
    if let Some((parent, field)) = pointer.rsplit_once('/')
        && let Some(Value::Object(fields)) = object.pointer_mut(parent)
    {
        fields.remove(field);
    }
}

#[test]
fn shrinking_keeps_only_the_cause() {
    let is_tainted = |object: &Value| object["spec"]["taints"][0].is_object();
    let has_volumes = |object: &Value| object["spec"]["volumes"][0].is_object();
    let fails = |objects: &[Value]| objects.iter().any(is_tainted) && objects.iter().any(has_volumes);
    let cluster = (0..).map(|seed| crate::generate::cluster(seed, 10)).find(|it| fails(it)).unwrap();

    let small = shrink(&cluster, fails);

    let rest: Vec<_> = small.iter().filter(|it| NEEDED_KINDS.iter().all(|kind| it["kind"] != *kind)).collect();
    assert!(fails(&small));
    assert_eq!(rest.len(), 2);
    assert!(rest.iter().all(|object| object["metadata"]["labels"].is_null()));
}
